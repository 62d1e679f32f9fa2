"""A camera's raw pixels, which have no header: the sender says what they are."""

import re
from typing import TYPE_CHECKING, NamedTuple

from convlet.errors import ConvletError
from convlet.image.header import Header, check_size

if TYPE_CHECKING:
    from convlet.image.decoding import Decoded

_BITS = {"rgb": 24, "bgr": 24, "gray": 8, "nv12": 12, "i420": 12}  # for each pixel
_TEXT = re.compile(r"([1-9][0-9]{0,6})x([1-9][0-9]{0,6}):(\w+)")


class BadFrame(ConvletError):
    """Not a description of a frame, or not of these bytes."""


class RawFrame(NamedTuple):
    """Rows from the top, with no gaps between them."""

    width: int
    height: int
    format: str

    def __str__(self) -> str:
        return f"{self.width}x{self.height}:{self.format}"

    @classmethod
    def of(cls, text: object) -> "RawFrame":
        """From a text such as "1280x720:nv12"."""
        found = _TEXT.fullmatch(text.strip().lower()) if isinstance(text, str) else None
        if not found or found[3] not in _BITS:
            raise BadFrame(
                f"frame is {text!r:.60}, but must be WIDTHxHEIGHT:FORMAT, as in 1280x720:nv12. "
                f"The formats are {', '.join(_BITS)}."
            )
        frame = cls(int(found[1]), int(found[2]), found[3])
        if frame.format in ("nv12", "i420") and (frame.width % 2 or frame.height % 2):
            raise BadFrame(f"frame is {frame}, but {frame.format} needs an even width and height.")
        return frame

    def check_length(self, length: int) -> None:
        if length != (expected := self.width * self.height * _BITS[self.format] // 8):
            raise BadFrame(
                f"A frame of {self} is {expected} bytes, but this one is {length}. Check its size "
                "and format, and that its rows are not padded."
            )

    def probe(self, data: bytes, max_pixels: int) -> Header:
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
        values, size = np.frombuffer(data, np.uint8), (self.height, self.width)
        if self.format in ("rgb", "bgr", "gray"):
            step = -1 if self.format == "bgr" else 1
            return Decoded(values.reshape(*size, -1)[..., ::step], size)
        luma, chroma = np.split(values, [self.height * self.width])
        half = self.height // 2, self.width // 2
        if self.format == "nv12":
            u, v = np.moveaxis(chroma.reshape(*half, 2), 2, 0)
        else:
            u, v = chroma.reshape(2, *half)
        return Subsampled(luma.reshape(*size, 1), size, u=u, v=v)
