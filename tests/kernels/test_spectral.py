import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from convlet.backends.cpu.scheduling.schedules import SpectralSchedule
from convlet.graph import Quant
from convlet.graph import operators as ops
from tests.kernels.harness import INT8, UINT8, Case, edges, forced

pytestmark = pytest.mark.usefixtures("target")
SAME = (1, 1, 1, 1)


def form(fft, size, **fields):
    return forced(
        SpectralSchedule, lambda s: (s.algorithm == "fft", s.size) == (fft, size), **fields
    )


@pytest.mark.parametrize(
    ("size", "quant", "weights"),
    [(4, None, ""), (6, None, ""), (8, None, ""), (4, UINT8, "uint8"), (6, INT8, "int8")],
)
def test_winograd_across_tile_and_vector_edges(target, size, quant, weights):
    sides, channels = edges(2 * (size - 2)), edges(target.lanes)
    for i, side in enumerate(sides):
        for j, inputs in enumerate(channels):
            case = Case((1, side, sides[j], inputs), quant)
            y = case.random_conv(case.x, 2 * channels[i] + j, (3, 3), weights, padding=SAME)
            choose = form(False, size, task_cells=1 + i, task_panels=1, shared=j % 2 == 1)
            plan = case.check(case.encoded(case.clamp(y, -1, 2)), choose)
            assert plan.layers[0].algorithm == "winograd"


@pytest.mark.parametrize(("fft", "size"), [(False, 4), (False, 6), (False, 8), (True, 8)])
@pytest.mark.parametrize("kind", ["clamp", "silu"])
def test_residual_and_activation_are_fused(target, fft, size, kind):
    case = Case((1, 7, 9, target.lanes + 3))
    y = case.binary("add", case.random_conv(case.x, case.x.shape[3], (3, 3), padding=SAME), case.x)
    plan = case.check(case.unary(y, kind, 0, 6), form(fft, size))
    assert [layer.algorithm for layer in plan.layers] == ["fft" if fft else "winograd"]


@pytest.mark.parametrize(("inputs", "size"), [(110, 6), (120, 4)])
def test_integer_winograd_is_exact_up_to_its_limit_and_not_offered_past_it(inputs, size):
    case = Case((1, 8, 8, inputs), Quant(1.0, 0))
    case.values[:, 1:, :6] = 255
    weights = ops.Weights(np.full((5, 3, 3, inputs), 127, np.int8), np.ones(1))
    y = case.convert(case.conv(case.x, weights), Quant(150_000.0, 0))

    def largest(_, schedules):
        return max(schedules, key=lambda s: getattr(s, "size", 0))

    assert f"F({size - 2},3)" in case.check(y, largest).layers[0].schedule


@settings(max_examples=25)
@given(
    size=st.sampled_from([8, 16, 32]),
    image=st.tuples(st.integers(1, 20), st.integers(17, 35)),
    kernel=st.tuples(st.integers(1, 7), st.integers(2, 7)),
    dilation=st.tuples(st.integers(1, 2), st.integers(1, 2)),
    padding=st.tuples(*[st.integers(0, 3)] * 4),
    inputs=st.sampled_from([1, 4, 9, 17]),
    outputs=st.sampled_from([1, 7, 16, 19]),
    shared=st.booleans(),
)
def test_fft_on_any_geometry(size, image, kernel, dilation, padding, inputs, outputs, shared):
    window = ops.Window(kernel, (1, 1), dilation, padding)
    assume(np.all(np.array(window.padded_size(*image)) >= window.span) and max(window.span) < size)
    case = Case((1, *image, inputs))
    y = case.random_conv(case.x, outputs, kernel, dilation=dilation, padding=padding)
    assert case.check(y, form(True, size, shared=shared)).layers[0].algorithm == "fft"
