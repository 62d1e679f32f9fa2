"""A checkpoint's preprocessing. `against_pytorch.py` holds it to the libraries' own pixels."""

import json

import numpy as np
import pytest
from PIL import Image

import convlet
from convlet import ConvletError
from convlet.formats import hub
from convlet.loading.options import LoadOptions
from convlet.loading.prepare import prepare
from tests import tiny
from tests.data import ZEBRA
from tests.library.checkpoints import NAMES, write

HALF = 127.5, 127.5


def with_processor(folder, kind, **settings):
    write(folder, "resnet")
    named = {"image_processor_type": f"{kind}ImageProcessor"}
    (folder / "preprocessor_config.json").write_text(json.dumps(named | settings))
    return folder


def steps(folder, size=None):
    found = prepare(folder, LoadOptions(size=size)).recipe.require_preprocess()
    return found.size, found.resize, found.interpolation, found.mean[0], found.std[0]


@pytest.mark.parametrize(
    ("kind", "settings", "expected"),
    [
        ("MobileNetV2", {}, ((224, 224), 256, "bilinear", *HALF)),
        ("ConvNext", {"size": 224, "do_normalize": False}, ((224, 224), 256, "bicubic", 0, 255)),
        ("ConvNext", {"size": 384}, ((384, 384), "stretch", "bicubic", *HALF)),
        ("ViT", {"size": {"height": 32, "width": 48}}, ((32, 48), "stretch", "bilinear", *HALF)),
        ("DeiT", {"size": 224}, ((224, 224), "stretch", "bicubic", *HALF)),
        ("Bit", {"size": 256}, ((224, 224), 256, "bicubic", 122.770938, 68.500533)),
        ("Levit", {}, ((224, 224), 256, "bicubic", 123.675, 58.395)),
        ("MobileViT", {"size": 288}, ((256, 256), 288, "bicubic", 0, 255)),
        ("EfficientNet", {}, ((346, 346), "stretch", "bicubic", 127.5, 63.75)),
    ],
)
def test_an_image_processor_is_followed(tmp_path, kind, settings, expected):
    assert steps(with_processor(tmp_path, kind, **settings)) == expected
    assert hub.read_metadata(tmp_path).channels == ("bgr" if kind == "MobileViT" else None)


@pytest.mark.parametrize("kind", ["deit", "timm"])
def test_a_photo_is_squashed_and_then_cropped_also_from_a_model_folder(tmp_path, cli, kind):
    squash = {"crop_mode": "squash", "crop_pct": 0.8, "std": [0.5] * 3} if kind == "timm" else {}
    folder = write(tmp_path / "bugs", kind, **squash)
    assert cli("add", folder, "--models", tmp_path / "models")[0] == 0
    with Image.open(ZEBRA) as zebra:
        photo = zebra.resize((300, 200))
    pixels = photo.resize((80, 80), Image.Resampling.BICUBIC).crop((8, 8, 72, 72))
    expected = np.asarray(pixels).transpose(2, 0, 1) / 127.5 - 1
    for model in (folder, tmp_path / "models/bugs"):
        assert np.abs(convlet.load(model).preprocess(photo)[0] - expected).max() <= 1.01 / 127.5


@pytest.mark.parametrize(
    ("kind", "settings", "step"),
    [
        ("ViT", {"do_resize": False}, "do_resize = False"),
        ("ViT", {"resample": 1}, "resample = 1"),
        ("ViT", {"do_pad": True}, "do_pad = True"),
        ("ViT", {"size": {"shortest_edge": 224}}, "shortest_edge with no centre crop"),
        ("ViT", {"size": {"longest_edge": 224}}, "longest_edge"),
        ("ViT", {"size": 200, "do_center_crop": True}, "smaller size"),
        ("Perceiver", {}, "'Perceiver'"),
    ],
)
def test_an_unsupported_step_is_an_error_until_overridden(tmp_path, kind, settings, step):
    with pytest.raises(ConvletError, match=f"{step}.*--resize"):
        convlet.load(with_processor(tmp_path, kind, **settings)).classify(tiny.picture())
    assert convlet.load(tmp_path, preset="inception").classify(tiny.picture())


@pytest.mark.parametrize(
    ("keys", "size", "expected"),
    [
        ({"crop_pct": 0.95}, None, ((64, 64), 67, "bicubic")),
        ({"crop_pct": 0.95}, (288, 288), ((288, 288), 303, "bicubic")),
        ({"crop_pct": 1.0, "crop_mode": "squash"}, None, ((64, 64), "stretch", "bicubic")),
        ({"crop_pct": 1.0, "crop_mode": "border"}, None, ((64, 64), "pad", "bicubic")),
        ({"interpolation": "bilinear"}, None, ((64, 64), 67, "bilinear")),
    ],
)
def test_timms_transform_is_followed(tmp_path, keys, size, expected):
    assert steps(write(tmp_path, "timm", **keys), size) == (*expected, 127.5, 63.75)


def test_the_files_alone_give_the_metadata(tmp_path):
    (write(tmp_path, "vit") / "model.safetensors").unlink()
    found = hub.read_metadata(tmp_path)
    assert (found.labels, found.size, found.resize) == (NAMES, (64, 64), "stretch")
