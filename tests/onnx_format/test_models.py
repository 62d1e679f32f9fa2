"""Whole classifiers against ONNX Runtime."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import convlet
from convlet.loading.prepare import prepare
from convlet.system import native
from tests.data import assert_close
from tests.onnx_format.helpers import assert_matches, noise, peer

CORE = ["resnet18", "resnet50", "mobilenet_v1", "mobilenet_v2"]
OTHERS = [
    "alexnet",
    "convnext_atto",
    "densenet121",
    "efficientnet_b0",
    "googlenet",
    "mobilenet_v3_large",
    "mobilenet_v3_small",
    "regnet_y_400mf",
    "shufflenet_v2",
    "squeezenet1_1",
    "vgg11",
]
RUN = """
import json, sys, numpy, convlet, convlet.system.native
y = convlet.load(sys.argv[1], threads=2).run(numpy.load(sys.argv[2]))
print(json.dumps([convlet.system.native.isa(), y.tolist()]))
"""


def test_no_file_of_the_zoo_is_left_out(data):
    assert {path.stem for path in (data / "zoo").glob("*.skeleton")} == {*CORE, *OTHERS}


@pytest.mark.parametrize("name", CORE)
def test_on_every_instruction_set(name, zoo, tmp_path):
    x = noise(1, 3, 224, 224)
    np.save(tmp_path / "x.npy", x)
    expected = peer(zoo(name), x)[0]
    for isa in native.available_isas():
        command = [sys.executable, "-c", RUN, zoo(name), tmp_path / "x.npy"]
        used, y = json.loads(
            subprocess.check_output(command, env=os.environ | {"CONVLET_ISA": isa})
        )
        assert used == isa
        assert_close(np.array(y), expected)


@pytest.mark.parametrize("name", OTHERS)
def test_zoo(name, zoo):
    assert_matches(zoo(name), noise(1, 3, 224, 224))


@pytest.mark.parametrize(
    ("name", "tolerance"), [("mnist", 1e-4), ("mnist_cnn", 1e-4), ("SqueezeNet_fp16", 1e-2)]
)
def test_published(name, tolerance, data):
    path = data / "models" / "onnx" / f"{name}.onnx"
    model = convlet.load(path)
    assert_matches(path, noise(*model.input_shape).astype(model.input_dtype), tolerance)


def test_published_int8(data):
    path = data / "models" / "onnx" / "mobilenetv2-12-int8.onnx"
    assert prepare(path).precision == "int8"
    model = convlet.load(path, preset="torchvision", labels="index")
    [zebra] = (data / "photos" / "clear").glob("*zebra*")
    assert model.classify(zebra)[0].index == 340
