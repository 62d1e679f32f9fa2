"""Whole transformers and hybrids against ONNX Runtime, on every instruction set."""

import subprocess
import sys
from collections import Counter

import pytest

from convlet import formats
from convlet.backends.cpu.compiler import compile_in_memory
from convlet.backends.cpu.context import Context
from convlet.passes import optimize
from convlet.passes.moves import is_slice
from convlet.system import native
from tests.data import assert_close
from tests.onnx_format import transformer
from tests.onnx_format.helpers import noise, peer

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


def check(path, monkeypatch, tolerance=1e-4):
    graph = optimize(formats.read(path))
    x = noise(*graph.input.tensor.shape, seed=2)
    expected = peer(path, x)[0]
    for isa in native.available_isas():
        monkeypatch.setenv("CONVLET_ISA", isa)
        assert_close(Context().run(compile_in_memory(graph), x, 2).outputs[0], expected, tolerance)
    return Counter(node.kind for node in graph.nodes if not is_slice(node))


def test_a_small_one(tmp_path, monkeypatch):
    assert check(transformer.write(tmp_path / "m.onnx"), monkeypatch)["attention"] == 2


def test_no_file_of_the_zoo_is_left_out(data):
    assert {path.stem for path in (data / "zoo" / "attention").glob("*.skeleton")} == set(ZOO)


@pytest.mark.parametrize("name", ZOO)
def test_zoo(name, data, tmp_path, monkeypatch):
    """With seeded weights, two of these amplify rounding on some inputs. ONNX Runtime itself is
    1e-3 from float64 on mobilenet_v4_hybrid with the noise of seed 0, and 2e-4 on efficientvit_m0
    with that of seed 1."""
    skeleton, path = data / "zoo" / "attention" / f"{name}.skeleton", tmp_path / f"{name}.onnx"
    command = [sys.executable, data / "zoo" / "fill.py", tmp_path, skeleton]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    kinds = check(path, monkeypatch, 1e-3 if name == "efficientvit_m0" else 1e-4)
    path.unlink()
    steps, copies = ZOO[name]
    assert kinds["attention"] == steps
    assert kinds["take"] + kinds["transpose"] <= copies + 1
