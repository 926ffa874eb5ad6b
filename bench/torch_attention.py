#!/usr/bin/env python3
"""PyTorch's side of bench/attention.lua: scaled_dot_product_attention with each back end that takes the shape.

Queries, keys and values are views of one matrix, as they come from a linear layer. The backward pass stops at their
three gradients, so joining those into one matrix, which ours does, is not counted.
"""
import argparse
import itertools
import json
import statistics
import time
import warnings

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

BACK_ENDS = {"cudnn": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION,
             "efficient": SDPBackend.EFFICIENT_ATTENTION, "math": SDPBackend.MATH}
VARIANTS = {"full": {}, "causal": {"is_causal": True}, "dropout": {"dropout_p": 0.1}}
CALLS_IN_A_GRAPH = 12


def microseconds(action, device, seconds):
    calls = 1
    action()
    if device == "cuda":
        graph, calls = torch.cuda.CUDAGraph(), CALLS_IN_A_GRAPH
        with torch.cuda.graph(graph):
            for _ in range(calls):
                action()
        action = graph.replay

    def timed(count):
        start = time.perf_counter()
        for _ in range(count):
            action()
        getattr(torch, device).synchronize()
        return (time.perf_counter() - start) / count

    timed(3)
    count = max(1, int(seconds / 5 / timed(2)))
    return round(1e6 * statistics.median(timed(count) for _ in range(5)) / calls, 1)


def measure(shape, precision, variant, device, seconds):
    utterances, frames, heads, width = map(int, shape.split("x"))
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    like = {"device": device, "dtype": torch.bfloat16 if precision == "bf16" else torch.float32}
    x = torch.randn(utterances, frames, 3, heads, width, **like)
    dy = torch.randn(utterances, frames, heads, width, **like).transpose(1, 2)

    def forward():
        inputs = [part.requires_grad_() for part in x.permute(2, 0, 3, 1, 4).detach().unbind()]
        return F.scaled_dot_product_attention(*inputs, **VARIANTS[variant]), inputs

    return {"forward_us": microseconds(forward, device, seconds),
            "both_us": microseconds(lambda: torch.autograd.grad(*forward(), dy), device, seconds)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--shapes", nargs="+", default=["16x250x4x64", "16x250x4x36", "16x250x4x128", "2x2000x4x64"])
    parser.add_argument("--precisions", nargs="+", choices=["fp32", "tf32", "bf16"], default=["fp32", "tf32", "bf16"])
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=["full"])
    parser.add_argument("--back-ends", nargs="+", choices=BACK_ENDS, default=list(BACK_ENDS))
    parser.add_argument("--seconds", type=float, default=0.2, help="timed seconds per figure")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for case in itertools.product(options.shapes, options.precisions, options.variants, options.back_ends):
        line = dict(zip(["shape", "precision", "variant", "back_end"], case))
        try:
            with sdpa_kernel(BACK_ENDS[line["back_end"]]):
                line.update(measure(*case[:3], options.device, options.seconds))
        except RuntimeError as error:
            line["refused"] = str(error).splitlines()[0]
        print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
