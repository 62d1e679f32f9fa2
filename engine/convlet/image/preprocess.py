"""A model's preprocessing settings, and the geometry that follows from them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias

from convlet.image.regions import BadRegion, Box, same_shape, scaled, visible

# A JPEG is decoded at 1/2, 1/4 or 1/8 only while this much shrinking is left for the real filter,
# which then hides the decoder's coarser one. It lets a 12-megapixel photo reach 1/8.
REDUCTION_MARGIN = 1.4

# A number is the short side before a centre crop, and a pair is a height and width to cover
# before it. "fill" covers the input itself, and "pad" fits the whole photo inside it.
Resize: TypeAlias = int | tuple[int, int] | Literal["stretch", "fill", "pad"]


@dataclass(frozen=True)
class Preprocess:
    """Plain values: `Preprocess(**fields)` undoes `dataclasses.asdict`, also through JSON.

    `mean` and `std` are in pixel units and in the model's channel order, one value or three.
    Without them the model gets raw pixels.
    """

    size: tuple[int, int]  # height, width
    resize: Resize = "stretch"
    interpolation: str = "bilinear"  # or "bicubic"
    channels: str = "rgb"  # "bgr", "gray"
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    reduced_decode: bool = True
    layout: str = "nchw"  # or "nhwc"
    crops: tuple[Box, ...] = ()  # the regions that a photo is decoded for; none is all of it
    squash: tuple[int, int] | None = None  # what "stretch" goes to, before a centre crop
    crop_frame: tuple[int, int] | None = None  # width, height of the photo `crops` were chosen on

    def __post_init__(self) -> None:
        for name in ("size", "resize", "mean", "std", "squash", "crop_frame"):
            if isinstance(values := getattr(self, name), list):
                object.__setattr__(self, name, tuple(values))
        object.__setattr__(self, "crops", tuple(Box(*box) for box in self.crops))

    def __str__(self) -> str:
        """Model versions and cache keys hash this text, so unset optional fields are left out."""
        text = repr(self)
        for unused in ("crops=()", "squash=None", "crop_frame=None"):
            text = text.replace(f", {unused}", "")
        return text

    def with_crops(self, crops: Iterable[Box]) -> Self:
        """Returns a copy with these crops in place of the model's own, if there are any."""
        boxes = tuple(crops)
        return replace(self, crops=boxes, crop_frame=None) if boxes else self

    def boxes(self, height: int, width: int) -> tuple[Box, ...]:
        """The crops, in pixels of an upright photo of this size."""
        if not (self.crops and self.crop_frame):
            return self.crops
        if not same_shape(self.crop_frame, (width, height)):
            raise BadRegion(
                f"The model's crop was chosen on a photo of {self.crop_frame[0]} x "
                f"{self.crop_frame[1]}, but this one is {width} x {height}, which is another "
                "shape. Use a photo of the same shape, or give a crop."
            )
        return tuple(scaled(box, self.crop_frame, (width, height)) for box in self.crops)

    def resized(self, height: float, width: float) -> tuple[int, int]:
        """The size of an upright photo or region before its centre is cropped, or it is padded.

        Each rule rounds as the library that it comes from: torchvision, or timm for a pair.
        """
        rows, columns = self.size
        match self.resize:
            case "stretch" if self.squash and not self.crops:
                rows, columns = self.squash
            case "stretch":
                return self.size
            case "pad":
                zoom = min(rows / height, columns / width)
                return max(round(height * zoom), 1), max(round(width * zoom), 1)
            case int(side) if not self.crops:
                short = min(height, width)
                rows, columns = int(side * height / short), int(side * width / short)
            case (int(tall), int(wide)) if not self.crops:
                zoom = max(tall / height, wide / width)
                rows, columns = round(height * zoom), round(width * zoom)
            case _:  # "fill", and any crop: a region is used without a margin
                return (
                    max(rows, int(columns * height / width)),
                    max(columns, int(rows * width / height)),
                )
        # Where the crop would stick out, enlarge the photo until it is covered.
        zoom = max(1, self.size[0] / rows, self.size[1] / columns)
        return round(rows * zoom), round(columns * zoom)

    def reduction(self, height: int, width: int) -> int:
        """Returns the factor by which a JPEG's decoder may shrink it, in either orientation."""
        return min(self.upright_reduction(height, width), self.upright_reduction(width, height))

    def upright_reduction(self, height: int, width: int) -> int:
        """Like `reduction`, for a known orientation. The crop that needs most detail decides."""
        if not self.reduced_decode:
            return 1
        try:
            boxes = self.boxes(height, width) or [Box(0, 0, width, height)]
        except BadRegion:  # it will be refused, so it needs no detail
            boxes = []
        parts = (visible(box, height, width) for box in boxes)
        room = min((self._shrinking(part.height, part.width) for part in parts if part), default=16)
        return next((factor for factor in (8, 4, 2) if factor <= room / REDUCTION_MARGIN), 1)

    def _shrinking(self, height: int, width: int) -> float:
        if not self.crops and (self.resize == "stretch" or isinstance(self.resize, int)):
            short = self.resize if isinstance(self.resize, int) else 0
            return min(height, width) / max(short, *self.size, *self.squash or ())
        rows, columns = self.resized(height, width)
        return min(height / rows, width / columns)
