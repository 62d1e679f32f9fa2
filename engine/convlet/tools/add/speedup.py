"""Times a model briefly, to measure the speed-up of precision "fast" on this CPU."""

import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from convlet.loading.options import LoadOptions
from convlet.loading.prepare import prepare
from convlet.runner import Runner

_SECONDS, _FEWEST_TURNS, _MOST_TURNS = 1.0, 3, 30


@dataclass(frozen=True)
class Speedup:
    arithmetic: str  # that "fast" runs in
    exact: float  # seconds for one image on one core
    fast: float


def measure(model: Path) -> Speedup | None:
    """None if "fast" changes nothing. The two run in turns, so that a busy machine slows both."""
    exact, fast = (prepare(model, LoadOptions(precision=each)) for each in ("exact", "fast"))
    if fast.precision == exact.precision:
        return None
    levels = np.random.default_rng(0).integers(0, 100, exact.input.shape)
    x = (levels if exact.input.quant else levels / 100).astype(exact.input.dtype)
    times: dict[Runner, list[float]] = {Runner(exact): [], Runner(fast): []}
    end = time.perf_counter() + _SECONDS
    for turn in range(_MOST_TURNS):
        if turn >= _FEWEST_TURNS and time.perf_counter() > end:
            break
        for runner, seconds in times.items():
            start = time.perf_counter()
            runner.run(x)
            seconds.append(time.perf_counter() - start)
    return Speedup(fast.precision, *(statistics.median(seconds[1:]) for seconds in times.values()))
