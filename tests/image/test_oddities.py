"""Files that viewers open, and that a decoder's own limits would refuse."""

import re
import struct
import tracemalloc
import zlib
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from convlet.image import Box, DamagedImage, ImageTooLarge, decode, probe
from tests.image.samples import FORMS, PLAIN, STORED, huge_jpeg, saved, scene, seen

LONG = "x" * (2 << 20)
PNG = saved(scene(), "PNG")


def chunk(kind, content):
    return (
        struct.pack(">I4s", len(content), kind) + content + zlib.crc32(kind + content).to_bytes(4)
    )


@pytest.mark.parametrize("at", [33, -12], ids=["before the pixels", "after them"])
@pytest.mark.parametrize(
    ("kind", "start"),
    [
        (b"iCCP", b"Printer\0\0"),
        (b"zTXt", b"workflow\0\0"),
        (b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0"),
    ],
    ids=["profile", "text", "xmp"],
)
def test_a_png_with_large_metadata_stays_cheap(kind, start, at):
    data = PNG[:at] + 100 * chunk(kind, start + zlib.compress(LONG.encode())) + PNG[at:]
    expected = seen(PNG)
    tracemalloc.start()
    try:
        assert np.array_equal(seen(data), expected)
        assert tracemalloc.get_traced_memory()[1] < probe(data).decode_bytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("zip", [False, True])
def test_a_pngs_xmp_orientation_is_applied(zip):
    texts = PngInfo()
    texts.add_text("workflow", LONG, zip=True)
    texts.add_itxt("XML:com.adobe.xmp", '<x tiff:Orientation="6"/>', zip=zip)
    data = saved(scene().transpose(STORED[6]), "PNG", pnginfo=texts)
    assert np.abs(seen(data) - seen(PNG)).max() <= 1


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "TIFF"])
def test_a_large_profile(kind):
    data = saved(scene(), kind, icc_profile=LONG.encode())
    assert np.array_equal(seen(data), seen(saved(scene(), kind)))


def test_a_png_without_its_closing_chunk():
    assert np.array_equal(seen(PNG[:-12]), seen(PNG))
    noise = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    several = saved(Image.fromarray(noise), "PNG")
    for cut in (several[: several.rindex(b"IDAT") - 4], FORMS["png animated"](scene())[:-12]):
        with pytest.raises(DamagedImage, match="cut off"):
            decode(cut, PLAIN)


JPEGS = {
    "baseline": {},
    "restarts": {"restart_marker_rows": 1},
    "optimised 4:4:4": {"optimize": True, "subsampling": 0},
    "progressive": {"progressive": True},
}


def grainy_jpeg(form, width=128):
    grain = np.random.default_rng(width).integers(-20, 20, (96, width, 3))
    image = Image.fromarray((np.asarray(scene(width)) + grain).astype(np.uint8))
    thumbnail = b"Exif\0\0" + saved(scene(8, 8), "JPEG")  # it has an end marker of its own
    return saved(image, "JPEG", comment=thumbnail, **JPEGS[form])


@pytest.mark.parametrize("form", JPEGS)
def test_a_jpeg_without_its_end_marker(form):
    for width in range(120, 130):
        data = grainy_jpeg(form, width)
        for unended in (data[:-2], data[:-1], data[:-2] + bytes(100)):
            assert np.array_equal(seen(unended), seen(data))


@pytest.mark.parametrize("form", JPEGS)
def test_a_jpeg_that_has_lost_more_is_refused(form):
    data = grainy_jpeg(form)
    at_markers = [found.start() for found in re.finditer(rb"\xff[\xc4\xd0-\xd7\xda]", data)]
    # The read-ahead hides a cut in the last two blocks of 8 x 8, which have under 60 bytes here.
    for length in [*range(len(data) - 60, 1000, -97), *at_markers]:
        with pytest.raises(DamagedImage, match="cut off"):
            decode(data[:length], PLAIN)


def test_the_default_limit_counts_the_pixels_that_are_decoded():
    data = huge_jpeg()
    decoded = decode(data, PLAIN)
    assert (decoded.size, decoded.reduction) == ((12_240, 16_320), 8)
    for in_full in (replace(PLAIN, reduced_decode=False), PLAIN.with_crops([Box(0, 0, 40, 40)])):
        with pytest.raises(ImageTooLarge, match="120 megapixels"):
            probe(data, in_full)
    with pytest.raises(ImageTooLarge, match="120 megapixels"):  # all its coefficients are kept
        probe(data.replace(b"\xff\xc0", b"\xff\xc2", 1), PLAIN)


@pytest.mark.parametrize("limit", [120_000_000, 150_000_000])
def test_a_given_limit_counts_the_photos_own_pixels(limit):
    with pytest.raises(ImageTooLarge, match="16320 x 12240"):
        probe(huge_jpeg(), PLAIN, limit)


def test_reported_files(data):
    for name in ("big_profile.png", "no_end_marker.jpg"):
        assert seen(data / "reported" / name).std() > 20
