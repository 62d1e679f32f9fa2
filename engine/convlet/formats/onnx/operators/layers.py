"""Convolution, matrix products and pooling."""

import dataclasses
from typing import Literal, TypeAlias

import numpy as np

from convlet.errors import ConvletError
from convlet.formats import composite
from convlet.formats.onnx.builder import Encoded, Ints, OnnxBuilder, Operand
from convlet.formats.onnx.registry import Sliding, operator
from convlet.graph import Array, Value
from convlet.graph import operators as ops

Kernel: TypeAlias = Array | Encoded


def _window(x: Value, sliding: Sliding) -> ops.Window:
    """For an NHWC `x`. One-dimensional data is an image of one row."""
    pads, half = sliding.pads, len(sliding.pads) // 2
    window = ops.Window(
        _pair(sliding.kernel_shape, 1),
        _pair(sliding.strides, 1),
        _pair(sliding.dilations, 1),
        (*_pair(pads[:half], 0), *_pair(pads[half:], 0)),
    )
    if sliding.auto_pad in ("NOTSET", ""):
        return window
    if sliding.auto_pad == "VALID":
        return dataclasses.replace(window, padding=ops.NO_PADDING)
    if sliding.auto_pad not in ("SAME_UPPER", "SAME_LOWER"):
        raise ConvletError(f"{sliding.auto_pad!r} is not a kind of padding")
    padding = ops.same_padding((x.shape[1], x.shape[2]), window, sliding.auto_pad == "SAME_LOWER")
    return dataclasses.replace(window, padding=padding)


def _pair(values: Ints, default: int) -> ops.Pair:
    if len(values) > 2:
        raise ConvletError(f"only one or two spatial axes are supported, not {len(values)}")
    return (default, default, *values)[-2], (default, *values)[-1]


def _to_image(graph: OnnxBuilder, x: Value) -> Value:
    if x.rank not in (3, 4):
        raise ConvletError(f"only one or two spatial axes are supported, not shape {x.shape}")
    return graph.to_nhwc(graph.reshape(x, (*x.shape[:2], *_pair(x.shape[2:], 1))))


def _from_image(graph: OnnxBuilder, y: Value, rank: int) -> Value:
    y = graph.to_nchw(y)
    return graph.reshape(y, y.shape[:2] + y.shape[2 - rank :])


def _weights(w: Kernel) -> ops.Weights:
    """Weights stay 8-bit if their encoding varies only along the first axis, the outputs."""
    if not isinstance(w, Encoded):
        return ops.Weights(w)
    per_output = all(a.size == len(a) for a in (w.scale, w.zero)) and w.scale.min() >= 0
    if per_output and w.values.itemsize == 1:
        return ops.Weights(w.values, w.scale, w.zero)
    return ops.Weights(w.decode())


@operator("Conv")
def conv(
    graph: OnnxBuilder,
    x: Value,
    w: Kernel,
    bias: Array | None = None,
    *,
    group: int = 1,
    sliding: Sliding,
) -> Value:
    image = _to_image(graph, x)
    if len(w.shape) != x.rank or sliding.kernel_shape not in ((), w.shape[2:]):
        raise ConvletError(f"weights of shape {w.shape} do not fit the input or kernel_shape")
    window = _window(image, dataclasses.replace(sliding, kernel_shape=w.shape[2:]))
    weights = _weights((w[:, :, None] if x.rank == 3 else w).transpose((0, 2, 3, 1)))
    y = graph.conv(image, weights, bias, window.stride, window.padding, window.dilation, group)
    return _from_image(graph, y, x.rank)


@operator("MatMul")
def matmul(graph: OnnxBuilder, a: Operand, b: Operand | Encoded) -> Value:
    graph.across(a, -1)
    if not isinstance(b, Value) and len(b.shape) == 2:
        return graph.dense(graph.value(a), _weights(b.transpose((1, 0))))
    b = b.decode() if isinstance(b, Encoded) else b
    graph.across(b, max(-2, -len(b.shape)))
    rank = max(len(a.shape), len(b.shape))
    if rank > 2:
        graph.check_shared_batch([a, b], rank)
    return composite.matmul(graph, graph.real(a), graph.real(b))


