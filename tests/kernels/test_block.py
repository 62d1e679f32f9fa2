import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from convlet.backends.cpu.number_formats import F32
from convlet.backends.cpu.scheduling.schedules import BlockSchedule
from convlet.graph import operators as ops
from tests.kernels.harness import INT8, UINT8, Case, edges, forced

pytestmark = pytest.mark.usefixtures("target")


def depthwise(case, x, kernel, **options):
    return case.random_conv(x, x.shape[3], kernel, "uint8", groups=x.shape[3], **options)


@pytest.mark.parametrize("quant", [None, UINT8], ids=["f32", "uint8"])
@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1), (2, 3)])
def test_depthwise_across_tile_and_vector_edges(target, quant, kernel, stride):
    for i, width in enumerate((1, 6, 7, 8, 9, 14, 17)):
        case = Case((1, 4, width * stride, edges(2 * target.lanes)[i % 3 + 1]), quant)
        options = {"stride": (stride, stride), "padding": (kernel // 2,) * 4}
        y = depthwise(case, case.x, (kernel, kernel), **options)
        case.check(case.encoded(case.clamp(y, -1, 2)), forced(BlockSchedule, strip=1 + i % 3))


windows = st.builds(
    ops.Window,
    st.tuples(st.integers(1, 5), st.integers(1, 5)),
    st.tuples(st.integers(1, 3), st.integers(1, 3)),
    st.tuples(st.integers(1, 2), st.integers(1, 2)),
    st.tuples(*[st.integers(0, 4)] * 4),
)
images = st.tuples(st.integers(1, 13), st.integers(1, 18))
quants = st.sampled_from([None, INT8, UINT8])


def fits(window, size):
    return np.all(np.array(window.padded_size(*size)) >= window.span)


@given(
    size=images,
    window=windows,
    channels=st.integers(2, 70),
    strip=st.integers(1, 5),
    chunk=st.integers(1, 3),
    expand=st.sampled_from([None, (1, 1), (3, 3)]),
    project=st.booleans(),
    quant=quants,
    threads=st.integers(1, 3),
)
def test_any_block(target, size, window, channels, strip, chunk, expand, project, quant, threads):
    assume(fits(window, size))
    case = Case((1, *size, 5 if expand else channels), quant)
    y = case.x
    if expand:
        y = case.random_conv(y, channels, expand, "uint8", padding=(expand[0] // 2,) * 4)
        y = case.encoded(case.clamp(y, 0, 6))
    options = {"stride": window.stride, "dilation": window.dilation, "padding": window.padding}
    y = case.encoded(depthwise(case, y, window.kernel, **options))
    if project:
        y = case.encoded(case.random_conv(y, 11))
    chunk = chunk if target.formats[F32].tile_rows[chunk - 1] > 1 else 2
    chunks = channels if project else 2
    fields = {"strip": strip, "chunk": chunk, "task_chunks": chunks, "fuses_project": project}
    plan = case.check(y, forced(BlockSchedule, **fields), threads)
    assert (plan.step_count, len(plan.layers)) == (1, 1 + bool(expand) + project)


@given(
    size=images,
    window=windows,
    channels=st.integers(1, 40),
    kind=st.sampled_from(["max", "average"]),
    counted=st.booleans(),
    quant=quants,
)
def test_any_pooling(size, window, channels, kind, counted, quant):
    assume(fits(window, size))
    case = Case((1, *size, channels), quant)
    y = case.pool(case.x, kind, window, window.padding if counted else ops.NO_PADDING)
    case.check(case.encoded(y), forced(BlockSchedule, strip=2))


@pytest.mark.parametrize("quant", [None, INT8], ids=["f32", "int8"])
@pytest.mark.parametrize("stride", [1, 2])
def test_max_pooling_after_a_first_layer(quant, stride):
    case = Case((1, 3, 20, 31), quant)
    y = case.random_conv(case.to_nhwc(case.x), 19, (7, 7), stride=(2, 2), padding=(3,) * 4)
    y = case.pool(case.encoded(y), "max", ops.Window((3, 3), (stride, stride), padding=(1,) * 4))
    assert case.check(case.encoded(y), forced(BlockSchedule, strip=2)).step_count == 1


@pytest.mark.parametrize("kind", ["clamp", "hard_swish", "silu", "gelu", "tanh"])
def test_squeeze_excite_with_a_residual(target, kind):
    case = Case((1, 9, 10, 6))
    wide = case.unary(case.random_conv(case.x, 3 * target.lanes + 2), kind, 0, 6)
    y = case.unary(depthwise(case, wide, (5, 5), padding=(2,) * 4), kind, 0, 6)
    gate = case.random_conv(case.reduce(y, "mean", (1, 2)), y.shape[3])
    y = case.random_conv(case.binary("mul", y, case.unary(gate, "sigmoid")), 6)
    plan = case.check(case.binary("add", y, case.x), forced(BlockSchedule, strip=2))
    assert plan.step_count == 4


def test_a_projection_adds_its_residual():
    case = Case((1, 9, 10, 6))
    y = depthwise(case, case.random_conv(case.x, 36), (3, 3), padding=(1,) * 4)
    y = case.binary("add", case.random_conv(y, 6), case.x)
    assert case.check(y, forced(BlockSchedule, lambda s: s.fuses_project, strip=2)).step_count == 1


def test_depthwise_from_bytes_to_floats():
    case = Case((1, 5, 9, 33), UINT8)
    case.check(case.unary(depthwise(case, case.x, (3, 3)), "hard_swish"))
