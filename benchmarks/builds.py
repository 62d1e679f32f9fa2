"""Times this build of Convlet in turns with another, such as the last release.

Each runs in a process of its own, through the public library. A ratio is this build's time over the
other's.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks import models
from benchmarks.timing import print_header, print_row

# The child imports nothing from this checkout. For each line of input, it times one turn and prints
# the median.
_CHILD = """
import functools, json, statistics, sys, time
import numpy as np
import convlet

load = functools.lru_cache(1)(lambda path, **options: convlet.load(path, threads=1, **options))
for line in sys.stdin:
    path, precision, batch, seconds = json.loads(line)
    model = load(path, precision=precision)
    x = np.random.default_rng(0).uniform(0, 2, (batch, *model.input_shape[1:]))
    x, times = x.astype(model.input_dtype), []
    model.run(x[:4])
    while sum(times) < seconds:
        start = time.perf_counter()
        model.run(x)
        times.append(time.perf_counter() - start)
    print(statistics.median(times), flush=True)
"""


def turn(child: subprocess.Popen[str], *request: object) -> float:
    assert child.stdin and child.stdout
    print(json.dumps(request), file=child.stdin, flush=True)
    return float(child.stdout.readline() or sys.exit("A build failed, as it says above."))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.builds", description=__doc__)
    parser.add_argument("python", type=Path, help="the Python that has the other build")
    parser.add_argument("models", nargs="*", default=[*models.FLOAT, *models.INT8])
    parser.add_argument("--batched", nargs="*", default=["resnet18"], help="also time 8 and 32")
    parser.add_argument("--turns", type=int, default=6)
    parser.add_argument("--seconds", type=float, default=0.1, help="the least length of a turn")
    arguments = parser.parse_args()

    with ExitStack() as stack:
        children = []
        for python in (sys.executable, arguments.python):
            cache = stack.enter_context(tempfile.TemporaryDirectory())
            child = subprocess.Popen(
                [python, "-I", "-c", _CHILD],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=os.environ | {"CONVLET_CACHE_DIR": cache},
            )
            children.append(stack.enter_context(child))
        print_header("Model, on one thread", "Precision", "Batch", "This, ms", "Other, ms", "Ratio")
        for name in arguments.models:
            path = models.path(name)
            for precision in ("exact",) if models.is_quantized(path) else ("exact", "fast"):
                for batch in (1, 8, 32) if name in arguments.batched else (1,):
                    request = (str(path), precision, batch, arguments.seconds)
                    turns = [[turn(c, *request) for c in children] for _ in range(arguments.turns)]
                    ours, other = (1e3 * min(times) for times in zip(*turns, strict=True))
                    figures = (f"{figure:.2f}" for figure in (ours, other, ours / other))
                    print_row(name, precision, batch, *figures)


if __name__ == "__main__":
    main()
