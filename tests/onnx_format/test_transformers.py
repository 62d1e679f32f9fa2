"""Whole transformers and hybrids against ONNX Runtime, on every instruction set."""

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


def error(actual, expected):
    return np.abs(actual - expected).max() / np.abs(expected).max()


def agrees(path, plans, x):
    """Whether every plan is within 1e-4. Where one is not, float64 must show why.

    Seeded weights can amplify rounding. How much is told by rounding the input once more in
    float64. That bounds both engines, and another input must then meet 1e-4.
    """
    outputs, theirs = [Context().run(plan, x, 2).outputs[0] for plan in plans], peer(path, x)[0]
    if all(error(ours, theirs) <= 1e-4 for ours in outputs):
        return True
    exact, rounding = float64.run(path, x), 2.0**-24 * np.float64(noise(*x.shape, seed=99))
    one_rounding = error(float64.run(path, x * (1 + rounding)), exact)
    for output in (*outputs, theirs):
        assert_close(output, exact, max(1e-4, 1e4 * one_rounding))
    return all(error(ours, exact) <= 1e-4 for ours in outputs)


def check(path, monkeypatch):
    graph = optimize(formats.read(path))

    def plans():
        for isa in native.available_isas():
            monkeypatch.setenv("CONVLET_ISA", isa)
            yield compile_in_memory(graph)

    inputs = (noise(*graph.input.tensor.shape, seed=SEED + n) for n in range(4))
    assert any(agrees(path, plans(), x) for x in inputs)
    return Counter(node.kind for node in graph.nodes if not is_slice(node))


def test_a_small_one(tmp_path, monkeypatch):
    assert check(transformer.write(tmp_path / "m.onnx"), monkeypatch)["attention"] == 2


def test_no_file_of_the_zoo_is_left_out(data):
    assert {path.stem for path in (data / "zoo" / "attention").glob("*.skeleton")} == set(ZOO)


@pytest.mark.parametrize("name", ZOO)
def test_zoo(name, data, tmp_path, monkeypatch):
    skeleton, path = data / "zoo" / "attention" / f"{name}.skeleton", tmp_path / f"{name}.onnx"
    command = [sys.executable, data / "zoo" / "fill.py", tmp_path, skeleton]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    kinds = check(path, monkeypatch)
    path.unlink()
    steps, copies = ZOO[name]
    assert kinds["attention"] == steps
    assert kinds["take"] + kinds["transpose"] <= copies + 1
