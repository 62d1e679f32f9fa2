"""How a model wants its photos, and the geometry that follows from it."""

from dataclasses import dataclass
from typing import Literal

# A JPEG is decoded at 1/2, 1/4 or 1/8 only while this much shrinking is left for the real filter,
# which then hides the decoder's coarser one. It lets a 12-megapixel photo reach 1/8.
REDUCTION_MARGIN = 1.4


@dataclass(frozen=True)
class Preprocess:
    """Plain values: `Preprocess(**fields)` undoes `dataclasses.asdict`, also through JSON.

    `mean` and `std` are in pixel units and in the model's channel order, one value or three.
    Without them the model gets raw pixels.
    """

    size: tuple[int, int]  # height, width
    resize: int | Literal["stretch"] = "stretch"  # the short side, before a centre crop
    interpolation: str = "bilinear"  # or "bicubic"
    channels: str = "rgb"  # "bgr", "gray"
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    reduced_decode: bool = True
    layout: str = "nchw"  # or "nhwc"

    def __post_init__(self) -> None:
        for name in ("size", "mean", "std"):
            if (values := getattr(self, name)) is not None:
                object.__setattr__(self, name, tuple(values))

    def resized(self, height: float, width: float) -> tuple[int, int]:
        """The size of a whole upright photo before its crop, rounded as torchvision does."""
        if self.resize == "stretch":
            return self.size
        short = min(height, width)
        rows, columns = int(self.resize * height / short), int(self.resize * width / short)
        # Where the crop would stick out, enlarge the photo until it is covered.
        zoom = max(1, self.size[0] / rows, self.size[1] / columns)
        return round(rows * zoom), round(columns * zoom)

    def reduction(self, height: int, width: int) -> int:
        """By how much a JPEG's decoder may shrink it, whichever way up it turns out to be."""
        if not self.reduced_decode:
            return 1
        wanted = max(self.size) if self.resize == "stretch" else max(self.resize, *self.size)
        room = min(height, width) / (wanted * REDUCTION_MARGIN)
        return next((factor for factor in (8, 4, 2) if factor <= room), 1)
