"""The table of ncnn's layers, and what each one is given.

ncnn's blobs have no batch axis. Here they get one, so its axis 0 is our axis 1.
"""

from dataclasses import dataclass

from convlet.formats.importing import Operators
from convlet.formats.ncnn.param import Spec
from convlet.formats.ncnn.weights import WeightStream

operator = Operators()


@dataclass(frozen=True)
class Layer(Spec):
    weights: WeightStream

    def axis(self, key: int) -> int:
        return next(iter(self.axes(key)), 1)

    def axes(self, key: int) -> list[int]:
        return [axis + (axis >= 0) for axis in self.integers(key)]

    def pair(self, height_key: int, width_key: int, default: int = 0) -> tuple[int, int]:
        """A height that is left out equals the width."""
        width = self.integer(width_key, default)
        return self.integer(height_key, width), width

    def padding(self, top: int, left: int, bottom: int, right: int) -> tuple[int, int, int, int]:
        """From the keys of the four sides. A side that is left out equals the one opposite."""
        above, before = self.pair(top, left)
        return above, before, self.integer(bottom, above), self.integer(right, before)
