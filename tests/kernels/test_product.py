"""Products of computed tensors, attention, and the other forms that transformers bring."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convlet.backends.cpu.scheduling.schedules import ProductSchedule
from convlet.graph import operators as ops
from tests.kernels.harness import Case, edges

pytestmark = pytest.mark.usefixtures("target")
precisions = st.sampled_from(["exact", "fast"])
TOLERANCE = {"exact": 2e-5, "fast": 3e-3}


def narrowest(task_rows):
    """Takes a product's 16-bit format where it has one."""

    def choose(_, schedules):
        if not isinstance(schedules[0], ProductSchedule):
            return schedules[0]
        return replace(min(schedules, key=lambda s: s.format.input.bytes), task_rows=task_rows)

    return choose


@pytest.mark.parametrize("precision", TOLERANCE)
@pytest.mark.parametrize("transposed", [False, True])
def test_a_product_across_vector_and_panel_edges(target, transposed, precision):
    sizes = [*edges(target.lanes), 4 * target.lanes + 3]
    for i, depth in enumerate(sizes):
        for columns in sizes:
            case = Case((2, 9, depth), precision=precision)
            right = case.normal(2, *((columns, depth) if transposed else (depth, columns)))
            right = case.binary("mul", case.reduce(case.x, "max", (1, 2)), right)
            y = case.matmul(case.x, right, transpose_b=transposed)
            case.check(y, narrowest(1 + 2 * i), tolerance=TOLERANCE[precision])


def test_leading_axes_are_broadcast():
    case = Case((3, 2, 5, 7))
    left, right = case.take(case.x, 0, [1]), case.take(case.x, 1, [0])
    case.check(case.matmul(left, right, transpose_b=True))


@given(
    batch=st.integers(1, 2),
    heads=st.integers(1, 3),
    queries=st.integers(1, 20),
    keys=st.sampled_from([1, 7, 16, 17, 70]),
    depth=st.sampled_from([1, 8, 19]),
    mixed=st.sampled_from([3, 16, 33]),
    bias=st.none() | st.tuples(st.booleans(), st.booleans(), st.booleans()),
    task_rows=st.integers(1, 13),
    precision=precisions,
)
def test_any_attention(batch, heads, queries, keys, depth, mixed, bias, task_rows, precision):
    widths = np.cumsum([0, depth, depth, mixed]) * heads
    case = Case((batch, keys, int(widths[-1])), precision=precision)
    q, k, v = (case.take(case.x, 2, range(*widths[i : i + 2])) for i in range(3))
    q = case.take(q, 1, np.arange(queries) % keys)
    if bias:
        sizes = (n if whole else 1 for n, whole in zip((batch, heads, queries), bias, strict=True))
        bias = case.normal(*sizes, keys)
        bias[bias < -1] = -np.inf
        bias[-1, -1, 1:2] = -np.inf
    y = case.attention(q, k, v, heads, depth**-0.5, bias)
    case.check(y, narrowest(task_rows), 3, TOLERANCE[precision])


def test_a_transformer_layer_has_no_step_that_only_moves_data():
    case = Case((1, 10, 24))
    qkv = case.dense(case.layer_norm(case.x, 1e-6), case.normal(72, 24) / 5)
    q, k, v = (case.take(qkv, 2, range(at, at + 24)) for at in (0, 24, 48))
    y = case.dense(case.attention(q, k, v, 3, 0.3), case.normal(24, 24) / 5)
    plan = case.check(case.binary("add", y, case.x))
    assert [layer.op for layer in plan.layers] == ["layer_norm", "conv", "attention", "conv"]


@pytest.mark.parametrize("given", [("scale",), ("bias",), ("scale", "bias")])
def test_layer_norm_with_its_own_scale_and_bias(target, given):
    case = Case((2, 3, target.lanes + 3))
    affine = {name: case.normal(target.lanes + 3) for name in given}
    assert case.check(case.layer_norm(case.x, 1e-5, **affine)).step_count == 1


def test_windows_in_the_batch_axis():
    case = Case((3, 5, 6, 10))
    y = case.random_conv(case.random_conv(case.x, 18), 18, (3, 3), groups=18, padding=(1,) * 4)
    y = case.binary("add", case.random_conv(y, 10, (3, 3), padding=(1,) * 4), case.x)
    case.check(case.random_conv(case.pool(y, "max", ops.Window((2, 2))), 7))
