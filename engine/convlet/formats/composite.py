"""Operators that several formats have and the Graph lacks, made of those that it has."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Literal

import numpy as np

from convlet.errors import ConvletError
from convlet.graph import Array, Builder, Value
from convlet.graph.operators import Pair

MAX_LISTED = 1 << 16  # the longest axis whose positions are worth listing one by one


def reshape(graph: Builder, x: Value, shape: Sequence[int]) -> Value:
    """One size may be -1, for whatever is left."""
    known = math.prod(n for n in shape if n != -1)
    return graph.reshape(x, [x.tensor.size // max(known, 1) if n == -1 else n for n in shape])


def squeeze(graph: Builder, x: Value, axes: Sequence[int]) -> Value:
    """Drops those of the axes that have a size of one."""
    axes = [graph.axis(x, axis) for axis in axes]
    return graph.reshape(x, [n for axis, n in enumerate(x.shape) if n > 1 or axis not in axes])


def expand_dims(graph: Builder, x: Value, axis: int) -> Value:
    axis = range(x.rank + 1)[axis]
    return graph.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def slice_axis(graph: Builder, x: Value, axis: int, part: slice) -> Value:
    return graph.take(x, axis, range(x.shape[graph.axis(x, axis)])[part])


def split(graph: Builder, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    if min(sizes, default=0) < 1 or sum(sizes) > x.shape[graph.axis(x, axis)]:
        raise ConvletError(f"axis {axis} of shape {x.shape} does not split into {list(sizes)}")
    edges = pairwise(accumulate(sizes, initial=0))
    return [graph.take(x, axis, range(start, stop)) for start, stop in edges]


def split_evenly(graph: Builder, x: Value, axis: int, parts: int) -> list[Value]:
    size = x.shape[graph.axis(x, axis)]
    if parts < 1 or size % parts:
        raise ConvletError(f"axis {axis} of shape {x.shape} does not split into {parts} parts")
    return split(graph, x, axis, [size // parts] * parts)


def pad_from_edges(
    graph: Builder, x: Value, widths: Sequence[Pair], mode: Literal["edge", "reflect", "symmetric"]
) -> Value:
    if any(n + sum(pair) > MAX_LISTED for n, pair in zip(x.shape, widths, strict=True)):
        raise ConvletError(f"shape {x.shape} with padding {list(widths)} is too large")
    for axis, pair in enumerate(widths):
        x = graph.take(x, axis, np.pad(np.arange(x.shape[axis]), pair, mode).tolist())
    return x


def matmul(graph: Builder, a: Value, b: Value) -> Value:
    """NumPy's, where either may be a vector. One constant matrix is a layer's weights."""
    if not (a.rank and b.rank):
        raise ConvletError(f"shapes {a.shape} and {b.shape} cannot be multiplied")
    left = a if a.rank > 1 else expand_dims(graph, a, 0)
    right = b if b.rank > 1 else expand_dims(graph, b, 1)
    if (data := right.tensor.data) is not None and math.prod(right.shape[:-2]) == 1:
        y = graph.dense(left, data.transpose(right.axes).reshape(right.shape[-2:]).T)
        y = graph.reshape(y, (1,) * (right.rank - y.rank) + y.shape)
    else:
        y = graph.matmul(left, right)
    return squeeze(graph, y, [axis for axis, x in ((-2, a), (-1, b)) if x.rank == 1])


def affine(graph: Builder, x: Value, scale: float, shift: float = 0.0) -> Value:
    x = x if scale == 1 else graph.binary("mul", x, scale)
    return x if shift == 0 else graph.binary("add", x, shift)


def power(graph: Builder, x: Value, exponent: float) -> Value:
    if exponent == 2:
        return graph.binary("mul", x, x)
    return x if exponent == 1 else graph.binary("pow", x, exponent)


def rsqrt(graph: Builder, x: Value) -> Value:
    return graph.binary("div", 1.0, graph.unary(x, "sqrt"))


def relu(graph: Builder, x: Value, slope: float = 0.0) -> Value:
    return graph.unary(x, "leaky_relu", slope) if slope else graph.clamp(x, 0)


def log_softmax(graph: Builder, x: Value) -> Value:
    x = graph.binary("sub", x, graph.reduce(x, "max", [-1]))
    total = graph.reduce(graph.unary(x, "exp"), "sum", [-1])
    return graph.binary("sub", x, graph.unary(total, "log"))


def resample(graph: Builder, x: Value, axis: int, positions: Array) -> Value:
    """Reads `x` at positions along one axis, linearly between elements and flat past the ends."""
    positions = np.clip(positions, 0, x.shape[axis] - 1)
    below = np.floor(positions).astype(np.int64)
    low, fraction = graph.take(x, axis, below.tolist()), positions - below
    if not fraction.any():
        return low
    high = graph.take(x, axis, np.ceil(positions).astype(np.int64).tolist())
    fraction = fraction.reshape(-1, *[1] * (x.rank - axis - 1))
    return graph.binary("add", low, graph.binary("mul", graph.binary("sub", high, low), fraction))


def resize_positions(old: int, new: int, align_corners: bool, centred: bool) -> Array:
    """Where each of `new` pixels lies among `old` ones, rounded as the float32 runtimes do."""
    if not 0 < new <= MAX_LISTED:
        raise ConvletError(f"cannot resize to {new} pixels")
    scale = np.float32((old - 1) / (new - 1) if align_corners and new > 1 else old / new)
    offset = np.float32(0.5 if centred else 0)
    return np.asarray((np.arange(new, dtype=np.float32) + offset) * scale - offset)
