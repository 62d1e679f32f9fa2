"""Decodes a photo into upright 8-bit pixels."""

import io
import math
import os
import zlib
from dataclasses import dataclass
from functools import reduce
from importlib import import_module
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile

from convlet.errors import ConvletError
from convlet.graph.tensor import Array
from convlet.image import colour, pixels, png_metadata
from convlet.image.errors import ImageTooLarge, UnsupportedImage
from convlet.image.header import Header, check_size, cut_off, damaged, probe
from convlet.image.preprocess import Preprocess
from convlet.image.regions import BOX_RULE, BadRegion, Box, visible
from convlet.image.truncation import check_whole, jpeg_endings

# The only decoders that a photo can reach, each imported on first need. `Image.open` would offer
# the bytes to whatever else is registered in the process.
_DECODERS = {
    "JPEG": ("PIL.JpegImagePlugin", "JpegImageFile"),
    "PNG": ("PIL.PngImagePlugin", "PngImageFile"),
    "WebP": ("PIL.WebPImagePlugin", "WebPImageFile"),
    "GIF": ("PIL.GifImagePlugin", "GifImageFile"),
    "BMP": ("PIL.BmpImagePlugin", "BmpImageFile"),
    "TIFF": ("PIL.TiffImagePlugin", "TiffImageFile"),
    "HEIC": ("pillow_heif.as_plugin", "HeifImageFile"),
    "AVIF": ("PIL.AvifImagePlugin", "AvifImageFile"),
}


@dataclass(frozen=True)
class Decoded:
    """An upright photo, perhaps at a reduced scale."""

    pixels: Array  # bytes, rows x columns x (1, 3 or 4); rotation changes only the strides
    size: tuple[int, int]  # height and width at full scale
    reduction: int = 1
    # Where the photo begins within `pixels`. At a reduced scale the last stored row and column
    # may be only partly photo, and a rotation can bring them to the top or the left.
    origin: tuple[float, float] = (0.0, 0.0)
    spare_bytes: int = 0  # that may be read after the end of `pixels`

    def region(self, box: Box) -> "Decoded":
        """The part under a box, in the same memory."""
        if box.width <= 0 or box.height <= 0:
            raise BadRegion(f"This crop is not a box. It must be {BOX_RULE}.")
        if not (part := visible(box, *self.size)):
            height, width = self.size
            raise BadRegion(f"The crop {box} lies outside the image, which is {width} x {height}.")
        top, left = (
            self.origin[0] + part.y / self.reduction,
            self.origin[1] + part.x / self.reduction,
        )
        rows = slice(int(top), math.ceil(top + part.height / self.reduction))
        columns = slice(int(left), math.ceil(left + part.width / self.reduction))
        size = part.height, part.width
        return Decoded(self.pixels[rows, columns], size, self.reduction, (top % 1, left % 1))


def decode(
    source: bytes | Path | str | Image.Image | Array,
    preprocess: Preprocess,
    max_pixels: int | None = None,
) -> Decoded:
    """Decodes once, at a scale that is fine enough for each of `preprocess.crops`."""
    if isinstance(source, np.ndarray):
        return _from_array(source, max_pixels)
    if isinstance(source, bytes | bytearray | memoryview):
        return _decode_bytes(bytes(source), preprocess, max_pixels)
    if isinstance(source, Image.Image):
        check_size(source.width, source.height, max_pixels)
        try:
            return _load(source)
        except Exception as error:
            raise _decoding_error(source.format or "PIL", error) from error
    if not isinstance(source, str | os.PathLike):
        kind = type(source).__name__
        raise ConvletError(f"A photo must be a path, bytes, a PIL image or an array, not {kind}.")
    try:
        with open(source, "rb") as file:
            return _decode_bytes(file.read(), preprocess, max_pixels)
    except ConvletError as error:
        raise type(error)(f"{source}: {error}") from error
    except (OSError, ValueError) as error:
        raise ConvletError(f"Cannot read {source}: {getattr(error, 'strerror', error)}.") from None


