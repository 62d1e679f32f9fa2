"""model.toml, and the settings that follow from it and from a model's own metadata."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import convlet
from convlet import ConvletError
from convlet.backends.interface import TensorInfo
from convlet.graph import Builder, Metadata, Quant
from convlet.image import Preprocess
from convlet.loading import manifest
from convlet.loading.options import LoadOptions
from convlet.loading.prepare import prepare
from convlet.loading.recipe import Facts, resolve
from convlet.loading.source import Source
from tests import tiny

SOURCE = 'source = "a.onnx"\n'
TABLE = SOURCE + "[preprocess]\n"
OWN = Metadata(("a", "b", "c"), (127.5,), (127.5,))


def settings(shape=(1, 3, 224, 224), dtype="float32", outputs=3, own=None, labels=None, **keys):
    facts = Facts(TensorInfo("x", shape, dtype), outputs, "logits", own or Metadata())
    return resolve(source_with(labels=labels, **keys), facts)


def source_with(**options):
    return Source("birds", manifest.Manifest(Path(), LoadOptions(**options)), Path())


@pytest.mark.parametrize("windows", [False, True])
def test_the_frozen_format_1_folder(tmp_path, windows):
    folder = shutil.copytree(Path(__file__).with_name("format1"), tmp_path / "frozen")
    if windows:
        for file in folder.iterdir():
            file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    tiny.write_onnx(folder / "tiny.onnx", size="side")
    assert prepare(folder).recipe.preprocess == Preprocess(
        (16, 16), 18, "bicubic", "bgr", (10, 20.5, 30), (255, 510, 1020), False, "nchw"
    )
    odds = np.exp(8 * np.array([(60 - 10) / 255, (100 - 20.5) / 510, (200 - 30) / 1020]))
    found = convlet.load(folder).classify(tiny.picture((200, 100, 60)))
    assert [p.label for p in found] == ["first", "third", "second"]
    assert [p.score for p in found] == pytest.approx(odds[[0, 2, 1]] / odds.sum(), abs=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format = 1", "names no model"),
        ("source = a.onnx", "not valid TOML.*line 1"),
        ("format = 3\nnovelty = 1", "format 3.*Upgrade"),
        (SOURCE + 'format = "1"', 'format is "1", but must be 1'),
        ("source = 3", "source is 3"),
        (SOURCE + 'label = "x"', "Did you mean 'labels'"),
        (SOURCE + 'preset = "unit"', r"belongs under \[preprocess\]"),
        (SOURCE + 'preprocess = "unit"', "must be a table"),
        (SOURCE + 'output = "softmax"', '"logits", "probabilities", "sigmoid"'),
        (TABLE + 'labels = "x"', r"belongs above \[preprocess\]"),
        (SOURCE + "[made]\nprecision = 'fast'", r"nothing under \[made\].*above"),
        (SOURCE + "[made]\naccuracy = nan", "texts, numbers and dates"),
        (SOURCE + "crop_frame = [1920]", r"\[width, height\]"),
        (TABLE + "zzz = 1", "keys here are preset, size"),
        (TABLE + 'preset = "keras"', '"torchvision", "inception"'),
        (TABLE + "preset = []", "preset is"),
        (TABLE + "size = 224", r"\[height, width\]"),
        (TABLE + "size = [0, 3]", r"\[height, width\]"),
        (TABLE + "resize = true", "resize is true"),
        (TABLE + "mean = [1, 2]", "one for each channel"),
        (TABLE + "mean = nan", "mean is NaN"),
        (TABLE + "std = [1, 0, 1]", "positive"),
        (TABLE + 'reduced_decode = "no"', "true or false"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(tmp_path, text, message):
    (tmp_path / "model.toml").write_text(text)
    with pytest.raises(ConvletError, match=f"model.toml.*{message}"):
        manifest.read(tmp_path / "model.toml")


@pytest.mark.parametrize(
    ("preset", "resize", "channels", "mean", "std"),
    [
        ("torchvision", 256, "rgb", (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
        ("inception", 256, "rgb", (127.5,) * 3, (127.5,) * 3),
        ("caffe", 256, "bgr", (104, 117, 123), (1, 1, 1)),
        ("unit", "stretch", "rgb", (0, 0, 0), (255, 255, 255)),
        ("raw", "stretch", "rgb", (0, 0, 0), (1, 1, 1)),
    ],
)
def test_presets_win_over_metadata(preset, resize, channels, mean, std):
    found = settings(preset=preset, own=Metadata(None, (1,), (2,), 300, "bicubic")).preprocess
    assert found == Preprocess((224, 224), resize, "bilinear", channels, mean, std)


def test_metadata_without_geometry_gets_the_centre_crop():
    found = settings((1, 224, 224, 3), own=OWN, std=64).preprocess
    assert (found.resize, found.layout) == (256, "nhwc")
    assert (found.mean, found.std) == ((127.5,) * 3, (64,) * 3)


def test_uint8_takes_raw_pixels_unless_mean_and_std_are_given():
    assert settings(dtype="uint8", own=OWN).preprocess.mean is None
    assert settings(dtype="uint8", preset="torchvision").preprocess.mean is None
    assert settings(dtype="uint8", mean=1, std=2).preprocess.std == (2, 2, 2)
    assert settings(dtype="int8", own=OWN).preprocess.mean == (127.5,) * 3


@pytest.mark.parametrize("shape", [(1, 1, 28, 20), (1, 28, 20, 1), (1, 28, 20), (1, 560)])
def test_one_channel_is_grey(shape):
    found = settings(shape, preset="unit", size=[28, 20]).preprocess
    assert (found.size, found.channels, found.std) == ((28, 20), "gray", (255,))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "birds does not say which range.*preset.*birds has no class names.*labels"),
        ({"own": OWN, "outputs": 4}, "names 3 classes but has 4 outputs"),
        ({"own": OWN, "shape": (1, 4, 9, 9)}, "not a grey or colour image"),
    ],
)
def test_nothing_is_guessed(keys, message):
    resolved = settings(**keys)
    with pytest.raises(ConvletError, match=message):
        resolved.require()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"labels": "imagenet"}, "1000 or 1001 classes, but the model has 3"),
        ({"size": [99, 99]}, "fixed at 224 x 224"),
        ({"crop_frame": [64, 48]}, "there is no crop"),
        ({"channels": "gray"}, "takes 3 channel"),
        ({"shape": (1, 1, 28, 28), "preset": "torchvision"}, "takes 1 channel"),
    ],
)
def test_a_choice_that_does_not_fit_the_model_fails_at_once(keys, message):
    with pytest.raises(ConvletError, match=message):
        settings(**keys)


def test_label_counts(tmp_path):
    path = tmp_path / "labels.txt"
    path.write_text("background\ncat\n")
    assert settings(outputs=1, labels=path).labels == ("background", "cat")
    assert settings(labels="index").labels == ("0", "1", "2")
    with pytest.raises(ConvletError, match=r"2 labels but the model has 3 outputs.*background"):
        settings(labels=path)


@pytest.mark.parametrize(
    ("last", "output", "activation"),
    [
        (None, None, "softmax"),
        ("softmax", None, "none"),
        ("sigmoid", None, "none"),
        ("sigmoid", "sigmoid", "none"),
        (None, "sigmoid", "sigmoid"),
        (None, "probabilities", "none"),
    ],
)
def test_the_ending_is_seen_through_quantisation_and_reshaping(last, output, activation):
    graph = Builder()
    x = graph.input("x", (1, 1, 1, 6))
    x = {None: x, "softmax": graph.softmax(x), "sigmoid": graph.unary(x, "sigmoid")}[last]
    x = graph.reshape(graph.convert(graph.convert(x, Quant(1 / 256, 0)), None), (1, 6))
    facts = Facts.of(graph.finish({"y": x}))
    assert resolve(source_with(output=output), facts).activation == activation
