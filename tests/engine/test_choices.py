"""The cost model's choices on typical layers, for a core with the caches of a small server."""

import pytest

from convlet.backends.cpu import target as targets
from convlet.backends.cpu.compiler import compile_in_memory
from convlet.passes import optimize
from convlet.system import native
from tests.kernels.harness import Case, as_a_board


@pytest.fixture(autouse=True, params=native.available_isas()[1:] or ["portable"])
def fixed_caches(request, monkeypatch):
    monkeypatch.setenv("CONVLET_ISA", request.param)
    real, caches = targets.current(), {1: 32 << 10, 2: 512 << 10, 3: 8 << 20}
    target = targets.describe(real.isa, real.formats, caches, 4 << 30)
    monkeypatch.setattr(targets, "current", lambda: target)


def layers_of(case, y):
    return compile_in_memory(optimize(case.finish({"y": y}))).layers


@pytest.mark.parametrize(
    ("side", "inputs", "outputs", "kernel", "stride", "expected"),
    [
        (224, 3, 32, 3, 2, ["indirect"]),
        (56, 64, 64, 3, 1, ["winograd F(4,3)", "winograd F(6,3)"]),
        (7, 512, 512, 3, 1, ["winograd F(2,3)"]),  # larger cells would wait for their weights
        (56, 64, 128, 3, 2, ["indirect"]),
        (56, 64, 64, 7, 1, ["fft 16x16", "fft 32x32"]),
        (14, 256, 1024, 1, 1, ["gemm"]),
        (1, 1280, 1000, 1, 1, ["gemv"]),
    ],
)
def test_a_convolution(side, inputs, outputs, kernel, stride, expected):
    case = Case((1, side, side, inputs))
    options = {"stride": (stride, stride), "padding": (kernel // 2,) * 4}
    (layer,) = layers_of(case, case.random_conv(case.x, outputs, (kernel, kernel), **options))
    assert layer.schedule.startswith(tuple(expected))


def test_a_large_inverted_residual_never_stores_its_wide_tensor():
    case = Case((1, 56, 56, 24))
    y = case.random_conv(case.random_conv(case.x, 144), 144, (3, 3), groups=144, padding=(1,) * 4)
    assert all("projected" in layer.schedule for layer in layers_of(case, case.random_conv(y, 24)))


@pytest.mark.parametrize(
    ("isa", "caches", "cache"),
    [
        ("neon", {}, 256 << 10),
        ("neondot", {}, 768 << 10),
        ("neondot", {2: 512 << 10, 3: 512 << 10}, 1 << 20),
        ("neondot", {2: 1 << 20, 3: 32 << 20}, None),
        ("neoni8mm", {}, None),
        ("avx2", {2: 256 << 10}, None),
    ],
)
def test_a_board_is_known_by_its_instruction_set_and_caches(isa, caches, cache):
    target = targets.describe(isa, {}, caches, 4 << 30)
    assert (target.cache if target.is_board else None) == cache


@pytest.mark.parametrize("cache", [256 << 10, 1 << 20])
def test_a_board_reads_the_weights_of_a_small_map_untransformed(monkeypatch, cache):
    as_a_board(monkeypatch, cache)
    case = Case((1, 7, 7, 512))
    y = case.random_conv(case.x, 512, (3, 3), padding=(1,) * 4)
    plan = compile_in_memory(optimize(case.finish({"y": y})))
    assert plan.weight_bytes < 1.02 * 4 * 9 * 512 * 512


def test_a_board_never_stores_a_fire_modules_wide_tensor(monkeypatch):
    case = Case((1, 55, 55, 16))
    branches = [
        case.random_conv(case.x, 64),
        case.random_conv(case.x, 64, (3, 3), padding=(1,) * 4),
    ]
    graph = optimize(case.finish({"y": case.random_conv(case.concat(branches, 3), 16)}))
    assert compile_in_memory(graph).arena_bytes > 4 * 55 * 55 * 128
    as_a_board(monkeypatch, 512 << 10)
    assert compile_in_memory(graph).arena_bytes < 4 * 55 * 55 * 17
