"""The kernels without weights."""

from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convlet.backends.cpu.compiler import compile_in_memory
from convlet.backends.cpu.scheduling.schedules import SpectralSchedule
from convlet.graph import Quant, reference
from convlet.graph import operators as ops
from convlet.system import native
from tests.data import assert_each_close
from tests.kernels.harness import INT8, UINT8, Case, edges, forced, run

pytestmark = pytest.mark.usefixtures("target")
quants = st.sampled_from([None, INT8, UINT8])
shapes = st.lists(st.sampled_from([1, 2, 3, 5, 17]), min_size=1, max_size=4).map(tuple)


@pytest.mark.parametrize("kind", get_args(ops.UnaryKind))
def test_activations(target, kind):
    for spread, count in ((0.01, target.lanes - 1), (1, 9 * target.lanes + 1), (20, 999)):
        case = Case((1, count))
        case.values *= spread
        if kind in ("log", "sqrt"):
            case.values = np.abs(case.values)
        graph = case.finish({"y": case.unary(case.x, kind, 0.2, 0.5)})
        (expected,) = reference.run(graph, case.values)
        # These four cross zero by a subtraction, which leaves an absolute error.
        floor = 1e-6 if kind in ("gelu", "gelu_tanh", "erf", "elu") else 1e-30
        assert_each_close(run(compile_in_memory(graph), case.values), expected, 3e-5, floor)


def test_an_activation_of_bytes_is_a_table():
    case = Case((3, 301), INT8)
    assert case.check(case.encoded(case.unary(case.x, "silu"))).layers[0].algorithm == "table"


@pytest.mark.parametrize(
    ("encoding", "algorithm"),
    [
        (Quant(UINT8.scale, UINT8.zero - 128, "int8"), "direct"),
        (Quant(UINT8.scale, UINT8.zero - 129, "int8"), "table"),
        (Quant(UINT8.scale * 1.01, UINT8.zero), "table"),
    ],
)
def test_every_byte_converts_exactly_across_vector_and_task_edges(target, encoding, algorithm):
    for count in (*edges(4 * target.lanes), 16_385):
        case = Case((2, count), UINT8)
        plan = compile_in_memory(case.finish({"y": case.convert(case.x, encoding)}))
        x = (np.arange(2 * count) * 37).astype(np.uint8).reshape(2, count)
        assert np.array_equal(run(plan, x), encoding.encode(UINT8.decode(x)))
        assert plan.layers[0].algorithm == algorithm


@given(shape=shapes, kind=st.sampled_from(get_args(ops.BinaryKind)), quant=quants, data=st.data())
def test_broadcasting(shape, kind, quant, data):
    case = Case(shape, None if kind == "pow" else quant)
    if kind == "pow":
        case.values = np.abs(case.values) + 0.1
    other = case.normal(*(data.draw(st.sampled_from([1, n if n > 1 else 3])) for n in shape))
    swap = kind not in ("pow", "div") and data.draw(st.booleans())
    case.check(case.encoded(case.binary(kind, *((other, case.x) if swap else (case.x, other)))))


@pytest.mark.parametrize("quant", [None, UINT8])
@pytest.mark.parametrize("kind", ["add", "mul"])
def test_two_tensors_across_vector_and_task_edges(target, quant, kind):
    for count in (*edges(target.lanes), 16_385):
        case = Case((2, count), quant)
        y = case.binary(kind, case.x, case.take(case.x, 0, [1, 0]))
        case.check(case.encoded(case.clamp(y, 0, 2)))


def test_scale_and_shift_are_one_step():
    case = Case((1, 4, 5, 19))
    y = case.binary("add", case.binary("mul", case.x, case.normal(19)), case.normal(19))
    assert case.check(case.clamp(y, 0)).step_count == 1


def test_quantising_rounds_half_to_even_and_saturates():
    case = Case((8,))
    plan = compile_in_memory(case.finish({"y": case.convert(case.x, Quant(2.0, 1, "int8"))}))
    x = np.array([1, 3, 5, -1, -3, 1e30, -1e30, np.inf], np.float32)
    assert run(plan, x).tolist() == [1, 3, 3, 1, -1, 127, -128, 127]


