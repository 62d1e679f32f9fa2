"""Times a model and each of its layers, in both precisions."""

import os
import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from convlet.backends.cpu.tuning.measure import noise, peak_flops
from convlet.graph import Array
from convlet.loading.options import LoadOptions
from convlet.loading.prepare import prepare_source
from convlet.loading.source import locate
from convlet.runner import Runner
from convlet.system import native

_TURNS, _TURN_SECONDS = 5, 0.3


@dataclass
class _Timing:
    runner: Runner
    latencies: list[float] = field(default_factory=list)
    layer_seconds: list[Array] = field(default_factory=list)

    def take_a_turn(self, threads: int) -> None:
        x = noise(self.runner.prepared.input)
        self.runner.run(x, threads)  # warms the CPU's caches after the other precision's turn
        end = time.perf_counter() + _TURN_SECONDS
        while (start := time.perf_counter()) < end or not self.latencies:
            self.layer_seconds.append(self.runner.run(x, threads).layer_seconds)
            self.latencies.append(time.perf_counter() - start)


def measure(model: str | os.PathLike[str], options: LoadOptions, threads: int) -> dict[str, Any]:
    """The report that `bench --json` prints.

    The top level describes the precision that `options` or the model's folder choose. "precisions"
    has that and the other one, unless both would run alike.
    """
    source = locate(model, options)
    chosen = source.options.precision or "exact"
    own = Runner(prepare_source(source))
    runners = {chosen: own}
    if not own.adapter and own.prepared.precision != "int8":
        other = "fast" if chosen == "exact" else "exact"
        runners[other] = Runner(prepare_source(locate(model, replace(options, precision=other))))
    timings = {name: _Timing(runners[name]) for name in sorted(runners)}
    for _ in range(_TURNS):
        for timing in timings.values():
            timing.take_a_turn(threads)
    peaks = {} if own.adapter else {name: threads * peak for name, peak in peak_flops().items()}
    precisions = {name: _summary(timing, peaks) for name, timing in timings.items()}
    return {
        "model": own.prepared.id,
        "isa": native.isa(),
        "threads": threads,
        "adapter": own.adapter,
        "peak_gflops": {name: peak / 1e9 for name, peak in peaks.items()},
        "precision": chosen,
        **precisions[chosen],
        "precisions": precisions,
    }


def _summary(timing: _Timing, peaks: dict[str, float]) -> dict[str, Any]:
    medians = np.maximum(np.median(timing.layer_seconds, axis=0), 1e-9).tolist()
    layers, totals = [], defaultdict[str, float](float)
    for layer, seconds in zip(timing.runner.prepared.layers, medians, strict=False):
        totals[layer.op] += 1e3 * seconds
        rate = 2 * layer.multiplies / seconds
        layers.append(
            {
                "name": layer.name,
                "op": layer.op,
                "algorithm": layer.algorithm,
                "schedule": layer.schedule,
                "precision": layer.precision,
                "ms": 1e3 * seconds,
                "gflops": layer.flops / seconds / 1e9,
                "share_of_peak": rate / peaks[layer.precision] if peaks else None,
            }
        )
    quantiles = (1e3 * np.quantile(timing.latencies, (0, 0.5, 0.9))).tolist()
    return {
        "arithmetic": timing.runner.prepared.precision,
        "runs": len(timing.latencies),
        "latency_ms": dict(zip(("min", "median", "p90"), quantiles, strict=True)),
        "operators_ms": dict(sorted(totals.items(), key=lambda item: -item[1])),
        "layers": layers,
    }
