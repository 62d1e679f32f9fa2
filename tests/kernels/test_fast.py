"""Precision "fast": scaled 16-bit integers on x86, and float16 on ARM.

Every test takes a layer's narrowest format. A set that has none runs them in float32.
"""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from convlet import ConvletError
from convlet.backends.cpu.compiler import compile_in_memory
from convlet.backends.cpu.lowering.scaling import scaled_weights
from convlet.backends.cpu.number_formats import F16, F16_WEIGHTS, F32, SCALED_I16
from convlet.backends.cpu.scheduling.schedules import (
    BlockSchedule,
    GemmSchedule,
    SpectralSchedule,
    Staging,
)
from convlet.graph import operators as ops
from convlet.graph import reference
from convlet.passes import optimize
from convlet.system.native import available_isas, lib
from tests.data import assert_close
from tests.kernels.harness import Case, edges, forced, run

SAME = (1, 1, 1, 1)


@pytest.fixture(scope="module")
def format(target):
    return next(target.formats[code] for code in (F16, SCALED_I16, F32) if code in target.formats)


@pytest.fixture(scope="module")
def tolerance(format):
    """Relative to the largest output. Float16 rounds every sum, and int16 only the operands."""
    return {"fp16": 8e-3, "int16": 1e-3, "f32": 2e-5}[format.arithmetic]


def fast(shape, seed=0):
    return Case(shape, seed=seed, precision="fast")


def narrow(format, kind, where=lambda schedule: True, **fields):
    def fits(s):
        if not isinstance(s, BlockSchedule):
            return s.format.weights == format.weights and where(s)
        formats = {s.expand_format, s.project and s.project.format} - {None}
        return all(f.weights == format.weights for f in formats) and where(s)

    return forced(kind, fits, **fields)


def arithmetic(plan):
    return {layer.precision for layer in plan.layers if layer.flops and layer.op != "depthwise"}


def test_every_tile_below_at_and_above_its_edges(format, tolerance):
    for vectors, tallest in enumerate(format.tile_rows, 1):
        for rows in [*range(1, tallest + 2), 2 * tallest + 1]:
            case = fast((1, 1, rows, 19))
            y = case.random_conv(case.x, vectors * format.lanes + (rows + vectors) % 3 - 1)
            choose = narrow(format, GemmSchedule, vectors=vectors, task_pixels=rows)
            assert arithmetic(case.check(y, choose, tolerance=tolerance)) == {format.arithmetic}


def test_every_depth_and_every_partial_vector(format, tolerance):
    for size in [*range(3, 19), *edges(32)[1:], *edges(64)[1:], 1100]:
        case = fast((1, 1, 5, size))
        y = case.random_conv(case.x, min(size, 70))
        case.check(y, narrow(format, GemmSchedule), tolerance=tolerance)


def test_a_fully_connected_layer_keeps_16_bit_weights(target, format, tolerance):
    codes = [code for code in (F16, SCALED_I16, F16_WEIGHTS, F32) if code in target.formats]
    case = fast((1, 1, 1, 301))
    y = case.random_conv(case.x, 8 * format.lanes + 5)
    plan = case.check(
        y, narrow(target.formats[codes[0]], GemmSchedule), tolerance=max(tolerance, 1e-3)
    )
    assert plan.weight_bytes < 301 * y.shape[3] * (5 if codes[0] == F32 else 2.6)


if "avx2" in available_isas():

    def test_on_avx2_a_layer_too_shallow_to_gain_from_int16_stays_in_f32(monkeypatch):
        def chosen(depth):
            case = fast((1, 28, 28, depth))
            graph = optimize(case.finish({"y": case.random_conv(case.x, 96)}))
            return arithmetic(compile_in_memory(graph, precision="fast"))

        monkeypatch.setenv("CONVLET_ISA", "avx2")
        assert chosen(16) == {"f32"} and chosen(512) == {"int16"}


pairs = st.tuples(st.integers(1, 3), st.integers(1, 3))


