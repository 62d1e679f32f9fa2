"""The Builder as ONNX operators see it: with constants, a declared batch and raw 8-bit tensors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from convlet.errors import ConvletError
from convlet.formats.limits import padded_size, work
from convlet.graph import Array, Builder, Quant, Shape, Value
from convlet.graph import operators as ops

Operand: TypeAlias = Value | Array  # computed from the image, or known at load time
Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]

# Folding may touch this many bytes, and so many more for each byte that the file stores.
FOLDING_BYTES = 512 << 20
FOLDING_PER_STORED_BYTE = 32

_MOVES = (ops.Transpose, ops.Reshape, ops.Take, ops.Pad)


class MixesBatch(Exception):
    """The graph does not treat the first axis of its input as separate images."""


@dataclass(frozen=True, eq=False)
class Encoded:
    """A dequantised constant that remembers its integers, for the layers that can use them."""

    values: Array
    scale: Array  # this and `zero` have the rank of `values`, and broadcast to it
    zero: Array

    def decode(self) -> Array:
        return np.asarray((self.values.astype(np.float32) - self.zero) * self.scale, np.float32)

    def transpose(self, axes: Sequence[int]) -> "Encoded":
        return Encoded(*(a.transpose(axes) for a in (self.values, self.scale, self.zero)))

    def __getitem__(self, index: tuple[slice | None, ...]) -> "Encoded":
        return Encoded(*(a[index] for a in (self.values, self.scale, self.zero)))

    @property
    def shape(self) -> Shape:
        return tuple(self.values.shape)


@dataclass(frozen=True)
class NotANumber:
    """Where `of` is not a number. There are no boolean tensors, so only `Where` can read this."""

    of: Value


class OnnxBuilder(Builder):
    """Where the file declares a batch of several, each `Value` is one image's share of axis 0.

    Constants stay as the file has them, so shape arithmetic works on the declared batch.
    """

    def __init__(self, opset: int, batch: int, stored_bytes: int) -> None:
        super().__init__()
        self.opset = opset
        self.batch = batch
        self.results = 1  # how many outputs the current node has
        # Activations quantised to 16 bits, with their scale and zero point: the real values.
        self.unrounded: dict[tuple[Value, float, float], Value] = {}
        self._allowance = FOLDING_BYTES + FOLDING_PER_STORED_BYTE * stored_bytes

    def spend(self, shape: Sequence[int], itemsize: int = 8) -> None:
        """Charges a constant to the limit on folding. Call this before making or reading one."""
        self._allowance -= math.prod(abs(int(n)) for n in shape) * itemsize
        if self._allowance < 0:
            raise ConvletError(
                f"a constant of shape {tuple(shape)} is far larger than the file's size explains"
            )

    def shape(self, x: Operand) -> Shape:
        """The shape that `x` has in the file."""
        if isinstance(x, Value) and x.rank:
            return (x.shape[0] * self.batch, *x.shape[1:])
        return tuple(x.shape)

    def across(self, x: Operand, axis: int) -> int:
        """Checks an axis along which an operator combines or moves elements."""
        rank = len(x.shape)
        if not -rank <= axis < rank:
            raise ConvletError(f"a tensor of shape {self.shape(x)} has no axis {axis}")
        if isinstance(x, Value) and self.batch > 1 and axis % rank == 0:
            raise MixesBatch
        return axis % rank

    def value(self, x: Operand) -> Value:
        return x if isinstance(x, Value) else self.constant(x)

    def real(self, x: Operand) -> Value:
        """`x` for an operator that has no meaning on raw bytes but wrapping arithmetic."""
        if isinstance(x, Value) and x.tensor.quant:
            raise ConvletError(f"it is supported on float tensors, not on {x.tensor.dtype}")
        return self.value(x)

    def shaped(self, x: Operand, shape: Sequence[int]) -> Operand:
        """Reshapes to a shape in the file's terms."""
        if not isinstance(x, Value):
            return x.reshape(shape)
        if self.batch == 1:
            return self.reshape(x, shape)
        if not shape or shape[0] % self.batch:
            raise MixesBatch
        return self.reshape(x, (shape[0] // self.batch, *shape[1:]))

    def picked(self, x: Operand, axis: int, indices: range | Sequence[int]) -> Operand:
        size = self.shape(x)[axis]
        self.spend([len(indices)], 32)
        if len(indices) == size and list(indices) == list(range(size)):
            return x
        axis = self.across(x, axis)
        if isinstance(x, Value):
            return self.take(x, axis, indices)
        self.spend((*x.shape[:axis], len(indices), *x.shape[axis + 1 :]), x.itemsize)
        return np.take(x, np.asarray(indices, np.int64), axis)

    def combine(self, kind: ops.BinaryKind, a: Operand, b: Operand) -> Value:
        """`binary`, for operands that may span the declared batch."""
        self.check_shared_batch([a, b], max(len(a.shape), len(b.shape)))
        return self.binary(kind, self.real(a), self.real(b))

    def check_shared_batch(self, operands: Sequence[Operand], rank: int) -> None:
        """Broadcast to `rank` axes, the images must span the first, and no constant may."""
        images = [x for x in operands if isinstance(x, Value)]
        if self.batch > 1 and images:
            spanning = [x for x in operands if len(x.shape) == rank and self.shape(x)[0] > 1]
            if {id(x) for x in spanning} != {id(x) for x in images}:
                raise MixesBatch
            if len({x.shape[0] for x in images}) > 1:
                raise ConvletError(f"shapes {[self.shape(x) for x in images]} do not broadcast")

    def decoded(self, x: Value, quant: Quant) -> Value:
        """A tensor whose real values are the bytes of `x` as `quant` reads them.

        ONNX gives an encoding where bytes are read. It is nearly always the one they were made in.
        """
        made = x.tensor.quant
        if made is None or made.dtype != quant.dtype:
            raise ConvletError(f"expected a tensor of {quant.dtype}, not of {x.tensor.dtype}")
        if made == quant:
            return x
        if all(isinstance(node.op, _MOVES) for node in self.nodes):
            # Nothing has read the image yet, so this is the encoding of the input itself.
            self._input.tensor.quant = quant
            for node in self.nodes:
                node.output.quant = quant
                if isinstance(node.op, ops.Pad):
                    fill = quant.decode(made.encode(np.array(node.op.value)))
                    node.op = ops.Pad(node.op.widths, float(fill))
            return x
        scaled = self.binary("mul", x, quant.scale / made.scale)
        return self.binary("add", scaled, (made.zero - quant.zero) * quant.scale)

    def fold(self, values: Sequence[Value], first_node: int) -> list[Array]:
        """Folds constants, charging their cost to the limit on folding."""
        for node in self.nodes[first_node:]:
            if isinstance(node.op, ops.Conv | ops.Pool | ops.MatMul | ops.Attention):
                self.spend([work(node) + padded_size(node)], 2)
            self.spend(node.output.shape, 32)
        return super().fold(values, first_node)
