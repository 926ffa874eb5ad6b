"""Checks the ONNX files of a JSON list of jobs, runs them in onnxruntime, and prints for each its largest errors.

A job's `data` holds each utterance's features (xN), their moments (meanN, varianceN) and the outputs wanted (yN).
"""
import itertools
import json
import sys

import numpy as np
import onnx
import onnxruntime
from safetensors.numpy import load_file

CHUNKINGS = [[1], [0, 3, 1, 0, 8, 2], [10**6]]


def run(session, feed):
    feed = {port.name: feed[port.name] for port in session.get_inputs()}
    return dict(zip([port.name for port in session.get_outputs()], session.run(None, feed)))


def alone(session, utterance):
    x = utterance["x"]
    return run(session, {**utterance, "features": x[None], "lengths": np.array([len(x)])})["outputs"][0]


def together(session, utterances):
    """With an empty utterance among them, and NaN as the padding."""
    utterances = utterances + [{**utterances[0], "x": utterances[0]["x"][:0]}]
    lengths = np.array([len(u["x"]) for u in utterances])
    features = np.full((len(lengths), lengths.max() + 2, utterances[0]["x"].shape[1]), np.nan, np.float32)
    for row, utterance in zip(features, utterances):
        row[: len(utterance["x"])] = utterance["x"]
    moments = {name: np.concatenate([u[name] for u in utterances]) for name in ("mean", "variance")}
    results = run(session, {**moments, "features": features, "lengths": lengths})
    return [y[:length] for y, length in zip(results["outputs"], results["output_lengths"])][:-1]


def streamed(session, utterance, sizes):
    """Also returns the rows that have come after each frame, if it is given frame by frame."""
    types = {"tensor(float)": np.float32, "tensor(int64)": np.int64}
    state = {p.name: np.zeros(p.shape, types[p.type]) for p in session.get_inputs() if p.name.startswith("state_")}
    x, parts, done = utterance["x"], [], 0
    for size in itertools.cycle(sizes):
        last = done >= len(x) or size > 1000
        results = run(session, {**utterance, **state, "features": x[None, done : done + size], "last": np.array([last])})
        assert all(results["next_" + name].shape == value.shape for name, value in state.items())
        state, done = {name: results["next_" + name] for name in state}, done + size
        parts.append(results["outputs"][0])
        if last:
            return np.concatenate(parts), [len(part) for part in parts]


def error(found, wanted):
    assert found.shape == wanted.shape, f"the outputs are {found.shape}; they need to be {wanted.shape}"
    assert np.isfinite(found).all(), "the outputs are not finite"
    return float((np.abs(found - wanted) / np.maximum(1, np.abs(wanted))).max())


def check(job):
    onnx.checker.check_model(job["path"], full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, data = onnxruntime.InferenceSession(job["path"], options), load_file(job["data"])
    names = ("x", "y", "mean", "variance")
    utterances = [{name: data[f"{name}{i + 1}"] for name in names} for i in range(len(data) // len(names))]
    inputs = [port.name for port in session.get_inputs()]
    result = {"metadata": session.get_modelmeta().custom_metadata_map}
    if "last" in inputs:
        pairs = [(streamed(session, u, sizes)[0], u["y"]) for u in utterances for sizes in CHUNKINGS]
        result["rows_by_frame"] = streamed(session, utterances[-1], [1])[1]
    else:
        pairs = [(alone(session, u), u["y"]) for u in utterances]
    if "lengths" in inputs:
        pairs += zip(together(session, utterances), [u["y"] for u in utterances])
    return {**result, "error": max(error(*pair) for pair in pairs)}


def attempt(job):
    try:
        return check(job)
    except Exception as failure:
        return {"failure": f"{type(failure).__name__}: {failure}"}


with open(sys.argv[1]) as jobs:
    json.dump([attempt(job) for job in json.load(jobs)], sys.stdout)