@operator("Gemm")
def gemm(
    graph: OnnxBuilder,
    a: Value,
    b: Kernel,
    c: Operand | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    if transA and a.rank > 1:
        a = graph.transpose(a, (*range(a.rank - 2), -1, graph.across(a, -2)))
    c = c if beta else None
    graph.across(a, -1)
    weights = _weights(b if transB else b.transpose((1, 0)))
    if (
        alpha == 1
        and isinstance(c, np.ndarray)
        and c.size == len(weights.values)
        and c.shape[-1:] == (c.size,)
    ):
        return graph.dense(a, weights, c * np.float32(beta))
    y = graph.dense(a, weights)
    y = y if alpha == 1 else graph.binary("mul", y, alpha)
    if c is None:
        return y
    return graph.combine(
        "add", y, graph.binary("mul", c, beta) if isinstance(c, Value) else c * beta
    )


def rounded_up(size: ops.Pair, window: ops.Window) -> ops.Window:
    """Pads for `ceil_mode`, which leaves out a last window that would start in the padding."""
    if min(window.stride) < 1:
        raise ConvletError(f"stride {window.stride} must be positive")
    ends = []
    for n, stride, span, before, after in zip(
        size,
        window.stride,
        window.span,
        window.padding[:2],
        window.padding[2:],
        strict=True,
    ):
        last = -(-(before + n + after - span) // stride) * stride
        last -= stride * (last >= before + n)
        ends.append(max(last + span - before - n, 0))
    return dataclasses.replace(window, padding=(*window.padding[:2], ends[0], ends[1]))


def _part(sliding: Sliding, axes: slice) -> Sliding:
    """Some axes of a three-dimensional window, filled up to two with one that does nothing."""

    def cut(values: Ints, neutral: int) -> Ints:
        return (*values[axes], neutral, neutral)[:2]

    pads = cut(sliding.pads[:3], 0) + cut(sliding.pads[3:], 0)
    kernel, strides = cut(sliding.kernel_shape, 1), cut(sliding.strides, 1)
    return Sliding(sliding.auto_pad, cut(sliding.dilations, 1), kernel, pads, strides)


def _pool(
    graph: OnnxBuilder,
    x: Value,
    kind: Literal["max", "average"],
    sliding: Sliding,
    ceil: int,
    count_pad: int = 0,
) -> Value:
    if len(sliding.kernel_shape) != x.rank - 2:
        raise ConvletError(f"kernel_shape {sliding.kernel_shape} does not fit shape {x.shape}")
    if x.rank == 5:  # PyTorch's LRN. Pooling is separable: first the depth, then the other two.
        n, c, d, h, w = x.shape
        flat = graph.reshape(x, (n, c, d, h * w))
        y = _pool(graph, flat, kind, _part(sliding, slice(1)), ceil, count_pad)
        planes = graph.reshape(y, (n, c * y.shape[2], h, w))
        z = _pool(graph, planes, kind, _part(sliding, slice(1, 3)), ceil, count_pad)
        return graph.reshape(z, (*y.shape[:3], *z.shape[2:]))
    image = _to_image(graph, x)
    declared = _window(image, sliding)
    if declared == ops.Window():
        return x
    window = rounded_up((image.shape[1], image.shape[2]), declared) if ceil else declared
    top, left, bottom, right = map(min, declared.padding, window.padding)
    counted = (top, left, bottom, right) if count_pad else ops.NO_PADDING
    return _from_image(graph, graph.pool(image, kind, window, counted), x.rank)


@operator("MaxPool")
def max_pool(
    graph: OnnxBuilder, x: Operand, *, ceil_mode: int = 0, storage_order: int = 0, sliding: Sliding
) -> Value:
    x = graph.value(x)
    return graph.convert(_pool(graph, x, "max", sliding, ceil_mode), x.tensor.quant)


@operator("AveragePool")
def average_pool(
    graph: OnnxBuilder,
    x: Value,
    *,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    sliding: Sliding,
) -> Value:
    return _pool(graph, x, "average", sliding, ceil_mode, count_include_pad)


@operator("GlobalAveragePool")
def global_average_pool(graph: OnnxBuilder, x: Value) -> Value:
    return graph.reduce(x, "mean", range(2, x.rank))


@operator("GlobalMaxPool")
def global_max_pool(graph: OnnxBuilder, x: Value) -> Value:
    return graph.reduce(x, "max", range(2, x.rank))
