"""A camera's raw pixels, which have no header: the sender says what they are."""

import re
from typing import TYPE_CHECKING, NamedTuple

from convlet.errors import ConvletError
from convlet.image.header import Header, check_size

if TYPE_CHECKING:
    from convlet.image.decoding import Decoded

# The bytes of a pixel within a row. The planar formats have half as many rows again, of chroma.
_PIXEL_BYTES = {
    "rgb": 3,
    "bgr": 3,
    "rgbx": 4,
    "bgrx": 4,
    "gray": 1,
    "yuyv": 2,
    "nv12": 1,
    "i420": 1,
}
_PLANAR = ("nv12", "i420")
_COLORS = ("bt601", "bt709", "jpeg")
_TEXT = re.compile(r"([1-9][0-9]{0,6})x([1-9][0-9]{0,6}):(\w+)")


class BadFrame(ConvletError):
    """A frame's description is malformed, or does not match its bytes."""


class RawFrame(NamedTuple):
    """The size and layout of a raw frame, whose first row is the top one."""

    width: int
    height: int
    format: str
    stride: int | None = None  # the bytes of a row with its padding, if it has any
    color: str = "bt601"  # the matrix and range of the YUV formats

    def __str__(self) -> str:
        return f"{self.width}x{self.height}:{self.format}"

    @classmethod
    def of(cls, text: object, stride: object = None, color: object = None) -> "RawFrame":
        """From a text such as "1280x720:nv12", and the values that a request gives beside it."""
        found = _TEXT.fullmatch(text.strip().lower()) if isinstance(text, str) else None
        if not found or found[3] not in _PIXEL_BYTES:
            raise BadFrame(
                f"frame is {text!r:.60}, but must be WIDTHxHEIGHT:FORMAT, as in 1280x720:nv12. "
                f"The formats are {', '.join(_PIXEL_BYTES)}."
            )
        frame = cls(int(found[1]), int(found[2]), found[3])
        if frame.format in _PLANAR and (frame.width % 2 or frame.height % 2):
            raise BadFrame(f"frame is {frame}, but {frame.format} needs an even width and height.")
        if frame.format == "yuyv" and frame.width % 2:
            raise BadFrame(f"frame is {frame}, but yuyv needs an even width.")
        if stride is not None:
            frame = frame._with_stride(stride)
        return frame if color is None else frame._with_color(color)

    def _with_stride(self, given: object) -> "RawFrame":
        found = re.fullmatch(r"\s*([0-9]{1,9})(\.0)?\s*", str(given))
        if not found or (stride := int(found[1])) < self._row_bytes:
            raise BadFrame(
                f"stride is {given!r:.60}, but must be the bytes of a row with its padding: for "
                f"{self}, a whole number of at least {self._row_bytes}."
            )
        if self.format == "i420" and stride % 2:
            raise BadFrame(f"stride is {stride}, but i420 needs an even one: its chroma has half.")
        return self._replace(stride=stride)

    def _with_color(self, given: object) -> "RawFrame":
        if (color := str(given).strip().lower()) not in _COLORS:
            raise BadFrame(f"color is {given!r:.60}, but must be one of {', '.join(_COLORS)}.")
        return self._replace(color=color)

    @property
    def _row_bytes(self) -> int:
        return self.width * _PIXEL_BYTES[self.format]

    def check_length(self, length: int) -> None:
        rows = self.height * 3 // 2 if self.format in _PLANAR else self.height
        if length == (expected := rows * (self.stride or self._row_bytes)):
            return
        padded = f" with stride={self.stride}" if self.stride else ""
        fits = length % rows == 0 and length >= rows * self._row_bytes
        stride = length // rows if fits else "BYTES"
        raise BadFrame(
            f"A frame of {self}{padded} is {expected} bytes, but this one is {length}. Check its "
            f"size and format. If its rows are padded, give stride={stride}."
        )

    def probe(self, data: bytes, max_pixels: int | None) -> Header:
        """Checks the frame against its bytes and the limits. Resizing may copy it once."""
        self.check_length(len(data))
        check_size(self.width, self.height, max_pixels)
        buffers = 200 * max(self.width, self.height)
        return Header(self.format, self.width, self.height, 2 * len(data) + buffers)

    def view(self, data: bytes) -> "Decoded":
        """The frame in the memory of `data`. Colours are converted only as they are resized."""
        import numpy as np

        from convlet.image.decoding import Decoded
        from convlet.image.yuv import Subsampled

        self.check_length(len(data))
        size = height, width = self.height, self.width
        rows = np.frombuffer(data, np.uint8).reshape(-1, self.stride or self._row_bytes)
        pixels, chroma = rows[:height, : self._row_bytes].reshape(*size, -1), rows[height:]
        match self.format:
            case "yuyv":
                u, v = pixels[:, ::2, 1], pixels[:, 1::2, 1]
            case "nv12":
                u, v = chroma[:, :width:2], chroma[:, 1:width:2]
            case "i420":
                u, v = chroma.reshape(2, height // 2, -1)[..., : width // 2]
            case "bgr" | "bgrx":
                return Decoded(pixels[..., 2::-1], size, spare_bytes=pixels.shape[2] - 3)
            case _:
                return Decoded(pixels, size)
        shifts = int(self.format in _PLANAR), 1
        return Subsampled(pixels[..., :1], size, u=u, v=v, color=self.color, shifts=shifts)
