"""Which inputs are blank. The nights and the covered lenses are simulated."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter

from convlet.backends.interface import TensorInfo
from convlet.graph.tensor import Quant
from convlet.image import Box, Preprocess, decode, to_tensor
from convlet.image.detail import is_blank
from tests.image.samples import saved, scene

MEAN, STD = (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)
INPUTS = {
    "float": ({"mean": MEAN, "std": STD}, "float32", None),
    "half, nhwc": ({"std": (255,), "layout": "nhwc"}, "float16", None),
    "raw bytes": ({"layout": "nhwc"}, "uint8", Quant(1 / 128, 128)),
    "raw bgr": ({"channels": "bgr"}, "float32", None),
    "int8": ({"mean": MEAN, "std": STD}, "int8", Quant(0.0187, -14, "int8")),
    "gray": ({"std": (255,), "channels": "gray"}, "float32", None),
}
ZEBRA = Image.open(io.BytesIO((Path(__file__).parents[2] / "zebra.jpg").read_bytes()))
NOISE = np.random.default_rng(0).standard_normal((720, 1280, 3), np.float32)


def blank(photo, kind="float", size=(224, 224), resize="fill", crop=None):
    keys, dtype, quant = INPUTS[kind]
    preprocess = Preprocess(size, resize, **keys).with_crops([crop] if crop else [])
    channels = 1 if kind == "gray" else 3
    shape = (1, channels, *size) if preprocess.layout == "nchw" else (1, *size, channels)
    info = TensorInfo("x", shape, dtype, quant)
    return is_blank(to_tensor(decode(photo, preprocess), preprocess, info), preprocess, info)


def noisy(levels, deviation):
    height, width = levels.shape[:2]
    return (levels + deviation * NOISE[:height, :width]).clip(0, 255).astype(np.uint8)


def nights(image):
    yield noisy(np.asarray(image, np.float32) / 4, 4)
    yield noisy(np.asarray(image.convert("L").filter(ImageFilter.BoxBlur(3)))[..., None], 6)


def covered(height, width):
    for colour, deviation in [(0, 0), ((0, 255, 0), 0), (6, 8), (250, 3), ((150, 120, 60), 8)]:
        yield noisy(np.full((height, width, 3), colour, np.float32), deviation)
    y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    yield noisy(np.exp(-x * x - y * y)[..., None] * (200, 50, 30), 4)  # light through a finger


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("resize", ["fill", "pad"])
@pytest.mark.parametrize("size", [(224, 224), (96, 161)])
def test_every_kind_of_input(kind, resize, size):
    for height, width in [(180, 321), (320, 240)]:
        assert all(blank(frame, kind, size, resize) for frame in covered(height, width))
        day = ZEBRA.resize((width, height))
        assert not any(blank(photo, kind, size, resize) for photo in (day, *nights(day)))


@pytest.mark.parametrize("size", [(1, 1), (2, 9), (8, 8), (28, 28)])
@pytest.mark.parametrize("resize", ["fill", "pad"])
def test_small_inputs(size, resize):
    assert blank(Image.new("RGB", (size[1] * 9, size[0] * 9), "tan"), size=size, resize=resize)
    assert size == (1, 1) or not blank(scene(), size=size, resize=resize)


@pytest.mark.parametrize("resize", ["fill", "pad"])
def test_a_small_object_and_a_fine_texture_are_detail(resize):
    for side in (8, 100):
        spot = np.pad(np.full((side, side), 200, np.uint8), (224 - side) // 2)
        assert not blank(spot, "gray", resize=resize)
    assert not blank(noisy(np.full((224, 224, 3), 128), 40), resize=resize)


@pytest.mark.parametrize(("black", "white"), [(0, 1023), (29_000, 30_200)], ids=["10-bit", "heat"])
def test_a_narrow_range_in_a_16_bit_png(black, white):
    levels = black + np.asarray(scene().convert("L")) * ((white - black) / 255)
    assert blank(saved(Image.fromarray(levels.astype(np.uint16)), "PNG"))


def test_real_photos(data):
    photos = sorted((data / "photos" / "imagenet").glob("*.jpg"))
    assert len(photos) == 750 and not [photo.name for photo in photos if blank(photo)]
    for name in ("ten_bits_in_16.png", "thermal_centikelvin.png"):
        assert blank(data / "reported" / name)


def test_a_real_camera_at_night(data):
    with (data / "parking" / "spaces.csv").open() as file:
        rows = list(csv.DictReader(file))
    crops = [None, *{Box.of(row["crop"]) for row in rows}]
    for name in sorted({row["file"] for row in rows})[::8]:
        with Image.open(data / "parking" / name) as day:
            assert not any(blank(night, crop=crop) for night in nights(day) for crop in crops), name
    assert all(blank(frame, crop=crop) for frame in covered(720, 1280) for crop in crops)
