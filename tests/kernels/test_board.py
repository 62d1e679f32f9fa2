"""The schedules that only a board takes. They run on every instruction set all the same."""

import numpy as np
import pytest

from convlet.backends.cpu import target as targets
from convlet.backends.cpu.number_formats import F16, SCALED_I16
from convlet.backends.cpu.scheduling import chains, sizing
from convlet.backends.cpu.scheduling.schedules import (
    ChainSchedule,
    GemmSchedule,
    SpectralSchedule,
    Staging,
)
from convlet.graph import operators as ops
from tests.kernels.harness import INT8, UINT8, Case, as_a_board, forced, run

SAME = (1, 1, 1, 1)
PRECISIONS = ["exact", "fast"]
# Without float16, a chain compiles to the same bytes in both precisions. A test below checks it.
CHAIN_PRECISIONS = PRECISIONS if F16 in targets.current().formats else ["exact"]
each_precision = pytest.mark.parametrize("precision", PRECISIONS)


def each_kind(precisions):
    """Floats in each of these precisions, and int8."""
    kinds = [*((precision, None) for precision in precisions), ("exact", INT8)]
    return pytest.mark.parametrize(("precision", "quant"), kinds, ids=str)


@pytest.fixture(autouse=True)
def board(target, monkeypatch):
    """Every chain that can be is made, and the longest first."""
    as_a_board(monkeypatch, 256 << 10)
    monkeypatch.setattr(
        chains._ChainFinder, "saving", lambda _, chain, units: len(chain.members) ** 2
    )


@pytest.fixture
def tolerance(target, precision):
    if precision == "fast" and F16 in target.formats:
        return 8e-3
    return 1e-3 if precision == "fast" and SCALED_I16 in target.formats else 2e-5


def strips(rows, algorithm=None):
    """With `algorithm`, one of the members has it."""

    def wanted(schedule):
        algorithms = [None, *(member.algorithm for member in schedule.members)]
        return schedule.strip == rows and algorithm in algorithms

    return forced(ChainSchedule, wanted)


def in_strips(plan):
    return sum("in a chain" in layer.schedule for layer in plan.layers)


