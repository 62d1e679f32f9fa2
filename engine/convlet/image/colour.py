"""Converts any of Pillow's modes to 8-bit grey or RGB, as a viewer would show it.

`convert("RGB")` will not do: it clips deep images and drops transparency. Colour profiles are
ignored, because torchvision and timm ignore them in training.
"""

import re
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageChops

from convlet.graph.tensor import Array

_STRIP_PIXELS = 1 << 16


def stored_bits(image: Image.Image) -> int | None:
    """Returns the file's bits per sample, if Pillow rescales them. Call this before `load`."""
    tiles = getattr(image, "tile", None)
    if not tiles or image.format not in ("PNG", "TIFF"):
        return None
    raw_mode = tiles[0].args if isinstance(tiles[0].args, str) else tiles[0].args[0]
    match = re.search(r";(\d+)", raw_mode)
    return int(match[1]) if match else None


def flatten(image: Image.Image, bits: int | None) -> Image.Image:
    """An "L" or "RGB" image, with anything transparent laid over white."""
    key = image.info.get("transparency")
    if image.mode.startswith(("I", "F")):
        return _rescaled(image, bits, key)
    if image.mode in ("1", "L"):
        gray = image if image.mode == "L" else image.convert("L")
        if not isinstance(key, int):
            return gray
        if bits in (2, 4) and key < 1 << bits:  # Pillow scales the pixels and not their key
            key *= 255 // ((1 << bits) - 1)
        return gray.point([255 if level == key else level for level in range(256)])
    if image.mode == "RGB" and isinstance(key, tuple):
        image = image.copy()  # the key must not change in a caller's image
        image.info["transparency"] = tuple(value >> 8 for value in key) if bits == 16 else key
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    if image.mode == "La":
        image = image.convert("LA")
    if image.mode != "RGBA":
        image = image.convert("RGBA")
    white = Image.new("RGB", image.size, "white")
    white.paste(image, mask=image)
    return white


def _rescaled(image: Image.Image, bits: int | None, key: object) -> Image.Image:
    if image.mode.startswith("I;16"):
        black, white = 0.0, 4095.0 if bits == 12 else 65535.0
    else:
        black, white = _open_range(image)
    gray = Image.new("L", image.size)
    for top, values in _strips(image):
        levels = np.rint((values - black) * (255 / (white - black))).clip(0, 255)
        if isinstance(key, int):
            levels[values == key] = 255
        gray.paste(Image.fromarray(levels.astype(np.uint8)), (0, top))
    white_is_zero = getattr(image, "tag_v2", {}).get(262) == 0  # Pillow inverts only up to 8 bits
    return ImageChops.invert(gray) if white_is_zero else gray


def _open_range(image: Image.Image) -> tuple[float, float]:
    """Black and white for floats and 32-bit integers, whose files do not say."""
    ranges = [(values.min(), values.max()) for _, values in _strips(image)]
    low, high = float(np.min(ranges)), float(np.max(ranges))
    if low < -abs(high) / 8:  # signed data, not a filter's overshoot
        return low, max(high, 0.0)
    usual = (white for white in (1.0, 255.0, 65535.0) if white / 16 <= high <= white * 1.125)
    return 0.0, next(usual, high or 1.0)


def _strips(image: Image.Image) -> Iterator[tuple[int, Array]]:
    """A few rows at a time, since whole copies in floats would take several times the image."""
    rows = max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        yield top, np.nan_to_num(np.asarray(strip, np.float64), posinf=0, neginf=0)
