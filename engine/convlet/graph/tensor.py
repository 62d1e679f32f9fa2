"""Tensors, and quantisation as a property of one."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]


class Element(StrEnum):
    """What an array is made of, by NumPy's name for it."""

    FLOAT32 = "float32"
    FLOAT16 = "float16"
    INT16 = "int16"
    UINT8 = "uint8"
    INT8 = "int8"

    @property
    def bytes(self) -> int:
        return np.dtype(self.value).itemsize


@dataclass(frozen=True)
class Quant:
    """An 8-bit encoding: real = (stored - zero) * scale. Plain bytes are `Quant(1, 0)`."""

    scale: float
    zero: int
    dtype: str = "uint8"  # or "int8"

    @property
    def limits(self) -> tuple[int, int]:
        return (0, 255) if self.dtype == "uint8" else (-128, 127)

    @property
    def unsigned_zero(self) -> int:
        """Kernels know one 8-bit type: int8 is kept as uint8, 128 higher."""
        return self.zero - self.limits[0]

    def encode(self, real: Array) -> Array:
        """Rounds half to even and saturates."""
        steps = np.rint(np.asarray(real, np.float32) / np.float32(self.scale))
        return np.asarray(np.clip(steps + self.zero, *self.limits), self.dtype)

    def decode(self, stored: Array) -> Array:
        return (stored.astype(np.float32) - np.float32(self.zero)) * np.float32(self.scale)


@dataclass(eq=False)
class Tensor:
    """A dense array of static shape: float32, or 8-bit where `quant` is set.

    Tensors compare by identity. One with `data` is a constant, and always float32.
    """

    shape: Shape
    quant: Quant | None = None
    data: Array | None = None
    real: Element = Element.FLOAT32  # without `quant`. Only a back end makes it anything else

    @property
    def element(self) -> Element:
        return Element(self.quant.dtype) if self.quant else self.real

    @property
    def dtype(self) -> str:
        return self.element.value

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.element.bytes