def _from_array(array: Array, max_pixels: int | None) -> Decoded:
    """Wraps an array without copying it. A fourth channel is a camera's padding, and is ignored."""
    channels = array.shape[2:] or (1,)
    if array.dtype != np.uint8 or array.ndim < 2 or channels not in ((1,), (3,), (4,)):
        raise ConvletError(
            "A photo as an array must be uint8, and rows x columns x 3 in RGB order or rows x "
            f"columns of grey. This one is {array.dtype}, of shape {array.shape}."
        )
    height, width = array.shape[:2]
    check_size(width, height, max_pixels)
    return Decoded(np.atleast_3d(np.asarray(array)), (height, width))


def _decode_bytes(data: bytes, preprocess: Preprocess, max_pixels: int | None) -> Decoded:
    return decode_probed(data, probe(data, preprocess, max_pixels), preprocess)


def decode_probed(data: bytes, header: Header, preprocess: Preprocess) -> Decoded:
    """Like `decode`, for a caller that already has the result of `probe` for these bytes."""
    check_whole(header.format, data)
    if header.format == "PNG":
        data = png_metadata.without_unused(data)
    ending, *others = jpeg_endings(data) if header.format == "JPEG" else [b""]
    checksums = {_checksum(_decode_file(data + other, header, preprocess)) for other in others}
    decoded = _decode_file(data + ending, header, preprocess)
    if checksums and checksums != {_checksum(decoded)}:
        raise cut_off(header.format)
    return decoded


def _checksum(decoded: Decoded) -> int:
    return reduce(lambda crc, row: zlib.crc32(row[:, :3].tobytes(), crc), decoded.pixels, 0)


def _decode_file(data: bytes, header: Header, preprocess: Preprocess) -> Decoded:
    decoder = _decoder(header.format)
    try:
        image = decoder(io.BytesIO(data))
        width, height = image.size
        if width * height > header.width * header.height:  # the limits were judged on the header
            raise ValueError("it states two different sizes")
        if header.format != "JPEG":
            return _load(image)
        image.decodermaxblock = len(data)  # one call to the decoder, and no copy
        upright = (width, height) if _orientation(image) >= 5 else (height, width)
        if (reduction := preprocess.upright_reduction(*upright)) == 1:
            return _load(image)
        image.draft(None, (width // reduction, height // reduction))
        return _load(image, (height, width), reduction)
    except Exception as error:  # decoders raise all kinds for a corrupt file
        raise _decoding_error(header.format, error) from error


def _decoder(format: str) -> type[ImageFile.ImageFile]:
    module, name = _DECODERS[format]
    try:
        decoder: type[ImageFile.ImageFile] = getattr(import_module(module), name)
    except ModuleNotFoundError:
        if format != "HEIC":
            raise
        raise UnsupportedImage(
            "This is a HEIC image, and its decoder, the pillow-heif package, is not installed. "
            "Install it, or convert the image to JPEG."
        ) from None
    return decoder


def _decoding_error(name: str, error: Exception) -> ConvletError:
    if isinstance(error, MemoryError | Image.DecompressionBombError):
        return ImageTooLarge(f"The {name} image is too large to decode. Scale it down.")
    if any(words in str(error).lower() for words in ("truncated", "not enough image data")):
        return cut_off(name)
    return damaged(name, str(error) or "it cannot be decoded")


def _load(image: Image.Image, size: tuple[int, int] | None = None, reduction: int = 1) -> Decoded:
    bits = colour.stored_bits(image)
    image.load()
    orientation = _orientation(image)  # only now: TIFF is rotated as it loads, and drops the tag
    array = pixels.view(colour.flatten(image, bits))
    height, width = size or (image.height, image.width)
    top = left = 0.0
    if orientation >= 5:
        array, height, width = array.swapaxes(0, 1), width, height
    if orientation in (3, 4, 7, 8):
        array, top = array[::-1], array.shape[0] - height / reduction
    if orientation in (2, 3, 6, 7):
        array, left = array[:, ::-1], array.shape[1] - width / reduction
    return Decoded(array, (height, width), reduction, (top, left))


def _orientation(image: Image.Image) -> int:
    try:
        value = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # viewers show a photo with broken metadata as it is stored
        return 1
    return int(value) if value and value in range(1, 9) else 1
