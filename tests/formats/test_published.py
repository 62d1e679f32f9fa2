"""Published TFLite, Caffe and ncnn models against their own runtimes."""

import csv
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

import convlet
from convlet import formats
from convlet.passes import optimize
from tests.data import assert_close
from tests.formats.peers import LiteRT, noise, run_ncnn, run_opencv
from tests.formats.seeded import write_caffemodel, write_ncnn_weights
from tests.formats.small import save_tflite, single_layers

FLOAT = "mobilenet_v1_0.25_224_1_metadata_1"
IMAGENET = [
    "mobilenet_v1_0.25_128_quant",
    "mobilenet_v1_0.75_192_quant",
    "mobilenet_v2_1.0_224_quant",
    "tf2_mobilenet_v2_1.0_224_ptq",
]


@pytest.fixture
def scratch(tmp_path):
    """Removed at once, as VGG's weights alone are half a gigabyte."""
    yield tmp_path
    shutil.rmtree(tmp_path)


def tflite(data, name):
    return data / "models" / "tflite" / f"{name}.tflite"


@pytest.mark.parametrize("name", [FLOAT, "model_fp16"])
def test_float_tflite(data, name):
    peer = LiteRT(tflite(data, name))
    x = peer.noise()
    assert_close(convlet.load(tflite(data, name)).run(x), peer.run(x))


def crop(photo, side):
    """The middle 87.5% of the short side."""
    margin = side // 14
    square = ImageOps.fit(photo.convert("RGB"), (side + 2 * margin,) * 2, Image.Resampling.BILINEAR)
    return np.array(ImageOps.crop(square, margin))[None]


@pytest.mark.parametrize("name", [*IMAGENET, "vww_96_int8", "pretrainedResnet_quant"])
def test_each_quantised_layer_is_within_one_step(data, name, tmp_path):
    peer = LiteRT(tflite(data, name))
    with Image.open(data / "images" / "tower.jpg") as photo:
        x = crop(photo, peer.input["shape"][1])
    peer.run(x if peer.input["dtype"] == np.uint8 else (x ^ 128).view(np.int8))
    for i, (model, used) in enumerate(single_layers(tflite(data, name))):
        x, *others, expected = map(peer.interpreter.get_tensor, used)
        for buffer, array in zip(model.buffers[2:], others, strict=False):
            buffer.data = array.ravel().view(np.uint8)
        actual = convlet.load(save_tflite(model, tmp_path / f"{i}.tflite")).run(x)
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        assert np.abs(actual.astype(int) - expected).max() <= 1, f"layer {i}"


@pytest.mark.parametrize("name", IMAGENET)
def test_quantised_accuracy_is_within_one_point(data, name):
    peer, model = (
        LiteRT(tflite(data, name), reference=False),
        convlet.load(tflite(data, name), threads=1),
    )
    folder = data / "photos" / "imagenet"
    right = []
    for row in csv.DictReader((folder / "labels.csv").read_text().splitlines()):
        with Image.open(folder / row["file"]) as photo:
            x = crop(photo, peer.input["shape"][1])
        right.append([r.run(x).argmax() == int(row["class_index"]) + 1 for r in (model, peer)])
    ours, theirs = 100 * np.mean(right, axis=0)
    print(f"{name}: top-1 {ours:.1f}%, LiteRT {theirs:.1f}%")
    assert theirs > 30
    assert abs(ours - theirs) <= 1


def test_metadata_and_layer_names(data):
    graph = formats.read(tflite(data, IMAGENET[2]))
    assert (graph.metadata.mean, graph.metadata.std) == ((127.5,), (127.5,))
    assert len(graph.metadata.labels) == 1001
    assert graph.metadata.labels[:2] == ("background", "tench, Tinca tinca")
    assert graph.nodes[0].name == "Conv/Relu6"
    assert graph.named["Conv/Relu6"].shape == (1, 112, 112, 32)


def test_a_file_without_its_label_archive_has_no_labels(data, tmp_path):
    path = tmp_path / "cut.tflite"
    path.write_bytes(tflite(data, FLOAT).read_bytes()[:-100])
    metadata = formats.read(path).metadata
    assert (metadata.labels, metadata.mean) == (None, (127.5,))


