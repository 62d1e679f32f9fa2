"""Pixels as video cameras give them: luma, and fewer samples of each chroma."""

from dataclasses import dataclass, replace
from typing import Any, Self

from convlet.graph.tensor import Array
from convlet.image.decoding import Decoded
from convlet.image.regions import Box
from convlet.system import native


def _matrix(red: float, blue: float, full_range: bool) -> tuple[int, ...]:
    """A `convlet_yuv_matrix`, from the weights of red and blue in a standard's luma."""
    black, luma, chroma = (0, 1.0, 1.0) if full_range else (16, 255 / 219, 255 / 224)
    red_v, blue_u, green = 2 * (1 - red), 2 * (1 - blue), 1 - red - blue
    weights = red_v, -blue_u * blue / green, -red_v * red / green, blue_u
    return black, round(128 * luma), *(round(64 * chroma * weight) for weight in weights)


_MATRICES = {
    "bt601": _matrix(0.299, 0.114, full_range=False),
    "bt709": _matrix(0.2126, 0.0722, full_range=False),
    "jpeg": _matrix(0.299, 0.114, full_range=True),
}


@dataclass(frozen=True, kw_only=True)
class Subsampled(Decoded):
    """`pixels` is the luma. `u` and `v` have equal strides, and always cover the whole frame."""

    u: Array
    v: Array
    color: str
    shifts: tuple[int, int]  # down and across: 1 where two pixels share their chroma, or else 0
    corner: tuple[int, int] = (0, 0)  # the row and column of the frame where `pixels` begins

    def region(self, box: Box) -> Self:
        part = super().region(box)
        corner = self.corner[0] + max(box.y, 0), self.corner[1] + max(box.x, 0)
        return replace(self, pixels=part.pixels, size=part.size, corner=corner)

    def attach_chroma(self, job: Any, axes: tuple[Any, Any]) -> None:
        """`axes` are those of the resize job that run down and across."""
        job.u, job.v = (
            native.ffi.cast("uint8_t *", plane.__array_interface__["data"][0])
            for plane in (self.u, self.v)
        )
        job.yuv = _MATRICES[self.color]
        for axis, *chroma in zip(axes, self.u.strides, self.corner, self.shifts, strict=True):
            axis.chroma_step, axis.chroma_offset, axis.chroma_shift = chroma
