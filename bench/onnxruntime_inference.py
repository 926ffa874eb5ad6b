"""The peer of inference.lua. Each line of input holds the utterances in a call, and then each call's frames. It is
answered with the seconds that those calls take on the fastest of some exports of one model."""

import argparse
import sys
import time

import numpy
import onnxruntime


def feeds_for(session: onnxruntime.InferenceSession, count: int, frames: int) -> list[dict[str, numpy.ndarray]]:
    inputs = session.get_inputs()
    features = numpy.random.default_rng(1).standard_normal((count, frames, inputs[0].shape[2]), numpy.float32)
    if len(inputs) == 1:
        return [{"features": features[i : i + 1]} for i in range(count)]
    return [{"features": features, "lengths": numpy.full(count, frames, numpy.int64)}]


def seconds_for(session: onnxruntime.InferenceSession, count: int, lengths: list[int]) -> float:
    made = {frames: feeds_for(session, count, frames) for frames in set(lengths)}
    start = time.perf_counter()
    for frames in lengths:
        for feed in made[frames]:
            session.run(["outputs"], feed)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    settings = onnxruntime.SessionOptions()  # all graph optimisations are on by default
    settings.intra_op_num_threads = options.threads
    sessions = [onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"]) for path in options.models]
    for line in sys.stdin:
        count, *lengths = map(int, line.split())
        print(min(seconds_for(session, count, lengths) for session in sessions), flush=True)


if __name__ == "__main__":
    main()
