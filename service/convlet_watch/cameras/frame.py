"""One picture from a camera. It stays compressed until a region of it is needed."""

import io
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from convlet.image.regions import Box
from convlet_watch.errors import CameraError

MAX_BYTES = 32 << 20
_MAX_PIXELS = 50_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP")
# The smallest size to decode for thumbnails. A JPEG at 1/8 of its size is a third of the work.
_OVERVIEW = (160, 90)
_MAX_CELLS = 32  # along each side of a thumbnail
_MIN_CELL_SIZE = 8  # in pixels of the frame
_CUT_SIDE = 448  # a region's short side is reduced to this, twice what most models take
_PREVIEW = (1280, 1280)

Thumbnail = NDArray[np.int16]


class Frame:
    def __init__(self, data: bytes) -> None:
        """Reads the whole file, so a damaged one is refused here."""
        self._data = data
        try:
            image = self._open()
            width, height = image.size
            if width * height > _MAX_PIXELS:
                raise CameraError(f"Its frames are too large, at {width} x {height}.")
            turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            self.size = (height, width) if turned else (width, height)
            image.draft("RGB", _OVERVIEW)
            image = _upright(image)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            raise CameraError("What it sent is not a whole JPEG, PNG, WebP or BMP.") from None
        self._overview = image.reduce(max(1, min(image.width // 320, _MIN_CELL_SIZE)))

    @property
    def whole(self) -> Box:
        return Box(0, 0, *self.size)

    def thumbnail(self, box: Box) -> Thumbnail:
        """The mean colours of a grid of cells over a region."""
        small, (width, height) = self._overview, self.size
        left, right = (x * small.width / width for x in (box.x, box.x + box.width))
        top, bottom = (y * small.height / height for y in (box.y, box.y + box.height))
        across, down = (min(max(side // _MIN_CELL_SIZE, 1), _MAX_CELLS) for side in box[2:])
        cells = small.resize((across, down), Image.Resampling.BOX, (left, top, right, bottom))
        return np.asarray(cells, np.int16)

    def cut(self, boxes: Sequence[Box | None]) -> list[bytes]:
        """A JPEG of each region, or for None of the whole frame at its full size.

        The same bytes are classified, kept and taught, so training and inference see the same.
        """
        image = _upright(self._open())
        return [_jpeg(_region(image, box) if box else image, 92) for box in boxes]

    def preview(self) -> bytes:
        image = self._open()
        image.thumbnail(_PREVIEW, reducing_gap=1)
        return _jpeg(_upright(image), 80)

    def _open(self) -> Image.Image:
        return Image.open(io.BytesIO(self._data), formats=_FORMATS)


def _upright(image: Image.Image) -> Image.Image:
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "I;16":  # `convert` would turn it white
        image = image.point(lambda value: value / 257)
    return image if image.mode == "RGB" else image.convert("RGB")


def _region(image: Image.Image, box: Box) -> Image.Image:
    region = image.crop((box.x, box.y, box.x + box.width, box.y + box.height))
    return ImageOps.cover(region, (_CUT_SIDE,) * 2) if min(region.size) > _CUT_SIDE else region


def _jpeg(image: Image.Image, quality: int) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return file.getvalue()
