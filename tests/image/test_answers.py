"""A trained model gives the same answer for every form of a photo."""

import csv
import dataclasses

import numpy as np
import pytest
from PIL import Image

import convlet
from convlet.image import Preprocess
from tests.image.reference import torchvision
from tests.image.samples import FORMS, seen, turned

TIMM = Preprocess((224, 224), 235, "bicubic", layout="nhwc")


@pytest.fixture(scope="module")
def model(data):
    path = data / "models" / "tflite" / "mobilenet_v1_0.25_224_1_metadata_1.tflite"
    return convlet.load(path, threads=1)


@pytest.fixture(scope="module")
def zebra(data):
    return Image.open(data / "photos" / "clear" / "zebra.jpg").resize((384, 256))


def check_answer(model, data, clean):
    [answer], [expected] = model.classify(data, top_k=1), model.classify(clean, top_k=1)
    assert answer.label == expected.label == "zebra"
    assert answer.score == pytest.approx(expected.score, abs=0.05)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gets_the_clean_answer(model, zebra, form):
    check_answer(model, FORMS[form](zebra), zebra.convert("L" if "gray" in form else "RGB"))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_gets_the_clean_answer(model, zebra, orientation):
    check_answer(model, turned(zebra, "JPEG", orientation), zebra)


def test_every_awkward_file_is_classified(model, data):
    for path in (data / "images").rglob("*.*"):
        assert len(model.classify(path)) == 5, path


def test_real_photos_get_timms_pixels(data):
    with (data / "photos" / "timm_resnet18.tsv").open() as file:
        paths = [data / "photos" / row["file"] for row in csv.DictReader(file, delimiter="\t")]
    full_scale = dataclasses.replace(TIMM, reduced_decode=False)
    for path in paths[:6] + paths[6::10]:
        expected = torchvision(Image.open(path).convert("RGB"), TIMM.size, 235, "bicubic")[0]
        assert np.abs(seen(path, full_scale) - expected).max() <= 1, path
        assert np.abs(seen(path, TIMM) - expected).mean() < 1, path
