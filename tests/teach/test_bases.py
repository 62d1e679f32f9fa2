"""Every kind of base: the written model is the layer that was fitted, and costs no more."""

import json
import shutil
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

import convlet
from convlet.formats.onnx.writer import write
from convlet.graph import Builder, Port, reference
from convlet.heads.features import find
from convlet.image import decode, to_tensor
from convlet.loading.options import LoadOptions
from convlet.loading.prepare import prepare
from convlet.tools.photos import list_classes
from convlet.tools.quantize import quantize
from convlet.tools.teach import teach as teach_model
from convlet.tools.teach.network import with_head
from tests.data import assert_close
from tests.teach.folders import write_classes


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def pooled(b, x, kind="mean"):
    return b.reduce(x, kind, (1, 2))


ENDINGS = {
    "dense": lambda b, x: b.dense(b.reshape(pooled(b, x), (1, 8)), normal(10, 8)),
    "softmax": lambda b, x: b.softmax(b.conv(pooled(b, x), normal(10, 1, 1, 8))),
    "one sigmoid": lambda b, x: b.unary(b.dense(pooled(b, x), normal(1, 8)), "sigmoid"),
    "flattened": lambda b, x: b.dense(b.reshape(x, (1, 128)), normal(10, 128)),
    "whole kernel": lambda b, x: b.conv(x, normal(10, 4, 4, 8)),
    "pooled after": lambda b, x: pooled(b, b.conv(x, normal(10, 1, 1, 8)), "max"),
    "squeezenet": lambda b, x: b.softmax(
        pooled(b, b.clamp(b.conv(x, normal(10, 1, 1, 8), padding=(1, 1, 1, 1)), 0))
    ),
}


def small(ending):
    b = Builder()
    image = b.input("image", (1, 12, 12, 3))
    b.layer = "first"
    x = b.clamp(b.conv(image, normal(8, 3, 3, 3), stride=(3, 3)), 0)
    b.layer = "last"
    return b.finish({"y": ending(b, x)})


def check_cost(taught, base):
    """No further layer, no more arithmetic, and no float layer that the base did not have."""

    def work(model, precisions):
        return sum(layer.flops for layer in model.layers if layer.precision in precisions)

    assert len(taught.layers) <= len(base.layers) and taught.precision == base.precision
    for precisions in (("f32",), ("f32", "int8")):
        assert work(taught, precisions) <= work(base, precisions)
    assert taught.input == base.input
    assert taught.recipe.preprocess == base.recipe.preprocess


def check_answers(model, photos):
    """It knows its own photos, on our engine and on ONNX Runtime."""
    prepared, loaded = prepare(model), convlet.load(model)
    labels, preprocess = prepared.recipe.require()
    session = onnxruntime.InferenceSession(model / "model.onnx")
    for name, paths in list_classes(photos).items():
        for path in paths:
            x = to_tensor(decode(path, preprocess), preprocess, prepared.input)
            (logits,) = session.run(None, {prepared.input.name: x})
            assert loaded.classify(path)[0].label == labels[logits.argmax()] == name
            if prepared.precision == "f32":
                assert_close(loaded.run(x), logits)


@pytest.mark.parametrize("integer", [False, True])
@pytest.mark.parametrize("ending", ENDINGS)
def test_endings(ending, integer, tmp_path, photos, out):
    write(small(ENDINGS[ending]), base := tmp_path / "base.onnx")
    if integer:
        quantize(base, photos, base := tmp_path / "int8", LoadOptions(preset="unit"))
    write_classes(photos, {"green": "lime"})
    teach_model(base, photos, out, LoadOptions(preset="unit"))
    check_answers(out, photos)
    if ending != "one sigmoid":  # three classes cannot cost as little as one
        check_cost(prepare(out), prepare(base, LoadOptions(preset="unit")))


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_new_layer_reads_the_features_that_were_extracted(ending):
    trunk, x = find(small(ENDINGS[ending])), normal(1, 12, 12, 3)
    extractor = replace(trunk.graph, outputs=(Port("features", trunk.tensor, "float32"),))
    features = reference.run(extractor, x)[0].reshape(1, -1)
    weights, bias = normal(3, trunk.width), normal(3)
    (logits,) = reference.run(with_head(trunk, weights, bias, features), x)
    assert_close(logits, features @ weights.T + bias)


def residual(b, x):
    return pooled(b, b.binary("add", x, b.conv(x, normal(8, 1, 1, 8))))


def transformer(b, x):
    tokens = b.reshape(x, (1, 16, 8))
    q, k, v = (b.dense(b.layer_norm(tokens, 1e-5), normal(8, 8) / n) for n in (2, 3, 4))
    tokens = b.binary("add", tokens, b.dense(b.attention(q, k, v, 2), normal(8, 8) / 3))
    return b.reshape(b.take(b.layer_norm(tokens, 1e-5), 1, [0]), (1, 8))


@pytest.mark.parametrize("unknown", [False, True])
@pytest.mark.parametrize("ending", [residual, transformer])
def test_a_base_without_a_head(ending, unknown, tmp_path, photos, out):
    write(small(ending), base := tmp_path / "base.onnx")
    teach_model(base, photos, out, LoadOptions(preset="unit"), unknown=unknown)
    check_answers(out, photos)


@pytest.mark.parametrize(
    ("file", "preset"),
    [
        ("tflite/tf2_mobilenet_v2_1.0_224_ptq.tflite", None),
        ("tflite/mobilenet_v2_1.0_224_quant.tflite", None),
        ("tflite/mobilenet_v1_0.25_224_1_metadata_1.tflite", None),
        ("tflite/pretrainedResnet_quant.tflite", "raw"),
        ("onnx/mobilenetv2-12-int8.onnx", "torchvision"),
        ("onnx/SqueezeNet_fp16.onnx", "caffe"),
        ("onnx/mnist.onnx", "raw"),
        ("ncnn/squeezenet_v1.1.param", "caffe"),
        ("caffe/cifar10_full.prototxt", "caffe"),
    ],
)
def test_published_models(file, preset, data, tmp_path, out):
    base = data / "models" / file
    options = {
        "preset": preset,
        "weights": next(base.parent.glob(f"{base.stem}*.caffemodel"), None),
    }
    for name in ("airplane", "apple", "bear"):
        shutil.copytree(data / "photos/custom/train" / name, tmp_path / "three" / name)
    teach_model(base, tmp_path / "three", out, LoadOptions(**options))
    check_cost(prepare(out), prepare(base, LoadOptions(**options)))
    if "mnist" not in file and "pretrained" not in file:  # too weak to know these photos
        check_answers(out, tmp_path / "three")


def test_fifty_classes_from_three_photos_each(data, cli, out):
    custom = data / "photos" / "custom"
    assert cli("teach", "--base", "resnet18", "--images", custom / "train", "--out", out)[0] == 0
    report = json.loads(cli("eval", out, "--images", custom / "test", "--json")[1])
    assert report["images"] == 100 and report["top1"] >= 0.70
