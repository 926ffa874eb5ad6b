"""PyTorch's answers for recurrent_spec.lua: torch_recurrent.py LENGTH,LENGTH... FILE...

FILE holds x, dy and one layer's parameters. FILE.out gets x, dy, y, dx and the parameters' gradients under the same
names. Both are safetensors files of doubles."""
import json
import struct
import sys

import torch
from torch.nn.utils import rnn


def read(path):
    data = bytearray(open(path, "rb").read())
    start = 8 + struct.unpack("<Q", data[:8])[0]
    entries = {name: entry for name, entry in json.loads(data[8:start]).items() if "shape" in entry}
    return {name: torch.frombuffer(data[start:][slice(*entry["data_offsets"])], dtype=torch.double).view(entry["shape"])
            for name, entry in entries.items()}


def write(path, tensors):
    header, data = {}, b""
    for name, tensor in tensors.items():
        values = struct.pack(f"<{tensor.numel()}d", *tensor.flatten().tolist())
        header[name] = {"dtype": "F64", "shape": list(tensor.shape), "data_offsets": [len(data), len(data + values)]}
        data += values
    text = json.dumps(header).encode()
    open(path, "wb").write(struct.pack("<Q", len(text)) + text + data)


def answer(path, lengths):
    given = {name: tensor.requires_grad_() for name, tensor in read(path).items()}
    ours = {name.split(".")[1]: tensor for name, tensor in given.items() if "." in name}
    cell = "gru" if "inner_bias" in ours else "lstm"
    suffixes = ["", "_reverse"] if "recurrent_reverse" in ours else [""]
    outputs, gates = ours["recurrent"].shape
    cells = gates // (4 if cell == "lstm" else 3)

    theirs = {}
    for suffix, weight, bias in zip(suffixes, ours["weight"].split(gates, 1), ours["bias"][0].split(gates)):
        inner = ours["inner_bias" + suffix][0] if cell == "gru" else torch.zeros(cells, dtype=torch.double)
        theirs["weight_ih_l0" + suffix], theirs["bias_ih_l0" + suffix] = weight.T, bias
        theirs["weight_hh_l0" + suffix] = ours["recurrent" + suffix].T
        theirs["bias_hh_l0" + suffix] = torch.nn.functional.pad(inner, (gates - cells, 0))
        if "projection" in ours:
            theirs["weight_hr_l0" + suffix] = ours["projection" + suffix].T

    options = {"proj_size": outputs} if "projection" in ours else {}
    layer = getattr(torch.nn, cell.upper())(given["x"].shape[1], cells, bidirectional=len(suffixes) == 2, **options)
    packed = rnn.pack_sequence(given["x"].split(lengths), enforce_sorted=False)
    y = torch.cat(rnn.unpack_sequence(torch.func.functional_call(layer.double(), theirs, (packed,))[0]))
    y.backward(given["dy"])
    gradients = {name: tensor.grad for name, tensor in given.items() if "." in name}
    write(path + ".out", {"x": given["x"], "dy": given["dy"], "y": y, "dx": given["x"].grad, **gradients})


for file in sys.argv[2:]:
    answer(file, [int(length) for length in sys.argv[1].split(",")])
