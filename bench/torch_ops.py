#!/usr/bin/env python3
"""PyTorch's side of bench/ops.lua, which runs it as `torch_ops.py REQUEST.json`.

The request names a device, a thread count and the cases. The answer, on standard output, is a JSON list of seconds
per call, with null where PyTorch cannot run the case. An op writes into an existing tensor wherever ours does.
"""
import functools
import json
import sys
import time
import warnings

import torch

aten = torch.ops.aten
DTYPES = {"float": torch.float32, "double": torch.float64, "bf16": torch.bfloat16}
CONTEXT = 2


class Operands:
    """The tensors for one type and shape, each made when first used."""

    def __init__(self, device, type, nrow, ncol, density, seed):
        torch.manual_seed(seed)
        self.device, self.dtype, self.nrow, self.ncol, self.density = device, DTYPES[type], nrow, ncol, density

    def random(self, *shape):
        return (0.1 + 0.8 * torch.rand(shape, device=self.device)).to(self.dtype)

    def thinned(self):
        return self.random(self.nrow, self.ncol) * (torch.rand(self.nrow, self.ncol, device=self.device) < self.density)

    def neighbours(self):
        rows = torch.arange(self.nrow, device=self.device)[:, None]
        return (rows + torch.arange(-CONTEXT, CONTEXT + 1, device=self.device)).clamp(0, self.nrow - 1).flatten()

    a, b, c = (functools.cached_property(lambda x: x.random(x.nrow, x.ncol)) for _ in range(3))
    square = functools.cached_property(lambda x: x.random(x.ncol, x.ncol))
    square_out = functools.cached_property(lambda x: x.random(x.ncol, x.ncol))
    row = functools.cached_property(lambda x: x.random(1, x.ncol).fill_(1))
    column = functools.cached_property(lambda x: x.random(x.nrow, 1).fill_(1))
    wide = functools.cached_property(lambda x: x.random(x.nrow * (2 * CONTEXT + 1), x.ncol))
    context_rows = functools.cached_property(neighbours)
    order = functools.cached_property(lambda x: torch.randperm(x.nrow, device=x.device))
    labels = functools.cached_property(lambda x: (x.order % x.ncol)[:, None])
    host = functools.cached_property(lambda x: x.a.to("cpu", copy=True))
    thin = functools.cached_property(thinned)
    sparse = functools.cached_property(lambda x: x.thin.to_sparse_csr())


def rearrange(x):
    step = next(step for step in (4, 3, 1) if x.ncol % step == 0)
    target, source = x.c.view(x.nrow, -1, step), x.a.view(x.nrow, step, -1).transpose(1, 2)
    return lambda: target.copy_(source)


P = functools.partial