@given(
    size=st.tuples(st.integers(1, 12), st.integers(1, 12)),
    kernel=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    stride=pairs,
    dilation=pairs,
    padding=st.tuples(*[st.integers(0, 4)] * 4),
    groups=st.integers(1, 2),
    inputs=st.sampled_from([3, 4, 9, 17]),
    task_pixels=st.integers(1, 30),
    im2col=st.booleans(),
    planar=st.booleans(),
)
def test_any_geometry(
    format,
    tolerance,
    size,
    kernel,
    stride,
    dilation,
    padding,
    groups,
    inputs,
    task_pixels,
    im2col,
    planar,
):
    window = ops.Window(kernel, stride, dilation, padding)
    assume(np.all(np.array(window.padded_size(*size)) >= window.span))
    case = fast((1, groups * inputs, *size) if planar else (1, *size, groups * inputs))
    x = case.to_nhwc(case.x) if planar else case.x
    options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}
    y = case.random_conv(x, groups * 11, kernel, **options)
    staging = {"staging": Staging.IM2COL} if im2col else {}
    choose = narrow(format, GemmSchedule, task_pixels=task_pixels, task_panels=1, **staging)
    case.check(case.clamp(y, -2, 3), choose, 3, tolerance)


@pytest.mark.parametrize("size", [4, 6])
def test_winograd_across_cell_and_vector_edges(format, tolerance, size):
    sides, channels = edges(2 * (size - 2)), [5, *edges(2 * format.lanes)[1:]]
    for i, side in enumerate(sides):
        for j, inputs in enumerate(channels):
            case = fast((1, side, sides[j], inputs))
            y = case.random_conv(case.x, channels[i] + j, (3, 3), padding=SAME)
            fields = {"task_cells": 1 + i, "task_panels": 1, "shared": j % 2 == 1}
            choose = narrow(format, SpectralSchedule, lambda s: s.size == size, **fields)
            plan = case.check(y, choose, tolerance=2 * tolerance)
            assert "winograd" in [layer.algorithm for layer in plan.layers]


@pytest.mark.parametrize("schedule", [GemmSchedule, SpectralSchedule])
@pytest.mark.parametrize("kind", ["clamp", "hard_swish", "silu", "gelu", "leaky_relu", "sigmoid"])
def test_residual_and_activation(format, tolerance, schedule, kind):
    case = fast((1, 3, 5, 2 * format.lanes + 3))
    y = case.random_conv(case.x, case.x.shape[3], (3, 3), padding=SAME)
    y = case.unary(case.binary("add", y, case.x), kind, 0.1, 1.5)
    case.check(y, narrow(format, schedule), tolerance=2 * tolerance)


@pytest.mark.parametrize("kind", ["silu", "gelu"])
def test_smooth_activations_over_the_whole_range(format, tolerance, kind):
    case = fast((1, 1, 400, 8))
    case.values[...] = np.sinh(np.linspace(-10, 10, 400))[:, None]
    y = case.conv(case.x, np.ones((8, 1, 1, 1), np.float32), groups=8)
    graph = case.finish({"y": case.unary(y, kind)})
    (expected,) = reference.run(graph, case.values)
    actual = run(compile_in_memory(optimize(graph), precision="fast"), case.values)
    np.testing.assert_allclose(actual, expected, rtol=tolerance / 2, atol=tolerance / 8)


