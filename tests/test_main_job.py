"""A real photo through a full-size network, in a clone that has no test data."""

import functools

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import convlet
from tests import networks
from tests.data import ZEBRA, assert_close
from tests.image.reference import torchvision
from tests.service.harness import Server

MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


@pytest.fixture(scope="module")
def zebra():
    with Image.open(ZEBRA) as photo:
        pixels = (torchvision(photo, (224, 224), 256) - MEAN) / STD
    return pixels.transpose(0, 3, 1, 2).astype(np.float32)


@pytest.fixture(scope="module")
def network(tmp_path_factory, zebra):
    """Gives an architecture's file, two inputs, and ONNX Runtime's logits for each."""

    @functools.cache
    def make(architecture):
        path = networks.write(architecture, tmp_path_factory.mktemp(architecture) / "model.onnx")
        session, images = onnxruntime.InferenceSession(path), (zebra, zebra[..., ::-1, :].copy())
        return path, images, [session.run(None, {"image": x})[0] for x in images]

    return make


@pytest.mark.parametrize("architecture", ["resnet18", "mobilenet_v2", "mobilenet_v3_small"])
def test_full_size_network_answers_as_onnx_runtime_does(network, architecture):
    path, images, (upright, flipped) = network(architecture)
    assert np.abs(upright - flipped).max() > 3e-3 * np.abs(upright).max(), "it ignores its input"

    model = convlet.load(path)
    for x, expected in zip(images, (upright, flipped), strict=True):
        assert_close(model.run(x), expected)


def test_server_answers_a_photo_as_pillow_and_onnx_runtime_do(network):
    path, _, ([logits], _) = network("resnet18")
    scores = np.exp(logits - logits.max()) / np.exp(logits - logits.max()).sum()
    path.with_name("model.toml").write_text(
        'format = 1\nsource = "model.onnx"\nlabels = "index"\n'
        '[preprocess]\npreset = "torchvision"\n'
    )
    with Server("--model", path.parent, workers=1) as server, ZEBRA.open("rb") as photo:
        answer = server.client.post("/classify", files={"image": photo}).json()
    predictions = answer["predictions"]
    assert predictions[0]["index"] == scores.argmax()
    expected = [scores[prediction["index"]] for prediction in predictions]
    assert [prediction["score"] for prediction in predictions] == pytest.approx(expected, rel=0.05)
