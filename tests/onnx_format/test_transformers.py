"""Whole transformers and hybrids: every instruction set and ONNX Runtime against float64.

The tests must pass with any value of CONVLET_TEST_SEED.
"""

import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from convlet import formats
from convlet.backends.cpu.compiler import compile_in_memory
from convlet.backends.cpu.context import Context
from convlet.passes import optimize
from convlet.passes.moves import is_slice
from convlet.system import native
from tests.data import assert_close
from tests.onnx_format import float64, transformer
from tests.onnx_format.helpers import noise, peer

SEED = int(os.environ.get("CONVLET_TEST_SEED", "0"))

# Each model's steps of attention, and the most copies that it may need besides its input's.
ZOO = {
    "deit_tiny": (12, 2),
    "dinov2_small": (12, 2),
    "efficientvit_b0": (0, 16),  # its attention is linear: two products and no softmax
    "efficientvit_m0": (24, 2),
    "mobilenet_v4_hybrid": (8, 0),
    "mobilevit_xs": (9, 6),
    "swin_tiny": (12, 13),
    "vit_base": (12, 2),
}
# With seeded weights, these magnify rounding errors greatly on some inputs, in any engine.
ILL_CONDITIONED = ("efficientvit_m0", "mobilenet_v4_hybrid")


def error(actual, expected):
    return np.abs(actual - expected).max() / np.abs(expected).max()


def sensitivity(path, x, expected):
    """How far the float64 output moves if the input is perturbed by one float32 rounding."""
    roundings = (2.0**-24 * np.float64(noise(*x.shape, seed=seed)) for seed in (98, 99))
    return max(error(float64.run(path, x * (1 + each)), expected) for each in roundings)


def compile_for_every_isa(graph, monkeypatch, precision="exact"):
    for isa in native.available_isas():
        monkeypatch.setenv("CONVLET_ISA", isa)
        yield isa, compile_in_memory(graph, precision=precision)


def check(path, monkeypatch, ill_conditioned=False):
    """Both engines must be within 1e-4 of float64. Returns how many nodes of each kind run.

    An ill-conditioned model gets five inputs. An input may miss 1e-4 only as far as its measured
    sensitivity explains, and not all of them may.
    """
    graph = optimize(formats.read(path))
    count = 5 if ill_conditioned else 1
    inputs = [noise(*graph.input.tensor.shape, seed=SEED + n) for n in range(count)]
    outputs = {"ONNX Runtime": [peer(path, x)[0] for x in inputs]}
    for isa, plan in compile_for_every_isa(graph, monkeypatch):
        outputs[isa] = [Context().run(plan, x, 2).outputs[0] for x in inputs]

    misses = 0
    for index, x in enumerate(inputs):
        expected, tolerance = float64.run(path, x), 1e-4
        errors = {engine: error(ys[index], expected) for engine, ys in outputs.items()}
        if ill_conditioned and max(errors.values()) > tolerance:
            misses += 1
            tolerance = 1e4 * sensitivity(path, x, expected)
        assert all(each <= tolerance for each in errors.values()), errors
    assert misses < count
    return Counter(node.kind for node in graph.nodes if not is_slice(node))


@pytest.mark.parametrize("seed", range(SEED, SEED + 3))
def test_a_small_one(seed, tmp_path, monkeypatch):
    assert check(transformer.write(tmp_path / "m.onnx", seed=seed), monkeypatch)["attention"] == 2


@pytest.mark.parametrize("seed", range(SEED, SEED + 3))
def test_a_small_one_in_fast_precision(seed, tmp_path, monkeypatch):
    """It is wide enough for every linear layer to run in 16 bits on x86."""
    path = transformer.write(tmp_path / "m.onnx", head_width=44, seed=seed)
    graph, x = optimize(formats.read(path)), noise(*transformer.SHAPE, seed=seed)
    expected = float64.run(path, x)
    for isa, plan in compile_for_every_isa(graph, monkeypatch, "fast"):
        if isa.startswith("avx"):
            linear = [layer for layer in plan.layers if layer.op in ("conv", "fully_connected")]
            assert {layer.precision for layer in linear} == {"int16"}
        halves = any(layer.precision == "fp16" for layer in plan.layers)
        assert_close(Context().run(plan, x, 2).outputs[0], expected, 2e-2 if halves else 2e-3)


def test_no_file_of_the_zoo_is_left_out(data):
    assert {path.stem for path in (data / "zoo" / "attention").glob("*.skeleton")} == set(ZOO)


@pytest.mark.parametrize("name", ZOO)
def test_zoo(name, data, tmp_path, monkeypatch):
    skeleton, path = data / "zoo" / "attention" / f"{name}.skeleton", tmp_path / f"{name}.onnx"
    command = [sys.executable, data / "zoo" / "fill.py", tmp_path, skeleton]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    kinds = check(path, monkeypatch, name in ILL_CONDITIONED)
    path.unlink()
    steps, copies = ZOO[name]
    assert kinds["attention"] == steps
    assert kinds["take"] + kinds["transpose"] <= copies + 1
