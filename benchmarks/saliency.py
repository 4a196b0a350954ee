"""A clip with saliency, beside the same clip without it and beside bare ONNX Runtime."""

import argparse
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from timeit import timeit

import numpy as np

import rollcast
from benchmarks.common import ONE_THREAD, print_machine, print_table

ROUNDS = 3
CELLS, STEPS = 21 * 16, 75
"""The grid over an Atari screen, and the decisions in five seconds."""


def render_seconds(policy: Path, overlays: str) -> float:
    """The whole command, from its start to a checked video."""
    clip = ["--mode", "sample", "--around", "life_lost", "--overlays", overlays]
    command = [sys.executable, "-m", "rollcast", "render", policy, "-o", policy.with_suffix(".mp4")]
    began = time.perf_counter()
    subprocess.run([*command, *clip], check=True, env=ONE_THREAD, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def graph_seconds(policy: rollcast.Policy) -> float:
    """The graph alone, on one row for each cell of each step."""
    row = policy.infer(*policy.example(1)).graph_inputs
    batch = {name: np.repeat(array, CELLS, 0) for name, array in row.items()}
    return timeit(partial(policy.session.run, batch, with_value=False), number=STEPS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="an agent for Breakout")
    print_machine()
    with TemporaryDirectory() as folder:
        file = Path(folder, "breakout.onnx")
        policy = rollcast.export(parser.parse_args().checkpoint, file)
        cases = {
            "the clip with saliency": partial(render_seconds, file, "saliency,score,actions"),
            "the clip without it": partial(render_seconds, file, "score,actions"),
            "ONNX Runtime on every cell": partial(graph_seconds, policy),
        }
        rounds = [[measure() for measure in cases.values()] for _ in range(ROUNDS)]
    times = zip(cases, zip(*rounds, strict=True), strict=True)
    print_table(["case", "seconds"], [[name, f"{median(each):.1f}"] for name, each in times])
    ratio = median((full - plain) / bare for full, plain, bare in rounds)
    print(f"\nSaliency ÷ ONNX Runtime: {ratio:.2f}")


if __name__ == "__main__":
    main()
