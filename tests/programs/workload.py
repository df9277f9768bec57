"""What the programs that use real libraries share: their command line, their timing and their output.

`python PROGRAM.py [SCALE] [--seed N] [--repeat]` prints one line of JSON with `set_up_seconds`, `work_seconds` and `results`.
A scale of 1 suits a GPU. The default is the size that the tests run on a CPU.
Programs whose work uploads data make other data for each seed, so that a server's cache cannot have it.
"""

import argparse
import json
import select
import sys
import time
from collections.abc import Callable

# The timed part of a program. It returns lists of numbers by name.
Work = Callable[[], dict[str, list[float]]]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("scale", type=float, nargs="?", default=0.02, help="the size of the work")
    parser.add_argument("--seed", type=int, default=0, help="chooses the data")
    parser.add_argument(
        "--repeat",
        action="store_true",
        help="prints `ready`, repeats the work until there is a line on stdin, and gives its mean time",
    )
    return parser.parse_args()


def main(set_up: Callable[[float], Work]) -> None:
    """`set_up` makes the input and runs each kernel once, so that the work includes no compiling."""
    options = arguments()
    started = time.perf_counter()
    work = set_up(options.scale)
    ready = time.perf_counter()
    if options.repeat:
        print("ready", flush=True)
    results, count = work(), 1
    while options.repeat and not select.select([sys.stdin], [], [], 0)[0]:
        results, count = work(), count + 1
    seconds = (time.perf_counter() - ready) / count
    print(json.dumps({"set_up_seconds": ready - started, "work_seconds": seconds, "results": results}))
