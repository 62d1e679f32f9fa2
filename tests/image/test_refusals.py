"""Truncated, unsupported and oversized photos are refused, with an error that names the cause."""

import random
import struct
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

from convlet import ConvletError
from convlet.image import DamagedImage, ImageTooLarge, UnsupportedImage, decode, probe
from tests.image.samples import FORMS, PLAIN, saved, scene, seen


@pytest.mark.parametrize("form", FORMS)
def test_a_cut_off_file_is_refused(form):
    data = FORMS[form](scene())
    for length in (30, len(data) // 10, len(data) // 2, len(data) * 9 // 10):
        with pytest.raises(DamagedImage, match="cut off"):
            decode(data[:length], PLAIN)


def test_half_of_each_real_file_is_refused(data):
    for path in (data / "images").rglob("*.*"):
        whole = path.read_bytes()
        with pytest.raises(DamagedImage):
            decode(whole[: len(whole) // 2], PLAIN)


def test_a_heic_whose_data_runs_to_the_end_of_the_file():
    data = FORMS["heic"](scene())
    at = data.index(b"mdat") - 4
    data = data[:at] + bytes(4) + data[at + 4 :]
    assert decode(data, PLAIN).size == (96, 128)
    with pytest.raises(DamagedImage, match="cut off"):
        decode(data[:-20], PLAIN)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.filterwarnings("ignore")
def test_a_mutated_file_is_refused_or_decoded(form):
    data, rng = FORMS[form](scene(32, 24)), random.Random(form)
    for _ in range(40):
        mutated = bytearray(data)
        for _ in range(3):
            mutated[rng.randrange(min(len(data), 400))] = rng.choice([0, 255, rng.randrange(256)])
        with suppress(ConvletError):
            probe(bytes(mutated), max_pixels=100_000)
            assert seen(mutated).shape == (32, 32, 3)


@pytest.mark.parametrize(
    ("data", "error", "cause"),
    [
        (b"", DamagedImage, "empty"),
        (b"BMW dealers, a list\n", UnsupportedImage, "is text"),
        (b"<!DOCTYPE html><p>Not found", UnsupportedImage, "HTML"),
        (b'<?xml version="1.0"?>\n<svg/>', UnsupportedImage, "SVG"),
        (b"photos/Dog.JPG", UnsupportedImage, "a file's name"),  # curl -F image=..., with no @
        (b"%PDF-1.7", UnsupportedImage, "PDF"),
        (b"/9j/4AAQSkZJRg", UnsupportedImage, "base64"),
        (b"\0\0\0\x14ftypisom\0\0\0\0mp41", UnsupportedImage, "video"),
        (bytes(100), UnsupportedImage, "Use one of JPEG, PNG"),
        (b"\xff\xd8" + b"\xff\xe5\0\2" * 20_000, DamagedImage, "header does not end"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_refusal_names_the_cause(data, error, cause):
    for read in (probe, decode):
        with pytest.raises(error, match=cause):
            read(data, PLAIN)


@pytest.mark.parametrize("kind", ["EPS", "PPM", "TGA", "ICO", "PCX", "JPEG2000", "DDS"])
def test_pillows_other_decoders_are_out_of_reach(kind):
    with pytest.raises(UnsupportedImage):
        decode(saved(scene(), kind), PLAIN)


def test_errors_about_a_file_name_it(tmp_path):
    (tmp_path / "notes.jpg").write_text("hello")
    with pytest.raises(UnsupportedImage, match=r"notes\.jpg: This is text"):
        decode(tmp_path / "notes.jpg", PLAIN)
    with pytest.raises(ConvletError, match=r"Cannot read .*gone\.jpg: No such file"):
        decode(tmp_path / "gone.jpg", PLAIN)
    with pytest.raises(ConvletError, match=r"must be uint8.*is float64"):
        decode(np.zeros((4, 4, 3)), PLAIN)


@pytest.mark.parametrize("form", FORMS)
def test_the_pixel_limit_is_judged_from_the_header(form):
    data = FORMS[form](scene())
    assert probe(data, max_pixels=128 * 96).width == 128
    with pytest.raises(ImageTooLarge, match="128 x 96"):
        probe(data, max_pixels=128 * 96 - 1)


def test_a_gif_whose_frame_outgrows_its_screen():
    data = b"GIF89a\1\0\1\0\0\0\0," + struct.pack("<4H", 0, 0, 60_000, 60_000) + b"\0\2\0;"
    with pytest.raises(ImageTooLarge, match="60000 x 60000"):
        probe(data)


def test_thin_images():
    assert (seen(saved(Image.new("L", (100_000, 1), 77), "PNG")) == 77).all()
    with pytest.raises(ImageTooLarge, match="a side"):
        probe(saved(Image.new("1", (1_000_000, 1)), "PNG"))
    with pytest.raises(DamagedImage, match="nothing in it"):
        decode(Image.new("RGB", (0, 5)), PLAIN)


def test_libraries_load_only_on_need(tmp_path):
    for form in ("jpeg", "heic", "avif", "webp"):
        (tmp_path / form).write_bytes(FORMS[form](scene()))
    script = """
import pathlib, sys
import convlet.image as image
for path in pathlib.Path().iterdir():
    image.probe(path.read_bytes())
print(sorted({"PIL", "pillow_heif", "cffi"} & set(sys.modules)))
image.decode("jpeg", image.Preprocess((8, 8)))
print(sorted({"PIL", "pillow_heif", "PIL._avif", "PIL._webp"} & set(sys.modules)))
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.splitlines() == ["[]", "['PIL']"]


@pytest.mark.parametrize("colour", [(90, 140, 200), (90, 90, 90), (32, 40, 33), (255, 255, 255)])
def test_raw_pixels_are_not_called_text(colour):
    with pytest.raises(UnsupportedImage, match="This is not a supported image"):
        probe(Image.new("RGB", (224, 224), colour).tobytes())


def test_heic_without_its_package(monkeypatch):
    data = FORMS["heic"](scene())
    monkeypatch.setitem(sys.modules, "pillow_heif.as_plugin", None)
    with pytest.raises(UnsupportedImage, match="pillow-heif package, is not installed"):
        decode(data, PLAIN)


def test_only_the_listed_formats_are_accepted():
    assert probe(FORMS["png"](scene()), formats=["JPEG", "PNG"]).format == "PNG"
    for data in (FORMS["heic"](scene()), b"hello"):
        with pytest.raises(UnsupportedImage, match=r"Use one of JPEG, PNG\.$"):
            probe(data, formats=["JPEG", "PNG"])
