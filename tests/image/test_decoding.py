"""Whatever its form, a photo gives the pixels that a viewer shows."""

import dataclasses
import gc
import io
import json
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from convlet.image import Preprocess, decode, probe
from tests.image.samples import FORMS, PLAIN, distance, saved, scene, seen, turned


def levels(source):
    return decode(source, PLAIN).pixels[..., :3].squeeze().tolist()


def png_row(width, bits, colour_type, row, transparent):
    """Pillow cannot write these depths."""
    chunks = {
        b"IHDR": struct.pack(">IIBB3x", width, 1, bits, colour_type),
        b"tRNS": struct.pack(f">{len(transparent)}H", *transparent),
        b"IDAT": zlib.compress(b"\0" + row),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)
        for kind, body in chunks.items()
    )


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_photo(form):
    data = FORMS[form](scene())
    assert distance(data, scene().convert("L" if "gray" in form else "RGB")) < 2
    header = probe(data)
    assert (header.format.lower(), header.width, header.height) == (form.split()[0], 128, 96)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "HEIC", "AVIF"])
def test_orientation_is_applied_once(kind, orientation):
    data = turned(scene(), kind, orientation)
    assert decode(data, PLAIN).size == (96, 128)
    assert distance(data, scene()) < 2


@pytest.mark.parametrize("exif", [b"Exif\0\0garbage", b"Exif\0\0II*\0\xff\xff\xff\x7f"])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_a_photo_with_broken_metadata_still_decodes(exif):
    assert distance(saved(scene(), "JPEG", exif=exif), scene()) < 2


def test_stray_bytes_and_trailers_are_passed_over():
    jpeg = saved(scene(), "JPEG")
    assert distance(jpeg.replace(b"\xff\xdb", b"\0\0\xff\xff\xdb", 1) + b"video", scene()) < 2
    for form in ("png", "gif", "webp", "heic", "jpeg mpo"):
        assert distance(FORMS[form](scene()) + b"a phone's trailer", scene()) < 2


def test_an_mpo_stripped_of_its_other_pictures_is_whole():
    mpo = FORMS["jpeg mpo"](scene())
    assert distance(mpo[: mpo.index(b"\xff\xd9") + 2], scene()) < 2


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "TIFF", "HEIC", "AVIF"])
def test_transparency_goes_over_white(kind):
    image = scene().convert("RGBA")
    image.putalpha(Image.linear_gradient("L").resize(image.size))
    expected = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    assert distance(saved(image, kind), expected.convert("RGB")) < 2


@pytest.mark.parametrize("kind", ["PNG", "GIF"])
def test_a_transparent_palette_entry_is_white(kind):
    image = Image.frombytes("P", (2, 1), b"\0\1")
    image.putpalette([200, 0, 0, 0, 0, 200])
    assert levels(saved(image, kind, transparency=1)) == [[200, 0, 0], [255, 255, 255]]


@pytest.mark.parametrize(
    ("png", "expected"),
    [
        (png_row(2, 1, 0, b"\x40", [0]), [255, 255]),
        (png_row(4, 2, 0, b"\x1b", [1]), [0, 255, 170, 255]),
        (png_row(2, 4, 0, b"\x35", [5]), [51, 255]),
        (png_row(2, 8, 0, b"\x03\x05", [5]), [3, 255]),
        (png_row(2, 16, 0, b"\x40\x40\x40\x41", [0x4041]), [64, 255]),
        (png_row(2, 8, 2, b"\1\2\3\1\2\4", [1, 2, 4]), [[1, 2, 3], [255] * 3]),
        (png_row(2, 16, 2, b"\1\1" * 3 + b"\x09\x01" * 3, [0x0901] * 3), [[1] * 3, [255] * 3]),
    ],
    ids=["1", "2", "4", "8", "16", "rgb8", "rgb16"],
)
def test_a_transparent_value_is_white_at_every_depth(png, expected):
    assert levels(png) == expected


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([0, 257, 32896, 65535], np.uint16, [0, 1, 128, 255]),
        ([0, 0.2, np.nan, 1.02], np.float32, [0, 51, 0, 255]),
        ([-1, 0.2, 1], np.float32, [0, 153, 255]),
        ([0, 1, 5], np.float32, [0, 51, 255]),
        ([0, 0], np.float32, [0, 0]),
        ([0, 200_000, 1_000_000], np.int32, [0, 51, 255]),
    ],
)
def test_deep_images_are_rescaled_and_not_clipped(values, dtype, expected):
    assert levels(saved(Image.fromarray(np.array([values], dtype)), "TIFF")) == expected