@each_precision
@pytest.mark.parametrize(("kernel", "stride"), [(1, 1), (1, 2), (3, 1), (3, 2)])
@pytest.mark.parametrize("staging", [{}, {"staging": Staging.IM2COL}], ids=["natural", "im2col"])
def test_a_sum_in_parts(target, precision, tolerance, kernel, stride, staging, monkeypatch):
    monkeypatch.setattr(chains._ChainFinder, "saving", lambda *_: -1)
    monkeypatch.setattr(sizing, "spectral_forms", lambda *_: ())  # slow to list, and never chosen
    for parts, kind in ((2, "clamp"), (3, "silu"), (4, "hard_swish")):
        case = Case((1, 3, 9, 5 * parts), precision=precision)
        options = {"stride": (stride, stride), "padding": (kernel // 2,) * 4}
        x = case.random_conv(case.x, 5 * parts)
        y, z = (case.random_conv(x, 3 * target.lanes + 1, (kernel,) * 2, **options) for _ in "yz")
        y = case.unary(case.binary("add", y, z), kind, 0, 6)
        fields = {"parts": parts, "task_pixels": 7, "task_panels": 1, "vectors": 2} | staging
        choose = forced(GemmSchedule, lambda s: s.format.code != SCALED_I16, **fields)
        plan = case.check(y, choose, 3, tolerance)
        assert sum(f"in {parts} parts" in layer.schedule for layer in plan.layers) == 3


@each_kind(PRECISIONS)
@pytest.mark.parametrize("form", ["F(2,3)", "F(4,3)", "fft 8x8"])
def test_a_spectral_layer_by_position(target, precision, quant, tolerance, form):
    case = Case((1, 7, 9, target.lanes + 3), quant, precision=precision)
    x = case.encoded(case.unary(case.x, "clamp", -2, 2))
    y = case.random_conv(x, 4 * target.lanes + 1, (3, 3), padding=SAME)

    def choose(_, schedules):
        whole = [s for s in schedules if "by position" in str(s)]
        return next((s for s in whole if form in str(s)), whole[0])

    plan = case.check(case.encoded(case.clamp(y, 0)), choose, 3, tolerance)
    assert "by position" in plan.layers[-1].schedule


@each_precision
@pytest.mark.parametrize("size", [4, 6])
def test_winograd_expands_compact_weights_as_it_runs(target, precision, tolerance, size):
    for vectors, shared in ((2, False), (3, True)):
        case = Case((1, 7, 9, target.lanes + 3), precision=precision)
        x = case.random_conv(case.x, 2 * target.lanes + 1)
        y = case.random_conv(x, 7 * target.lanes + 1, (3, 3), padding=SAME)
        fields = {"vectors": vectors, "task_cells": 4, "task_panels": vectors - 1, "shared": shared}
        choose = forced(SpectralSchedule, lambda s: s.compact and s.size == size, **fields)
        assert "compact" in case.check(y, choose, 3, tolerance).layers[-1].schedule


@pytest.mark.parametrize("algorithm", ["indirect", "winograd"])
def test_precision_changes_a_chain_only_where_there_is_float16(target, algorithm):
    plans = []
    for precision in PRECISIONS:
        case = Case((1, 17, 6, 40), precision=precision)
        y = case.random_conv(case.unary(case.x, "abs"), 35, (3, 3), padding=SAME)
        tolerance = 8e-3 if precision == "fast" and F16 in target.formats else 2e-5
        plans.append(case.check(case.random_conv(y, 5), strips(2, algorithm), 3, tolerance))
    exact, fast = plans
    assert in_strips(exact) == in_strips(fast) == 2
    assert (exact.memory[:] == fast.memory[:]) == (F16 not in target.formats)


@each_kind(CHAIN_PRECISIONS)
@pytest.mark.parametrize(("rows", "algorithm"), [(1, None), (2, "indirect"), (4, "winograd")])
def test_a_fire_module_keeps_its_wide_tensor_in_strips(
    precision, quant, tolerance, rows, algorithm
):
    case = Case((1, 13, 6, 7), quant, precision=precision)

    def layer(x, outputs, kernel=1):
        y = case.random_conv(x, outputs, (kernel, kernel), padding=(kernel // 2,) * 4)
        return case.encoded(case.clamp(y, 0))

    x = case.encoded(case.unary(case.x, "abs"))
    wide = case.encoded(case.concat([layer(x, 41), layer(x, 39, 3)], 3))
    plan = case.check(layer(wide, 5), strips(rows, algorithm), 3, tolerance)
    assert in_strips(plan) == 3
    assert plan.arena_bytes < wide.tensor.size * (1 if quant else 2)


@pytest.mark.parametrize("precision", CHAIN_PRECISIONS)
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("rows", [1, 4])
def test_bottlenecks_in_strips_on_any_number_of_threads(precision, tolerance, stride, rows):
    case = Case((1, 13 * stride, 5, 6), precision=precision)
    x = case.random_conv(case.x, 19)
    for step in (stride, 1):
        y = case.clamp(case.random_conv(x, 5), 0)
        y = case.clamp(case.random_conv(y, 5, (3, 3), stride=(step, step), padding=SAME), 0)
        y = case.random_conv(y, 19)
        x = x if step == 1 else case.random_conv(x, 19, stride=(step, step))
        x = case.clamp(case.binary("add", y, x), 0)
    plan = case.check(x, strips(rows), 1, tolerance)
    assert in_strips(plan) == sum(layer.flops > 0 for layer in plan.layers)
    np.testing.assert_array_equal(run(plan, case.values, 1), run(plan, case.values, 3))


@each_kind(CHAIN_PRECISIONS)
@pytest.mark.parametrize(("rows", "algorithm"), [(1, None), (2, "winograd"), (3, "indirect")])
@pytest.mark.parametrize(
    "window",
    [
        ops.Window((3, 3), (2, 2), padding=(0, 0, 1, 1)),
        ops.Window((3, 3), (2, 2), padding=SAME),
        ops.Window((2, 2), (2, 2)),
        ops.Window((3, 2), (1, 3), (2, 1), SAME),
    ],
    ids=["at the end", "all round", "apart", "dilated"],
)
def test_pooling_in_a_chain(precision, quant, tolerance, rows, algorithm, window):
    case = Case((1, 21, 6, 9), quant, precision=precision)
    x = case.encoded(case.unary(case.x, "abs"))
    branches = (case.random_conv(x, 35), case.random_conv(x, 7, (3, 3), padding=SAME))
    wide = case.encoded(case.concat([case.encoded(y) for y in branches], 3))
    y = case.random_conv(case.encoded(case.pool(wide, "max", window)), 5)
    plan = case.check(case.encoded(y), strips(rows, algorithm), 3, tolerance)
    assert in_strips(plan) == 4


def test_a_residual_whose_neighbouring_rows_the_chain_reads_is_kept():
    case = Case((1, 13, 5, 6))
    x = case.unary(case.x, "abs")
    y = case.random_conv(case.random_conv(x, 9, (3, 3), padding=SAME), 6)
    assert in_strips(case.check(case.binary("add", y, x), strips(2), 1)) == 2


def test_a_chain_writes_a_tensor_that_is_read_after_it():
    case = Case((1, 13, 5, 6))
    y = case.random_conv(case.x, 9)
    z = case.random_conv(y, 9)
    assert in_strips(case.check(case.binary("mul", y, z), strips(2))) == 2


@pytest.mark.parametrize("quant", [None, UINT8], ids=["f32", "uint8"])
@pytest.mark.parametrize("padding", [(0, 0, 0, 0), (7, 0, 0, 1), (0, 1, 9, 0)])
def test_strips_that_lie_in_the_padding_of_a_first_layer(quant, padding):
    case = Case((1, 3, 19, 8), quant)
    options = {"stride": (2, 1), "dilation": (2, 1), "padding": padding}
    y = case.encoded(case.random_conv(case.to_nhwc(case.x), 9, (3, 2), **options))
    assert in_strips(case.check(case.encoded(case.random_conv(y, 4)), strips(1))) == 2
