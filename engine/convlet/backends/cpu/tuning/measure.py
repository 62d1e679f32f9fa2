"""Timing plans, and this CPU's peak to compare them with."""

import time
from collections.abc import Sequence

import numpy as np

from convlet.backends.cpu import target
from convlet.backends.cpu.context import Context
from convlet.backends.cpu.plan import Plan
from convlet.backends.interface import TensorInfo
from convlet.graph import Array
from convlet.system import native


def noise(info: TensorInfo) -> Array:
    """A seeded input. Zeros draw less power, which would raise some CPUs' clock rate."""
    random = np.random.default_rng(0)
    if info.quant:
        return random.integers(*info.quant.limits, info.shape).astype(info.dtype)
    return random.standard_normal(info.shape).astype(info.dtype)


def layer_times(
    context: Context, plans: Sequence[Plan], threads: int, seconds: float
) -> list[Array]:
    """Each plan's median layer times. The plans take turns, so that drift hits all alike."""
    x, runs = noise(plans[0].input), [list[Array]() for _ in plans]
    end = time.perf_counter() + seconds
    while len(runs[0]) < 3 or time.perf_counter() < end:
        for plan, times in zip(plans, runs, strict=True):
            context.run(plan, x, threads)  # warms the caches after the other plans
            times.append(context.run(plan, x, threads).layer_seconds)
    return [np.median(times, axis=0) for times in runs]


def peak_flops() -> dict[str, float]:
    """One core's measured operations per second, by precision."""
    peaks: dict[str, float] = {}
    for format in target.current().formats.values():
        rate = 2 * native.lib.convlet_peak(native.isa_index(), format.code)
        peaks[format.arithmetic] = max(peaks.get(format.arithmetic, 0), rate)
    return peaks