@pytest.mark.parametrize(
    ("graph", "weights", "x"),
    [
        ("lenet", "lenet_iter_10000", noise(1, 1, 28, 28) / 4),
        ("cifar10_full", "cifar10_full_iter_70000", noise(1, 3, 32, 32) * 40),
    ],
    ids=["lenet", "cifar10"],
)
def test_trained_caffe(data, graph, weights, x):
    folder = data / "models" / "caffe"
    files = folder / f"{graph}.prototxt", folder / f"{weights}.caffemodel"
    assert_close(convlet.load(files[0], weights=files[1]).run(x), run_opencv(*files, x))


def without_softmax(text, start):
    """Seeded weights give flat or saturated probabilities, and either would hide an error."""
    cut = text.rindex(start)
    assert "softmax" in text[cut:].lower()
    return text[:cut]


@pytest.mark.parametrize(
    ("name", "side"),
    [
        ("alexnet_deploy", 227),
        ("caffenet_deploy", 227),
        ("googlenet_deploy", 224),
        ("mobilenet_deploy", 224),
        ("mobilenet_v2_deploy", 224),
        ("resnet-50", 224),
        ("squeezenet_v1.1", 227),
        ("vgg-16", 224),
    ],
)
def test_seeded_caffe(data, name, side, scratch):
    text = (data / "models" / "caffe" / "graphs" / f"{name}.prototxt").read_text()
    prototxt, x = scratch / "net.prototxt", noise(1, 3, side, side)
    prototxt.write_text(without_softmax(text, "\nlayer"))
    weights = write_caffemodel(prototxt, scratch / "net.caffemodel", legacy="layers {" in text)
    expected = run_opencv(prototxt, weights, x)
    assert_close(convlet.load(prototxt).run(x), expected)


@pytest.mark.parametrize(
    "param",
    ["squeezenet_v1.1.param", "graphs/squeezenet_v1.1.param", "graphs/squeezenet_v1.1.param.bin"],
)
def test_trained_ncnn(data, param):
    folder, x = data / "models" / "ncnn", noise(1, 3, 227, 227) * 50
    weights = folder / "squeezenet_v1.1.bin"
    expected = run_ncnn(folder / param.removesuffix(".bin"), weights, x, "prob")
    assert_close(convlet.load(folder / param, weights=weights).run(x), *expected)


@pytest.mark.parametrize(
    "name",
    [
        *("alexnet", "efficientnet_b0", "googlenet", "mobilenet", "mobilenet_v2", "mobilenet_v3"),
        *("resnet18", "shufflenet_v2"),
    ],
)
def test_seeded_ncnn(data, name, scratch):
    param = data / "models" / "ncnn" / "graphs" / f"{name}.param"
    weights = write_ncnn_weights(param, scratch / "net.bin")
    x = noise(1, 3, *[227 if name == "alexnet" else 224] * 2)
    logits = param.read_text().splitlines()[-1].split()[4]
    expected = run_ncnn(param, weights, x, logits, "output")
    model = convlet.load(param, weights=weights)
    assert_close(model.extract(x, logits), expected[0])
    assert_close(model.run(x), expected[1])


def test_yolo11_with_its_attention(data, scratch):
    param, x = data / "exports" / "yolo11n_cls.ncnn.param", noise(1, 3, 224, 224)
    weights = write_ncnn_weights(param, scratch / "net.bin", size=(224, 224))
    model = convlet.load(param, weights=weights, size=(224, 224))
    attended, scores = run_ncnn(param, weights, x, "121", "out0")
    assert_close(model.extract(x, "121"), attended)
    assert_close(model.run(x), scores)
    kinds = [node.kind for node in optimize(formats.read(param, weights, (224, 224))).nodes]
    assert (kinds.count("attention"), kinds.count("transpose")) == (1, 1)


def test_keras_attention(data):
    path = data / "exports" / "keras_attention.tflite"
    peer = LiteRT(path)
    assert_close(convlet.load(path).run(peer.noise()), peer.run(peer.noise()))
    kinds = [node.kind for node in optimize(formats.read(path)).nodes]
    assert {"attention", "layer_norm"} <= set(kinds)
