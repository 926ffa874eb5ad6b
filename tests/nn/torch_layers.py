"""PyTorch's side of sequence_layers_spec.lua. Reads a JSON list of cases from a file, and prints for each its output,
its gradients and its running statistics after one pass in training. Utterances are lists of frames x width tensors."""
import json
import sys

import torch
import torch.nn.functional as F


def tdnn(batch, params, offsets, name="tdnn1"):
    dilation = offsets[1] - offsets[0] if len(offsets) > 1 else 1
    weight = params[name + ".weight"].unflatten(0, (len(offsets), -1)).permute(2, 1, 0)
    bias = params[name + ".bias"][0] if name + ".bias" in params else None
    return [F.conv1d(F.pad(x.T, (-offsets[0], offsets[-1])), weight, bias, dilation=dilation).T for x in batch]


def conv2d(batch, params, size, stride, name="conv2d1"):
    weight = params[name + ".weight"].unflatten(0, (*size, -1)).permute(3, 2, 0, 1)
    images = [x.unflatten(1, (-1, weight.shape[1])).permute(2, 0, 1) for x in batch]
    bias, padding = params[name + ".bias"][0], [k // 2 for k in size]
    return [F.conv2d(x, weight, bias, stride, padding).permute(1, 2, 0).flatten(1) for x in images]


def conv_subsampling(batch, params):
    for name in "conv2d1", "conv2d2":
        batch = [y.relu() for y in conv2d(batch, params, [3, 3], [2, 2], name)]
    return tdnn(batch, params, [0], "affine1")


def batch_norm(batch, params):
    rows = [params["batch_norm1." + name][0] for name in ("running_mean", "running_variance", "gain", "bias")]
    return F.batch_norm(torch.cat(batch), *rows, training=True).split([len(x) for x in batch])


def layer_norm(batch, params, epsilon):
    gain, bias = params["layer_norm1.gain"][0], params["layer_norm1.bias"][0]
    return [F.layer_norm(x, gain.shape, gain, bias, epsilon) for x in batch]


def residual(batch, params):
    return [x + y for x, y in zip(batch, tdnn([x.relu() for x in batch], params, [-1, 0, 1]))]


def tdnnf(batch, params, dilation, bypass):
    wide = tdnn(tdnn(batch, params, [-dilation, 0]), params, [0, dilation], "tdnn2")
    return [bypass * x + y for x, y in zip(batch, batch_norm([y.relu() for y in wide], params))]


def depthwise(batch, params, left):
    weight, bias = params["depthwise1.weight"], params["depthwise1.bias"][0]
    padding = (left, len(weight) - 1 - left)
    return [F.conv1d(F.pad(x.T, padding), weight.T[:, None], bias, groups=len(bias)).T for x in batch]


def glu(batch, params, offsets=(0,)):
    return [F.glu(x) for x in tdnn(batch, params, offsets)]


def gated_depthwise(batch, params):
    return depthwise(glu(batch, params, (-2, 0)), params, 2)


def subsample(batch, _, stride):
    return [x[::stride] for x in batch]


def stack(batch, _, stride):
    return [F.pad(x, (0, 0, 0, -len(x) % stride)).reshape(-1, stride * x.shape[1]) for x in batch]


def stats_pool(batch, _, epsilon):
    return [torch.cat([x.mean(0), (x.var(0, correction=0) + epsilon).sqrt()])[None] for x in batch]


def embedding(batch, params):
    return [F.embedding(x[:, 0].long(), params["embedding1.weight"]) for x in batch]


def run(case):
    def tensor(rows, trained=True):
        return torch.tensor(rows, dtype=torch.double, requires_grad=trained)

    x = tensor(case["x"])
    params = {name: tensor(rows, "running" not in name) for name, rows in dict(case["params"]).items()}
    name, *arguments = case["layer"]
    y = torch.cat(globals()[name](x.split(case["lengths"]), params, *arguments))
    y.backward(tensor(case["dy"], False))
    results = {name: p.grad if p.requires_grad else p for name, p in params.items()}
    results.update(output=y, input=torch.zeros_like(x) if x.grad is None else x.grad)
    return {name: value.tolist() for name, value in results.items()}


with open(sys.argv[1]) as cases:
    print(json.dumps([run(case) for case in json.load(cases)]))
