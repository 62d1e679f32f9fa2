"""Seeded graphs of every operator, with branches, through the passes and the whole back end."""

import numpy as np
import pytest

from convlet.backends.cpu.compiler import compile_in_memory
from convlet.graph import operators as ops
from tests.data import assert_close
from tests.kernels.harness import INT8, UINT8, Case, GuardedContext, as_a_board, prepared


def grow(g, values):
    """A new NHWC value, mostly from the last few."""

    def pick(options):
        return options[g.random.integers(len(options))]

    x = pick(values[-2:] * 3 + values)
    _, height, width, channels = x.shape
    alike = [v for v in values if v.shape[:3] == x.shape[:3]]
    k, step = pick([1, 3, 3, 5]), pick([1, 1, 1, 2])
    window = {"stride": (step, step), "padding": (k // 2,) * 4}

    def shuffle():
        groups = 2 if channels % 2 == 0 else 1
        y = g.reshape(g.to_nchw(x), (1, groups, channels // groups, height, width))
        return g.to_nhwc(g.reshape(g.transpose(y, (0, 2, 1, 3, 4)), (1, channels, height, width)))

    def excite():
        gate = g.random_conv(g.reduce(x, "mean", (1, 2)), channels)
        return g.binary("mul", x, g.unary(gate, "sigmoid"))

    return pick(
        [
            *[lambda: g.random_conv(x, pick([channels, 4, 10, 128]))] * 3,
            lambda: g.random_conv(x, pick([channels, 9]), (k, k), **window),
            *[lambda: g.random_conv(x, channels, (k, k), groups=channels, **window)] * 2,
            lambda: g.random_conv(x, 2 * channels, (k, k), groups=channels, **window),
            lambda: g.pool(x, pick(["max", "average"]), ops.Window((k, k), **window)),
            lambda: g.unary(x, pick(["clamp", "silu", "hard_swish", "tanh"]), 0, 6),
            lambda: g.binary(pick(["add", "mul", "sub"]), x, g.normal(channels)),
            *[lambda: g.binary("add", x, pick([v for v in alike if v.shape == x.shape]))] * 2,
            *[lambda: g.concat([x, pick(alike), pick(alike)][: pick([2, 3])], 3)] * 2,
            lambda: g.concat([x, x], pick([1, 2])) if x.tensor.size < 9000 else x,
            lambda: g.take(x, 3, range(channels // 2, channels)),
            lambda: g.take(x, pick([1, 2]), [0, -1, 0]),
            lambda: g.pad(x, [(0, 0), (1, 0), (0, 2), (0, pick([0, 0, 1]))]),
            lambda: g.reshape(x, (1, width, height, channels)),
            lambda: g.transpose(x, (0, 2, 1, 3)),
            lambda: g.softmax(x, pick([1, 3])),
            shuffle,
            excite,
        ]
    )()


@pytest.mark.parametrize("seed", range(150))
@pytest.mark.parametrize("precision", ["exact", "fast"])
def test_a_random_graph_with_random_schedules(seed, precision, monkeypatch):
    if seed % 2:
        as_a_board(monkeypatch, 1 << 11 + seed % 5)
    g = Case((1, 3, 9, 10), seed=seed)
    values = [g.to_nhwc(g.x)]
    while len(values) < 14:
        if (value := grow(g, values)).shape[3] <= 300:
            values.append(value)
    graph = g.finish({"a": values[-1], "b": values[-2], "c": values[seed % 12]})
    graph, expected, _ = prepared(graph, g.values)
    plan = compile_in_memory(
        graph,
        lambda _, schedules: schedules[g.random.integers(min(len(schedules), 30))],
        precision=precision,
    )
    halves = any(layer.precision == "fp16" for layer in plan.layers)
    context = GuardedContext()
    outputs = context.run(plan, g.values, 1 + seed % 3).outputs
    context.check_and_free(plan, np.inf)
    for actual, wanted in zip(outputs, expected, strict=True):
        assert_close(actual, wanted, 1e-4 if precision == "exact" else 2e-2 if halves else 3e-3)


def grow_bytes(g, values):
    """A new 8-bit value, from operators whose results are exact on every instruction set."""

    def pick(options):
        return options[g.random.integers(len(options))]

    x = pick(values[-2:] * 3 + values)
    channels, k, step = x.shape[3], pick([1, 3, 3, 5]), pick([1, 1, 1, 2])
    window = {"stride": (step, step), "padding": (k // 2,) * 4}
    weights, alike = pick(["int8", "uint8"]), [v for v in values if v.shape[:3] == x.shape[:3]]
    y = pick(
        [
            *[lambda: g.random_conv(x, pick([channels, 4, 10, 70]), weights=weights)] * 3,
            lambda: g.random_conv(x, pick([channels, 9]), (k, k), weights, **window),
            *[lambda: g.random_conv(x, channels, (k, k), weights, groups=channels, **window)] * 2,
            lambda: g.clamp(g.random_conv(x, 12, weights=weights), 0, 1.5),
            lambda: g.pool(x, "max", ops.Window((k, k), **window)),
            lambda: g.concat([x, pick(alike)], 3),
            lambda: g.take(x, 3, range(channels // 2, channels)),
            lambda: g.take(x, 3, g.random.permutation(channels).tolist()),
            lambda: g.pad(x, [(0, 0), (1, 0), (0, 2), (0, 0)]),
            lambda: g.transpose(x, (0, 2, 1, 3)),
        ]
    )()
    return g.encoded(y)


@pytest.mark.parametrize("seed", range(60))
def test_a_random_8_bit_graph_with_random_schedules(seed, monkeypatch):
    if seed % 4 > 1:
        as_a_board(monkeypatch, 1 << 9 + seed % 5)
    g = Case((1, 3, 9, 10), (UINT8, INT8)[seed % 2], seed)
    values = [g.encoded(g.random_conv(g.to_nhwc(g.x), 6))]
    while len(values) < 10:
        if 1 < (value := grow_bytes(g, values)).shape[3] <= 200:
            values.append(value)
    g.check(values[-1], lambda _, found: found[g.random.integers(len(found))], 1 + seed % 3)