@pytest.mark.parametrize("mode", ["RGBX", "RGBA", "RGBa", "CMYK", "YCbCr", "HSV", "LA", "La", "F"])
def test_a_pil_image_of_any_mode(mode):
    clean = scene().convert("L" if mode in ("LA", "La", "F") else "RGB")
    assert distance(clean.convert(mode.upper() if "a" in mode else mode).convert(mode), clean) < 2


def test_a_pil_image_is_turned_but_left_as_it_was():
    image = Image.open(io.BytesIO(turned(scene(640, 480), "JPEG", 6)))
    assert distance(image, scene()) < 2
    assert image.size == (480, 640)
    assert distance(ImageOps.exif_transpose(image), scene()) < 2


def test_a_pil_image_that_borrows_its_memory():
    array = np.arange(12, dtype=np.uint8).reshape(3, 4)
    assert levels(Image.fromarray(array)) == array.tolist()


def test_content_decides_and_not_the_name(tmp_path):
    path = tmp_path / "photo.jpg"
    path.write_bytes(saved(scene(), "PNG"))
    assert distance(path, scene()) == distance(str(path), scene()) == 0


def test_twelve_megapixels_are_not_copied_and_outlive_their_image():
    image = Image.new("RGB", (4000, 3000), (1, 2, 3))
    image.getexif()[274] = 6
    tracemalloc.start()
    decoded = decode(image, PLAIN)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del image
    gc.collect()
    assert peak < 1 << 20
    assert decoded.pixels.shape == (4000, 3000, 4)
    assert decoded.pixels[-1, -1, :3].tolist() == [1, 2, 3]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("size", "reduction"), [((131, 107), 2), ((273, 205), 4), ((545, 409), 8)])
def test_reduced_scale_keeps_the_geometry(size, reduction, orientation):
    data = turned(scene(*size), "JPEG", orientation)
    reduced = Preprocess((32, 32), 36, layout="nhwc")
    full = dataclasses.replace(reduced, reduced_decode=False)
    assert (decode(data, reduced).reduction, decode(data, full).reduction) == (reduction, 1)
    assert decode(data, reduced).pixels.shape[0] == -(-size[1] // reduction)
    assert np.abs(seen(data, reduced) - seen(data, full)).mean() < 1


def test_a_crop_wider_than_the_resized_photo_is_still_covered():
    assert Preprocess((100, 300), 110).resized(400, 600) == (200, 300)


def test_preprocess_survives_json():
    preprocess = Preprocess((8, 9), 10, mean=(1.0, 2.0, 3.0), std=(4.0,))
    assert {Preprocess(**json.loads(json.dumps(dataclasses.asdict(preprocess))))} == {preprocess}


def test_the_awkward_files_look_as_pillow_shows_them(data):
    paths = [path for path in (data / "images").rglob("*.*") if path.suffix != ".heic"]
    assert len(paths) > 60
    full_scale = dataclasses.replace(PLAIN, reduced_decode=False)
    for path in paths:
        with Image.open(path) as image:
            if image.mode == "I;16" or path.name.startswith("tb"):  # which Pillow gets wrong
                assert seen(path).std() > 20, path
                continue
            upright = ImageOps.exif_transpose(image).convert("RGBA")
        shown = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
        assert distance(path, shown.convert("RGB"), full_scale) < 0.1, path


def test_a_phones_heic_is_upright(data):
    assert decode(data / "images" / "arrow.heic", PLAIN).size == (4032, 3024)