@given(shape=shapes, quant=quants, data=st.data())
def test_moving_data(shape, quant, data):
    case = Case(shape, quant)
    y = case.transpose(case.x, data.draw(st.permutations(range(len(shape)))))
    axis = data.draw(st.integers(0, y.rank - 1))
    y = case.take(y, axis, data.draw(st.lists(st.integers(0, y.shape[axis] - 1), min_size=1)))
    widths = st.tuples(st.integers(0, 2), st.integers(0, 1))
    y = case.pad(y, [data.draw(widths) for _ in shape], 0.5)
    if data.draw(st.booleans()):
        y = case.concat([y, y], data.draw(st.integers(0, y.rank - 1)))
    case.check(case.reshape(y, (y.tensor.size,)), tolerance=0)


@given(shape=shapes, kind=st.sampled_from(["mean", "sum", "max"]), quant=quants, data=st.data())
def test_reductions(shape, kind, quant, data):
    case = Case((*shape[:3], data.draw(st.sampled_from([1, 15, 16, 65, 130]))), quant)
    axes = data.draw(st.sets(st.integers(0, case.x.rank - 1), min_size=1))
    case.check(case.encoded(case.reduce(case.x, kind, sorted(axes))), tolerance=1e-4)


@pytest.mark.parametrize("quant", [None, UINT8])
def test_normalisations(target, quant):
    for count in (2, *edges(target.lanes)[1:], 1001):
        for apply in (
            lambda c: c.softmax(c.x),
            lambda c: c.layer_norm(c.x, 1e-5),
            lambda c: c.local_response_norm(c.x, ops.LocalResponseNorm(2, 2, 0.1, 0.75, 1)),
            lambda c: c.local_response_norm(c.x, ops.LocalResponseNorm(0, 3, 0.2, 0.4, 2)),
        ):
            case = Case((3, count), quant)
            case.check(case.encoded(apply(case)))


@pytest.mark.parametrize("quant", [None, UINT8])
def test_parts_of_a_concatenation_are_written_in_place(quant):
    case = Case((1, 6, 7, 9), quant)
    parts = [
        case.random_conv(case.x, 5),
        case.random_conv(case.x, 7, (3, 3), padding=(1,) * 4),
        case.random_conv(case.x, 9, (3, 3), padding=(1,) * 4, groups=9),
        case.random_conv(case.x, 3),
    ]
    y = case.encoded(case.concat([case.encoded(part) for part in parts[::-1]], 3))
    plan = case.check(y, forced(SpectralSchedule))
    assert "concat" not in [layer.op for layer in plan.layers]


def test_every_listed_kernel_runs_in_one_graph():
    case = Case((1, 8, 8, 6))
    y = case.random_conv(case.random_conv(case.x, 8, (3, 3)), 8)
    y = case.local_response_norm(y, ops.LocalResponseNorm(1, 1, 0.1, 0.75, 1))
    y = case.unary(case.layer_norm(case.pool(y, "max", ops.Window((2, 2))), 1e-5), "abs")
    y = case.matmul(y, y, transpose_b=True)
    y = case.softmax(case.reduce(case.take(y, 1, [3, 0]), "mean", (1, 2)))
    used = set()
    for fields in ({}, {"by_position": True, "task_cells": 9, "task_panels": 8}):
        plan = case.check(y, forced(SpectralSchedule, shared=True, **fields))
        used |= {native.KERNELS[plan.steps[i].kernel] for i in range(plan.step_count)}
    assert used == set(native.KERNELS)


def test_a_nan_is_not_clamped_away():
    case = Case((1, 3, 3, 5))
    y = case.clamp(case.random_conv(case.random_conv(case.x, 4), 4, groups=4), 0, 6)
    case.values[0, 1, 1, 2] = np.nan
    output = run(compile_in_memory(case.finish({"y": y})), case.values)
    assert np.isnan(output[0, 1, 1]).all() and np.isnan(output).sum() == 4


@pytest.mark.parametrize(
    "largest",
    [
        lambda c: c.pool(c.x, "max", ops.Window((3, 3))),
        lambda c: c.pool(c.x, "max", ops.Window((3, 3), (2, 2))),
        lambda c: c.pool(c.x, "max", ops.Window((2, 3))),
        lambda c: c.reduce(c.x, "max", (1, 2)),
        lambda c: c.binary("max", c.x, c.take(c.x, 2, range(5)[::-1])),
        lambda c: c.binary("min", c.x, c.take(c.x, 2, range(5)[::-1])),
    ],
)
def test_a_maximum_keeps_a_nan_at_any_position(largest):
    case = Case((1, 3, 5, 4))
    graph = case.finish({"y": largest(case)})
    plan = compile_in_memory(graph)
    for y, x in np.ndindex(3, 5):
        values = case.values.copy()
        values[0, y, x, 1] = np.nan
        np.testing.assert_array_equal(run(plan, values), reference.run(graph, values)[0])
