"""The layers that ncnn took over from Caffe. Both keep channels on axis 1."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Literal

import numpy as np

from convlet.errors import ConvletError
from convlet.formats import composite
from convlet.graph import Array, Builder, Value
from convlet.graph import operators as ops


def image_shape(x: Value) -> tuple[int, int, int]:
    """Channels, rows and columns."""
    if x.rank != 4:
        raise ConvletError(f"expected channels, rows and columns, not shape {x.shape}")
    return x.shape[1], x.shape[2], x.shape[3]


def conv(
    graph: Builder, x: Value, weights: Array, bias: Array | None, window: ops.Window, groups: int
) -> Value:
    """The weights are OIHW."""
    geometry = window.stride, window.padding, window.dilation
    kernel = weights.transpose(0, 2, 3, 1)
    return graph.to_nchw(graph.conv(graph.to_nhwc(x), kernel, bias, *geometry, groups))


def pool(
    graph: Builder,
    x: Value,
    kind: Literal["max", "average"],
    window: ops.Window,
    counted: ops.Padding = ops.NO_PADDING,
) -> Value:
    return graph.to_nchw(graph.pool(graph.to_nhwc(x), kind, window, counted))


def flatten(graph: Builder, x: Value, axis: int = 1) -> Value:
    return graph.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))


def from_axis(x: Value, shape: Sequence[int], axis: int = 1) -> tuple[int, ...]:
    """`shape`, lengthened so that it meets the axes of `x` from `axis` on when broadcast."""
    return (*shape, *[1] * (x.rank - axis - len(shape)))


def channelwise(graph: Builder, kind: ops.BinaryKind, x: Value, values: Array) -> Value:
    if values.size not in (1, x.shape[1]):
        raise ConvletError(f"{values.size} values do not fit {x.shape[1]} channels")
    return graph.binary(kind, x, values.reshape(from_axis(x, [-1])))


def batch_norm(
    graph: Builder,
    x: Value,
    mean: Array,
    variance: Array,
    gain: Array | float = 1.0,
    bias: Array | float = 0.0,
) -> Value:
    """`variance` includes the epsilon."""
    scale = gain / np.sqrt(variance.astype(np.float64))
    return channelwise(graph, "add", channelwise(graph, "mul", x, scale), bias - mean * scale)


def eltwise(
    graph: Builder, kind: ops.BinaryKind, parts: Sequence[Value], factors: Sequence[float]
) -> Value:
    if len({part.shape for part in parts}) != 1:
        raise ConvletError(f"shapes {[part.shape for part in parts]} are not all the same")
    if kind == "add" and len(factors):
        parts = [composite.affine(graph, x, k) for x, k in zip(parts, factors, strict=True)]
    return reduce(lambda a, b: graph.binary(kind, a, b), parts)


def lrn(
    graph: Builder, x: Value, across: bool, size: int, alpha: float, beta: float, bias: float
) -> Value:
    """Local response normalisation across channels, or else over a square within each."""
    if size < 1 or size % 2 == 0:
        raise ConvletError(f"the local size must be odd and positive, not {size}")
    half = size // 2
    if across:
        op = ops.LocalResponseNorm(half, half, alpha / size, beta, bias)
        return graph.local_response_norm(x, op, axis=1)
    window = ops.Window((size, size), padding=(half, half, half, half))
    energy = pool(graph, composite.power(graph, x, 2), "average", window, window.padding)
    factor = composite.power(graph, composite.affine(graph, energy, alpha, bias), -beta)
    return graph.binary("mul", x, factor)


def shuffle_channels(graph: Builder, x: Value, groups: int) -> Value:
    if groups < 1 or x.shape[1] % groups or x.shape[1] > composite.MAX_LISTED:
        raise ConvletError(f"cannot shuffle {x.shape[1]} channels in {groups} groups")
    return graph.take(x, 1, np.arange(x.shape[1]).reshape(groups, -1).T.ravel().tolist())