# Each entry takes the operands and returns the call to time.
OPS = {
    "copy_from": lambda x: P(x.c.copy_, x.a),
    "copy_fromh": lambda x: P(x.c.copy_, x.host),
    "copy_toh": lambda x: P(x.host.copy_, x.a),
    "to": lambda x: P(x.a.to, torch.float32 if x.dtype == torch.bfloat16 else torch.bfloat16),
    "create": lambda x: P(torch.zeros_like, x.a),
    "fill": lambda x: P(x.c.fill_, 0.5),
    "trans": lambda x: x.a.t().contiguous,
    "gather_rows": lambda x: P(torch.index_select, x.a, 0, x.order, out=x.c),
    "scatter_rows": lambda x: P(x.c.index_copy_, 0, x.order, x.a),
    "expand_frm": lambda x: P(torch.index_select, x.a, 0, x.context_rows, out=x.wide),
    "rearrange_frm": rearrange,
    "decompress": lambda x: lambda: torch.zeros_like(x.a).scatter_(1, x.labels, 1),
    "concat rows": lambda x: P(torch.cat, (x.a, x.b), 0),
    "concat cols": lambda x: P(torch.cat, (x.a, x.b), 1),
    "identity": lambda x: P(x.c.copy_, x.a),
    "add": lambda x: P(torch.add, x.a, x.b, alpha=0.5, out=x.c),
    "mul_elem": lambda x: P(torch.mul, x.a, x.b, out=x.c),
    "div_elem": lambda x: P(torch.div, x.a, x.b, out=x.c),
    "max_elem": lambda x: P(torch.maximum, x.a, x.b, out=x.c),
    "min_elem": lambda x: P(torch.minimum, x.a, x.b, out=x.c),
    "equal_elem": lambda x: P(torch.eq, x.a, x.b, out=x.c),
    "greater_elem": lambda x: P(torch.gt, x.a, x.b, out=x.c),
    "mask_elem": lambda x: P(torch.mul, x.a, x.b, out=x.c),
    "pow_elem": lambda x: P(torch.pow, x.a, x.b, out=x.c),
    "softplus": lambda x: P(aten.softplus.out, x.a, out=x.c),
    "scale": lambda x: P(torch.mul, x.a, 0.5, out=x.c),
    "add_scalar": lambda x: P(torch.add, x.a, 0.5, out=x.c),
    "div_scalar": lambda x: P(torch.div, x.a, 0.5, out=x.c),
    "clamp": lambda x: P(torch.clamp, x.a, 0.5, 1, out=x.c),
    "abs": lambda x: P(torch.abs, x.a, out=x.c),
    "sqrt": lambda x: P(torch.sqrt, x.a, out=x.c),
    "exp": lambda x: P(torch.exp, x.a, out=x.c),
    "log_elem": lambda x: P(torch.log, x.a, out=x.c),
    "sigmoid": lambda x: P(torch.sigmoid, x.a, out=x.c),
    "sigmoid_grad": lambda x: P(aten.sigmoid_backward.grad_input, x.a, x.b, grad_input=x.c),
    "tanh": lambda x: P(torch.tanh, x.a, out=x.c),
    "tanh_grad": lambda x: P(aten.tanh_backward.grad_input, x.a, x.b, grad_input=x.c),
    "relu": lambda x: P(torch.clamp_min, x.a, 0, out=x.c),
    "relu_grad": lambda x: P(aten.threshold_backward.grad_input, x.a, x.b, 0, grad_input=x.c),
    "silu": lambda x: P(aten.silu.out, x.a, out=x.c),
    "silu_grad": lambda x: P(aten.silu_backward.grad_input, x.a, x.b, grad_input=x.c),
    "gelu": lambda x: P(aten.gelu.out, x.a, out=x.c),
    "gelu_grad": lambda x: P(aten.gelu_backward.grad_input, x.a, x.b, grad_input=x.c),
    "dropout_grad": lambda x: P(torch.mul, x.a, x.b, out=x.c),
    "clip": lambda x: P(x.c.clamp_, 0.2, 0.8),
    "add_col": lambda x: P(x.c.add_, x.column, alpha=0.5),
    "add_row": lambda x: P(x.c.add_, x.row, alpha=0.5),
    "scale_rows_by_row": lambda x: P(x.c.mul_, x.row),
    "scale_rows_by_col": lambda x: P(x.c.mul_, x.column),
    "a + b": lambda x: P(torch.add, x.a, x.b),
    "fill_uniform": lambda x: x.c.uniform_,
    "fill_normal": lambda x: x.c.normal_,
    "dropout": lambda x: P(torch.dropout, x.a, 0.2, True),
    "rowsum": lambda x: P(x.a.sum, 1),
    "colsum": lambda x: P(x.a.sum, 0),
    "rowmax": lambda x: P(x.a.amax, 1),
    "rowmax_idx": lambda x: P(x.a.max, 1),
    "colsame": lambda x: lambda: torch.eq(x.a, x.b).sum(0),
    "sum": lambda x: lambda: x.a.sum().item(),
    "mean": lambda x: lambda: x.a.mean().item(),
    "norm": lambda x: lambda: torch.linalg.vector_norm(x.a).item(),
    "softmax": lambda x: P(torch.softmax, x.a, 1, out=x.c),  # ours also returns each row's argmax
    "log_softmax": lambda x: P(torch.log_softmax, x.a, 1, out=x.c),
    "softmax_grad": lambda x: P(aten._softmax_backward_data.out, x.a, x.b, 1, x.dtype, grad_input=x.c),
    "mul": lambda x: P(torch.mm, x.a, x.square, out=x.c),
    "mul NT": lambda x: P(torch.mm, x.a, x.square.t(), out=x.c),
    "mul TN": lambda x: P(torch.mm, x.a.t(), x.b, out=x.square_out),
    "to_sparse": lambda x: x.thin.to_sparse_csr,
    "to_dense": lambda x: x.sparse.to_dense,
    "sparse trans": lambda x: x.sparse.t().to_sparse_csr,
    "mul_sparse": lambda x: P(torch.addmm, x.c, x.sparse, x.a, beta=0, out=x.c),
    "mul_sparse TN": lambda x: P(torch.addmm, x.c, x.sparse.t(), x.a, beta=0, out=x.c),
    "sparse * sparse": lambda x: P(torch.mm, x.sparse, x.sparse),
}


def seconds_per_call(call, wait, batch_seconds, batches):
    """The same procedure as in ops.lua."""

    def run(count):
        start = time.perf_counter()
        for _ in range(count):
            call()
        wait()
        return (time.perf_counter() - start) / count

    best, count = run(1), 1
    if best > 100 * batch_seconds:
        return min(best, run(1))
    for _ in range(batches):
        best = min(best, run(count))
        count = max(1, int(batch_seconds / best))
    return best


def main():
    with open(sys.argv[1]) as file:
        request = json.load(file)
    warnings.simplefilter("ignore")  # sparse tensors announce that they are in beta
    torch.set_num_threads(request["threads"])
    device = torch.device(request["device"])
    wait = P(torch.cuda.synchronize, device) if device.type == "cuda" else lambda: None
    operands = functools.lru_cache(maxsize=1)(Operands)

    answers = []
    for case in request["cases"]:
        try:
            x = operands(device, case["type"], case["nrow"], case["ncol"], case.get("density"), request["seed"])
            answers.append(seconds_per_call(OPS[case["op"]](x), wait, request["batch_seconds"], request["batches"]))
        except RuntimeError as error:
            print(f"PyTorch cannot run {case['op']} in {case['type']}: {str(error).splitlines()[0]}", file=sys.stderr)
            answers.append(None)
    json.dump({"version": torch.__version__, "seconds": answers}, sys.stdout)


if __name__ == "__main__":
    with torch.inference_mode():
        main()
