import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from convlet.backends.cpu.number_formats import F32
from convlet.backends.cpu.scheduling.schedules import GemmSchedule, Staging
from convlet.graph import Quant
from convlet.graph import operators as ops
from tests.kernels.harness import INT8, UINT8, Case, edges, forced

pytestmark = pytest.mark.usefixtures("target")
TYPES = [(None, "int8"), (INT8, "int8"), (UINT8, "uint8")]
each_type = pytest.mark.parametrize(("quant", "weights"), TYPES, ids=["f32", "int8", "uint8"])


@each_type
def test_every_tile_below_at_and_above_its_edges(target, quant, weights):
    for vectors, tallest in enumerate(target.formats[F32].tile_rows, 1):
        for rows in [*range(1, tallest + 2), 2 * tallest + 1]:
            columns = vectors * target.lanes + (rows + vectors) % 3 - 1
            case = Case((1, 1, rows, 19), quant)
            y = case.encoded(case.random_conv(case.x, columns, weights=weights))
            case.check(y, forced(GemmSchedule, vectors=vectors, task_pixels=rows))


@each_type
def test_every_depth_and_every_partial_vector(target, quant, weights):
    for size in [*range(1, 19), *edges(64)]:
        case = Case((1, 1, 5, size), quant)
        case.check(case.encoded(case.random_conv(case.x, size, weights=weights)))


pairs = st.tuples(st.integers(1, 3), st.integers(1, 3))


@given(
    size=st.tuples(st.integers(1, 12), st.integers(1, 12)),
    kernel=st.tuples(st.integers(1, 5), st.integers(1, 5)),
    stride=pairs,
    dilation=pairs,
    padding=st.tuples(*[st.integers(0, 4)] * 4),
    groups=st.integers(1, 3),
    inputs=st.integers(2, 9),
    outputs=st.integers(1, 37),
    block=st.integers(1, 30),
    im2col=st.booleans(),
    types=st.sampled_from(TYPES),
)
def test_any_geometry(
    size, kernel, stride, dilation, padding, groups, inputs, outputs, block, im2col, types
):
    window = ops.Window(kernel, stride, dilation, padding)
    assume(np.all(np.array(window.padded_size(*size)) >= window.span))
    case = Case((1, *size, groups * inputs), types[0])
    options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}
    y = case.random_conv(case.x, groups * outputs, kernel, types[1], **options)
    staging = {"staging": Staging.IM2COL} if im2col else {}
    choose = forced(GemmSchedule, task_pixels=block, task_panels=1, **staging)
    case.check(case.encoded(case.clamp(y, -1, 2)), choose, threads=3)


@each_type
@pytest.mark.parametrize("channels", [2, 3, 4])
def test_a_first_layer_reads_nchw_itself(quant, weights, channels):
    for kernel, stride, pad in ((7, 2, 3), (3, 1, 0), (1, 1, 0)):
        case = Case((1, channels, 9, 37), quant)
        options = {"stride": (stride, stride), "padding": (pad,) * 4}
        y = case.random_conv(case.to_nhwc(case.x), 10, (kernel, kernel), weights, **options)
        assert case.check(case.encoded(y)).step_count == 1


@pytest.mark.parametrize("kind", ["clamp", "hard_swish", "silu", "gelu", "leaky_relu"])
def test_residual_and_activation_are_fused(target, kind):
    case = Case((1, 3, 5, 4 * target.lanes + 3))
    y = case.binary("add", case.random_conv(case.x, case.x.shape[3]), case.x)
    assert case.check(case.unary(y, kind, 0.1, 1.5)).step_count == 1


def test_a_gate_is_applied_by_the_convolution_after_it():
    case = Case((1, 5, 7, 21))
    gate = case.unary(case.reduce(case.x, "mean", (1, 2)), "sigmoid")
    plan = case.check(case.random_conv(case.binary("mul", case.x, gate), 9))
    assert "mul" not in [layer.op for layer in plan.layers]


@each_type
def test_picked_channels_need_no_step(quant, weights):
    case = Case((1, 4, 3, 12), quant)
    y = case.random_conv(case.take(case.x, 3, [7, 0, 11, 3, 3]), 6, weights=weights)
    assert case.check(case.encoded(y)).step_count == 1


@pytest.mark.parametrize("weight", [127, -128])
def test_the_largest_products_do_not_saturate(weight):
    case = Case((1, 2, 5, 64), Quant(1.0, 0))
    case.values[:] = 255
    weights = ops.Weights(np.full((9, 1, 1, 64), weight, np.int8), np.ones(1))
    case.check(case.conv(case.x, weights), tolerance=0)


def test_bytes_in_and_floats_out():
    case = Case((1, 3, 3, 20), UINT8)
    plan = case.check(case.unary(case.random_conv(case.x, 11), "hard_swish"))
    assert [layer.precision for layer in plan.layers] == ["int8"]
