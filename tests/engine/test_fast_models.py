"""Whole convolutional networks in precision "fast", against ONNX Runtime, with no test data."""

import functools

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import convlet
from convlet.backends.cpu import target
from convlet.backends.cpu.number_formats import F16, SCALED_I16
from convlet.loading.options import LoadOptions
from convlet.loading.prepare import prepare
from convlet.system import native
from tests import networks
from tests.data import ZEBRA, assert_close

SIZE = 128
TOLERANCES = {"fp16": 1e-2, "int16": 3e-3, "f32": 1e-3}  # ARMv8.0 runs f32 on some float16 weights
SMALLEST = ("mobilenet_v3_small", "squeezenet1_1")
# The smallest networks run on every instruction set, and the others on the default one.
CASES = [
    (architecture, isa)
    for architecture in (*SMALLEST, "mobilenet_v1", "mobilenet_v2", "resnet18")
    for isa in native.available_isas()
    if isa == native.isa() or architecture in SMALLEST
]


@pytest.fixture(scope="module")
def images():
    """A photo and noise."""
    with Image.open(ZEBRA) as photo:
        pixels = np.asarray(photo.resize((SIZE, SIZE))).transpose(2, 0, 1) / 64 - 2
    noise = np.random.default_rng(0).standard_normal(pixels.shape)
    return np.stack([pixels, noise]).astype(np.float32)


@pytest.fixture(scope="module")
def network(tmp_path_factory, images):
    """A function from an architecture to its file, and ONNX Runtime's logits for each image."""

    @functools.cache
    def build(architecture):
        path = networks.write(architecture, tmp_path_factory.mktemp("network") / "m.onnx", SIZE)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options)
        return path, [session.run(None, {"image": image[None]})[0][0] for image in images]

    return build


@pytest.mark.parametrize(("architecture", "isa"), CASES)
def test_a_network_is_close_to_onnx_runtime(monkeypatch, network, images, architecture, isa):
    monkeypatch.setenv("CONVLET_ISA", isa)
    path, expected = network(architecture)
    formats = target.current().formats
    arithmetic = "fp16" if F16 in formats else "int16" if SCALED_I16 in formats else "f32"
    layers = prepare(path, LoadOptions(precision="fast")).layers
    assert arithmetic in {layer.precision for layer in layers}

    actual = convlet.load(path, precision="fast").run(images)
    for logits, wanted in zip(actual, expected, strict=True):
        assert_close(logits, wanted, TOLERANCES[arithmetic])
