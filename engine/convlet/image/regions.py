"""Boxes, in pixels of the upright photo."""

from numbers import Real
from typing import Any, NamedTuple

from convlet.errors import ConvletError

BOX_RULE = "x,y,w,h: four numbers of pixels, with a width and a height of at least 1"
_LIMIT = 10**7  # far beyond any photo's side
# Encoders round sides up to blocks of 16 pixels, as in 640 x 368 for 640 x 360.
_SHAPE_TOLERANCE = 1.025


class BadRegion(ConvletError):
    """A crop is malformed, or does not fit the photo."""


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    def __str__(self) -> str:
        return ",".join(map(str, self))

    @classmethod
    def of(cls, given: Any) -> "Box":
        """From four numbers, or the text "x,y,w,h". A detector's fractions are rounded."""
        try:
            if isinstance(given, str):
                numbers = [float(part) for part in given.strip("[]() ").split(",", 4)]
            else:
                numbers = [] if isinstance(given, bytes) else [*given[:5]]
            valid = len(numbers) == 4 and all(map(_is_coordinate, numbers))
        except (LookupError, OverflowError, TypeError, ValueError):
            valid = False
        if valid:
            box = cls(*(round(float(number)) for number in numbers))
            if box.width > 0 and box.height > 0:
                return box
        raise BadRegion(f"crop is {given!r:.60}, but must be {BOX_RULE}")

    @classmethod
    def or_empty(cls, given: Any) -> "Box":
        """Like `of`, but a bad value gives an empty box, which fails later and alone in a batch."""
        try:
            return cls.of(given)
        except BadRegion:
            return cls(0, 0, 0, 0)


def _is_coordinate(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and abs(float(value)) < _LIMIT


def visible(box: Box, height: int, width: int) -> Box | None:
    """The part of a box that lies in a photo of this size."""
    left, right = max(box.x, 0), min(box.x + box.width, width)
    top, bottom = max(box.y, 0), min(box.y + box.height, height)
    return Box(left, top, right - left, bottom - top) if left < right and top < bottom else None


def same_shape(first: tuple[int, int], second: tuple[int, int]) -> bool:
    """Whether two sizes have the same aspect ratio, but for rounding."""
    one, other = first[0] * second[1], first[1] * second[0]
    return max(one, other) <= _SHAPE_TOLERANCE * min(one, other)


def scaled(box: Box, old: tuple[int, int], new: tuple[int, int]) -> Box:
    """The same part of a photo whose width and height have gone from `old` to `new`."""
    across, down = new[0] / old[0], new[1] / old[1]
    left, right = round(box.x * across), round((box.x + box.width) * across)
    top, bottom = round(box.y * down), round((box.y + box.height) * down)
    return Box(left, top, max(right - left, 1), max(bottom - top, 1))
