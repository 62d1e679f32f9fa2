"""Frames from a fixed camera, whose subject is at one edge."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image

import convlet
from convlet.image import Preprocess
from convlet.tools.teach.findings import LITTLE_SEEN
from convlet.tools.teach.framing import as_seen, share_seen


def frame(colour, number=0, size=(160, 90)):
    image, file = Image.new("RGB", size, (100 + number,) * 3), io.BytesIO()
    image.paste(colour, (0, 30, 30, 60))
    image.save(file, "PNG")
    return file.getvalue()


@pytest.fixture
def photos(tmp_path):
    for name, colour in (("warm", "red"), ("cold", "blue")):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for number in range(6):
            (tmp_path / "photos" / name / f"{number}.png").write_bytes(frame(colour, number))
    return tmp_path / "photos"


@pytest.fixture
def warnings(cli, cache, colours, photos, out):
    def run(*arguments):
        status, _, errors = cli(
            "teach", "--base", colours, "--images", photos, "--out", out, *arguments
        )
        assert status == 0, errors
        return errors

    return run


@pytest.mark.parametrize(("resize", "dropped"), [("18", 50), ("fill", 43)])
def test_a_centre_crop_that_misses_the_subject_is_warned_of(warnings, out, resize, dropped):
    for text in (warnings("--resize", resize), (out / "report.html").read_text()):
        assert f"drops {dropped}% of most photos" in text and "near chance" in text


@pytest.mark.parametrize("framing", [("--crop", "0,30,30,30"), ("--resize", "pad")])
def test_the_framing_stays_in_the_folder(warnings, cli, photos, out, framing):
    assert not warnings("--resize", "18", *framing)
    cli("quantize", out, "--images", photos, "--out", out.with_name("int8"))
    for model in map(convlet.load, (out, out.with_name("int8"))):
        assert [model.classify(frame(c, 3))[0].label for c in ("red", "blue")] == ["warm", "cold"]


def test_photos_that_the_crop_misses_are_skipped_and_named(teach, cli, photos, out):
    (photos / "warm" / "small.png").write_bytes(frame("red", size=(20, 20)))
    assert "small.png: The crop 0,30,30,30 lies outside" in teach("--crop", "0,30,30,30")
    assert "small.png: The crop" in cli("eval", out, "--images", photos)[1]
    shutil.rmtree(out)
    assert "lies outside the image, which is 160 x 90" in teach("--crop", "200,0,9,9", fails=True)


def test_the_picture_is_the_input(photos):
    photo, normalised = photos / "warm" / "0.png", {"mean": (10, 20, 30), "std": (2, 3, 4)}
    padded = Preprocess((32, 32), "pad", channels="bgr", **normalised)
    seen = np.asarray(as_seen(photo, padded)).tolist()
    assert [seen[0][0], seen[16][2], seen[16][20]] == [[30, 20, 10], [255, 0, 0], [100] * 3]
    assert as_seen(photo, Preprocess((8, 8), "fill", channels="gray")).getcolors() == [
        (64, (100, 100, 100))
    ]
    assert share_seen([photo], padded) == 1
    assert share_seen([photo], Preprocess((90, 90), "fill")) == 90 / 160
    photo.write_bytes(frame("red", size=(150, 100)))
    assert share_seen([photo], Preprocess((224, 224), 256)) > LITTLE_SEEN
