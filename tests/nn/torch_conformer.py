"""PyTorch's side of conformer_spec.lua. Reads a JSON case from a file, and prints the block's output and gradients."""
import json
import runpy
import sys

import torch
from torch import nn


def conformer(case):
    """The benchmark's block, and the weight and bias of each part, in the order in which nerv numbers them."""
    block = runpy.run_path(case["peer"])["ConformerBlock"](case["width"])
    first, second = block.ff
    parts = {
        "layer_norm": [first[0], *block.norm[:3], second[0], block.norm[3]],
        "affine": [first[1], first[3], block.qkv, block.attn_out, block.conv_in, block.conv_out, second[1], second[3]],
        "depthwise": [block.depthwise],
    }
    return block, {stem: [(part.weight, part.bias) for part in parts[stem]] for stem in parts}


def transformer(case):
    width = case["width"]
    block = nn.TransformerEncoderLayer(width, 4, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True)
    attention = block.self_attn
    affines = [(part.weight, part.bias) for part in (attention.out_proj, block.linear1, block.linear2)]
    return block, {
        "layer_norm": [(part.weight, part.bias) for part in (block.norm1, block.norm2)],
        "affine": [(attention.in_proj_weight, attention.in_proj_bias), *affines],
    }


def as_in_nerv(tensor):
    """A view, with a row for each input or tap."""
    return tensor[None] if tensor.dim() == 1 else tensor.flatten(1).T


def run(case):
    block, parts = globals()[case["block"]](case)
    params = {}
    for stem, pairs in parts.items():
        for number, (weight, bias) in enumerate(pairs, 1):
            params[f"{stem}{number}.{'gain' if stem == 'layer_norm' else 'weight'}"] = weight
            params[f"{stem}{number}.bias"] = bias
    assert params.keys() == case["params"].keys() and len(params) == len(list(block.parameters()))
    for name, param in params.items():
        as_in_nerv(param.data).copy_(torch.tensor(case["params"][name]))
    x = torch.tensor(case["x"], requires_grad=True)
    y = torch.cat([block(utterance[None])[0] for utterance in x.split(case["lengths"])])
    y.backward(torch.tensor(case["dy"]))
    results = {name: as_in_nerv(param.grad) for name, param in params.items()}
    return {name: value.tolist() for name, value in dict(results, output=y, input=x.grad).items()}


with open(sys.argv[1]) as file:
    print(json.dumps(run(json.load(file))))
