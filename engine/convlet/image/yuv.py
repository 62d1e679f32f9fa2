"""Pixels as video cameras give them: luma, and a quarter as many samples of each chroma."""

from dataclasses import dataclass, replace
from typing import Any, Self

from convlet.graph.tensor import Array
from convlet.image.decoding import Decoded
from convlet.image.regions import Box
from convlet.system import native


@dataclass(frozen=True, kw_only=True)
class Subsampled(Decoded):
    """`pixels` is the luma. `u` and `v` have equal strides, and always cover the whole frame."""

    u: Array
    v: Array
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
        for axis, step, offset in zip(axes, self.u.strides, self.corner, strict=True):
            axis.chroma_step, axis.chroma_offset = step, offset
