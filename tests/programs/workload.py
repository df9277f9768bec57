"""What the programs that use real libraries share: their command line, their timing and their output.

`python PROGRAM.py [SCALE] [--seed N]` prints one line of JSON with `set_up_seconds`, `work_seconds` and `results`.
A scale of 1 suits a GPU. The default is the size that the tests run on a CPU.
Programs whose work uploads data make other data for each seed, so that a server's cache cannot have it.
"""

import argparse
import json
import time
from collections.abc import Callable

# The timed part of a program. It returns lists of numbers by name.
Work = Callable[[], dict[str, list[float]]]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("scale", type=float, nargs="?", default=0.02, help="the size of the work")
    parser.add_argument("--seed", type=int, default=0, help="chooses the data")
    return parser.parse_args()


def main(set_up: Callable[[float], Work]) -> None:
    """`set_up` makes the input and runs each kernel once, so that the work includes no compiling."""
    scale = arguments().scale
    started = time.perf_counter()
    work = set_up(scale)
    ready = time.perf_counter()
    results = work()
    ended = time.perf_counter()
    print(json.dumps({"set_up_seconds": ready - started, "work_seconds": ended - ready, "results": results}))
