"""Opens each safetensors file of a JSON list, and prints for each its tensors' shapes and its tokens as hex."""
import json
import sys

import safetensors


def describe(path):
    with safetensors.safe_open(path, "numpy") as file:
        tokens = json.loads((file.metadata() or {}).get("tokens", "[]"))
    with open(path, "rb") as file:
        shapes = {name: tensor["shape"] for name, tensor in safetensors.deserialize(file.read())}
    return {"shapes": shapes, "tokens": [token.encode(errors="surrogateescape").hex() for token in tokens]}


with open(sys.argv[1]) as paths:
    json.dump([describe(path) for path in json.load(paths)], sys.stdout)