@settings(max_examples=25)
@given(
    size=st.tuples(st.integers(3, 13), st.integers(3, 18)),
    kernel=st.sampled_from([2, 3, 5]),
    stride=st.integers(1, 2),
    channels=st.integers(5, 70),
    strip=st.integers(1, 5),
    expand=st.sampled_from([(1, 1), (3, 3)]),
    middle=st.sampled_from(["depthwise", "excited", "max", "average"]),
)
def test_any_block_on_any_number_of_threads(
    format, tolerance, size, kernel, stride, channels, strip, expand, middle
):
    case = fast((1, *size, 4))
    case.values *= np.linspace(0.1, 3, size[0], dtype=np.float32)[:, None, None]
    y = case.clamp(case.random_conv(case.x, channels, expand, padding=(expand[0] // 2,) * 4), 0, 6)
    options = {"stride": (stride, stride), "padding": (kernel // 2,) * 4}
    if middle in ("max", "average"):
        y = case.pool(y, middle, ops.Window((kernel, kernel), **options))
    else:
        y = case.random_conv(y, channels, (kernel, kernel), groups=channels, **options)
    if middle == "excited":
        y = case.unary(y, "hard_swish")
        y = case.binary("mul", y, case.unary(case.reduce(y, "mean", (1, 2)), "sigmoid"))
    fused = middle != "excited"
    choose = narrow(format, BlockSchedule, lambda s: s.fuses_project == fused, strip=strip)
    plan = case.check(case.random_conv(y, 11), choose, tolerance=tolerance)
    first, *others = (run(plan, case.values, threads) for threads in (1, 2, 5))
    assert all(np.array_equal(first, other) for other in others)


def test_the_layers_between_convolutions(tolerance, format):
    case = fast((1, 6, 7, 9))
    a, b = case.random_conv(case.x, 11), case.random_conv(case.x, 11)
    y = case.concat([case.binary("mul", a, b), case.binary("max", a, case.normal(11)), case.x], 3)
    y = case.pad(
        case.transpose(case.take(y, 3, range(30, 0, -2)), (0, 2, 1, 3)),
        [(0, 0), (1, 0), (0, 1), (0, 0)],
        0.5,
    )
    y = case.random_conv(case.unary(case.layer_norm(y, 1e-5), "hard_sigmoid", 0.2, 0.5), 10)
    case.check(
        case.softmax(case.matmul(y, y, transpose_b=True)), tolerance=3 * max(tolerance, 1e-3)
    )


def extreme_inputs(shape, weights):
    """Inputs at which a sum is as large as it can be, and others that strain a scale."""
    aligned = np.broadcast_to(weights[0], shape)
    spike = np.zeros(shape)
    spike[0, 1, 1, 0] = 1
    noise = np.random.default_rng(1).standard_normal(shape)
    return [aligned, -aligned, np.sign(aligned), np.ones(shape), spike, spike + noise * 1e-6, noise]


@pytest.mark.parametrize("schedule", ["pointwise", "indirect", "winograd"])
@pytest.mark.parametrize("weights", ["equal", "random", "spike"])
def test_no_input_overflows(format, tolerance, schedule, weights):
    """Float16 may refuse values beyond its range, but never gets them wrong."""
    side = 1 if schedule == "pointwise" else 3
    case = fast((1, 3, 3, 67))
    kernel = (
        case.normal(5, side, side, 67) if weights == "random" else np.zeros((5, side, side, 67))
    )
    kernel = np.ones_like(kernel) if weights == "equal" else kernel
    kernel[:, 0, 0, 0] = 1
    graph = case.finish({"y": case.conv(case.x, kernel.astype(np.float32))})
    choose = narrow(format, SpectralSchedule if schedule == "winograd" else GemmSchedule)
    plan = compile_in_memory(graph, choose, 1 << 30, precision="fast")
    assert arithmetic(plan) == {format.arithmetic}
    assert (schedule == "winograd") == any(layer.algorithm == "winograd" for layer in plan.layers)
    assert not run(plan, np.zeros_like(case.values)).any()
    sizes = (1e-2, 1, 1e3, 1e30) if format.code == F16 else (1e-28, 1e-12, 1, 1e18, 1e30)
    for values in extreme_inputs(case.values.shape, kernel):
        for size in sizes:
            x = (values * size).astype(np.float32)
            try:
                actual = run(plan, x)
            except ConvletError as error:
                assert format.code == F16 and size > 1 and "65504" in str(error)
                continue
            # Rounding errors scale with the lengths of the operands, whatever their product.
            longest = np.linalg.norm(kernel[0]) * np.linalg.norm(x.astype(np.float64))
            assert np.abs(actual - reference.run(graph, x)[0]).max() <= 2 * tolerance * longest


@given(
    depth=st.sampled_from([1, 2, 9, 1000, 1 << 16]),
    seed=st.integers(0, 99),
    power=st.integers(-30, 30),
)
@settings(max_examples=15)
def test_scaled_weights_leave_room_for_any_input(depth, seed, power):
    rows = np.random.default_rng(seed).standard_normal((3, depth)) * 10.0**power
    rows[1], rows[2, 1:] = rows[1, 0], 0
    integers, steps = scaled_weights(rows.astype(np.float32))
    longest_input = lib.CONVLET_INPUT_LENGTH * 1.01 + depth**0.5 / 2
    assert np.all(np.linalg.norm(integers.astype(float), axis=1) * longest_input < 2**31)
    assert np.all(np.abs(integers * steps[:, None].astype(float) - rows) <= 0.51 * steps[:, None])


@pytest.mark.parametrize("kernel", [(1, 1), (3, 3)])
def test_a_nan_reaches_the_output(format, kernel):
    case = fast((1, 3, 3, 20))
    graph = optimize(case.finish({"y": case.clamp(case.random_conv(case.x, 9, kernel), 0, 6)}))
    case.values[0, 0, 0, 2] = np.nan
    plan = compile_in_memory(graph, narrow(format, GemmSchedule), precision="fast")
    assert np.isnan(run(plan, case.values)[0, 0, 0]).all()


def test_an_overflow_that_a_clamp_hides_is_still_refused(format):
    case = fast((1, 2, 2, 16))
    weights = np.full((8, 1, 1, 16), 300, np.float32)
    weights[..., 8:] *= -1.01
    case.values[:] = 100
    graph = optimize(case.finish({"y": case.clamp(case.conv(case.x, weights), 0, 6)}))
    plan = compile_in_memory(graph, narrow(format, GemmSchedule), precision="fast")
    if format.code == F16:
        with pytest.raises(ConvletError, match='"exact"'):
            run(plan, case.values, 2)
    else:
        assert not run(plan, case.values, 2).any()


@pytest.mark.parametrize("factors", [(1e-7, 1e7), (1e6, 1e-6), (0.03, 0.03, 0.03, 0.03, 1e3, 1e3)])
def test_values_that_would_underflow_or_overflow_stay_in_float32(tolerance, factors):
    case = fast((1, 4, 4, 16))
    y = case.x
    for factor in factors:
        y = case.clamp(case.conv(y, case.normal(16, 1, 1, 16) * factor / 4), 0)
    graph = optimize(case.finish({"y": y}))
    actual = run(compile_in_memory(graph, precision="fast"), case.values)
    assert_close(actual, reference.run(graph, case.values)[0], max(tolerance, 1e-3))


@pytest.mark.parametrize("staging", [Staging.DIRECT, Staging.IM2COL])
@pytest.mark.parametrize("factor", [1e2, 1e5, 1e9])
def test_a_huge_input_with_tiny_weights_leaves_the_others_accurate(
    format, tolerance, factor, staging
):
    case = fast((1, 3, 3, 50))
    weights = case.normal(20, 1, 1, 50) / 7
    case.values[..., 3] *= factor
    weights[..., 3] /= factor
    try:
        choose = narrow(format, GemmSchedule, staging=staging)
        case.check(case.conv(case.x, weights), choose, tolerance=tolerance)
    except ConvletError as error:
        assert format.code == F16 and factor > 1e4 and "65504" in str(error)


def test_a_gate_before_a_first_layer_is_not_lost(tolerance):
    case = fast((1, 8, 8, 3))
    gated = case.binary("mul", case.x, case.unary(case.reduce(case.x, "mean", (1, 2)), "sigmoid"))
    case.check(case.random_conv(gated, 9), tolerance=tolerance)


def test_a_deep_expansion_does_not_depend_on_the_threads(format, tolerance):
    case = fast((1, 16, 1, 1024))
    y = case.random_conv(case.random_conv(case.x, 16), 16, (3, 1), groups=16, padding=(1, 0, 1, 0))
    plan = case.check(y, narrow(format, BlockSchedule, strip=1), tolerance=tolerance)
    first, *others = (run(plan, case.values, threads) for threads in (1, 2, 16))
    assert all(np.array_equal(first, other) for other in others)


def test_a_float32_overflow_is_not_reported_as_a_float16_one():
    case = fast((1, 2, 2, 8))
    lowest = np.full(8, np.finfo(np.float32).min)
    masked = case.binary("add", case.binary("min", case.x, lowest), lowest)
    graph = optimize(case.finish({"masked": masked, "y": case.random_conv(case.x, 8)}))
    assert np.isneginf(run(compile_in_memory(graph, precision="fast"), case.values)).all()
