"""ncnn's convolutions, inner products, pooling and normalisation."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from convlet.errors import ConvletError
from convlet.formats import channels_first, composite
from convlet.formats.importing import Choices
from convlet.formats.ncnn import int8
from convlet.formats.ncnn.elementwise import fused_activation
from convlet.formats.ncnn.layer import Layer, operator
from convlet.formats.ncnn.param import UNSET
from convlet.graph import Array, Builder, Value
from convlet.graph import operators as ops

_SAME_UPPER, _SAME_LOWER = -233, -234
_POOLS: Choices[Literal["max", "average"]] = Choices("pooling type", {0: "max", 1: "average"})
_PAD_MODES = Choices("pad mode", dict(enumerate(("full", "valid", "same upper", "same lower"))))


@operator("Convolution", "ConvolutionDepthWise")
def convolution(graph: Builder, layer: Layer, x: Value, *dynamic: Value) -> Value:
    layer.refuse(19, "a weight that depends on the image")
    outputs, groups = layer.integer(0), layer.integer(7, 1)
    window = ops.Window(
        kernel=layer.pair(11, 1),
        stride=layer.pair(13, 3, default=1),
        dilation=layer.pair(12, 2, default=1),
        padding=layer.padding(top=14, left=4, bottom=16, right=15),
    )
    vector = x.rank == 2  # what global pooling gives, in a squeeze-and-excitation block
    x = graph.reshape(x, (*x.shape, 1, 1)) if vector else x
    channels, height, width = channels_first.image_shape(x)
    if (mode := window.padding[1]) in (_SAME_UPPER, _SAME_LOWER):
        window = replace(
            window, padding=ops.same_padding((height, width), window, mode == _SAME_LOWER)
        )
    if fill := layer.real(18):
        top, left, bottom, right = window.padding
        x = graph.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)], fill)
        window = replace(window, padding=ops.NO_PADDING)
    weights = _weights(layer, layer.integer(6), outputs, channels // groups, *window.kernel)
    bias = layer.weights.plain(outputs) if layer.integer(5) else None
    x, kernel = int8.layer_operands(graph, layer, x, weights.transpose(0, 2, 3, 1))
    geometry = window.stride, window.padding, window.dilation
    y = graph.to_nchw(graph.conv(graph.to_nhwc(x), kernel, bias, *geometry, groups))
    y = fused_activation(graph, layer, y)
    return channels_first.flatten(graph, y) if vector else y


@operator("InnerProduct")
def inner_product(graph: Builder, layer: Layer, x: Value) -> Value:
    outputs, count = layer.integer(0), layer.integer(2)
    if x.rank != 3 or x.shape[-1] * outputs != count:  # a matrix that fits is taken row by row
        x = channels_first.flatten(graph, x)
    weights = _weights(layer, count, outputs, x.shape[-1])
    bias = layer.weights.plain(outputs) if layer.integer(1) else None
    x, matrix = int8.layer_operands(graph, layer, x, weights)
    return fused_activation(graph, layer, graph.dense(x, matrix, bias))


@operator("Pooling")
def pooling(graph: Builder, layer: Layer, x: Value) -> Value:
    kind, size = _POOLS[layer.integer(0)], channels_first.image_shape(x)[1:]
    if layer.integer(4):  # global
        return channels_first.flatten(graph, channels_first.pool(graph, x, kind, ops.Window(size)))
    if layer.integer(7):
        return _adaptive_pool(graph, x, kind, layer.pair(18, 8))
    padding = layer.padding(top=13, left=3, bottom=15, right=14)
    window = ops.Window(layer.pair(11, 1), layer.pair(12, 2, default=1), padding=padding)
    mode, count_padding = _PAD_MODES[layer.integer(5)], bool(layer.integer(6))
    if mode == "full":
        spans = zip(window.padded_size(*size), window.kernel, window.stride, strict=True)
        rows, columns = ((kernel - n) % stride for n, kernel, stride in spans)
        padding = (*padding[:2], padding[2] + rows, padding[3] + columns)
    elif mode != "valid":
        # Unlike TensorFlow, ncnn counts this padding in an average whatever the layer asks.
        padding, count_padding = ops.same_padding(size, window, mode == "same lower"), True
    if any(
        n < k
        for n, k in zip(
            replace(window, padding=padding).padded_size(*size), window.kernel, strict=True
        )
    ):
        raise ConvletError(f"its window {window.kernel} is larger than its input")
    counted = padding if count_padding else ops.NO_PADDING
    return channels_first.pool(graph, x, kind, replace(window, padding=padding), counted)


@operator("Reduction")
def reduction(graph: Builder, layer: Layer, x: Value) -> Value:
    names = {0: "sum", 1: "l1", 2: "squares", 3: "mean", 4: "max", 7: "l1", 8: "l2"}
    name = Choices("reduction", names)[layer.integer(0)]
    if layer.axes(3) and not layer.integer(5):
        raise ConvletError("its axes are in a form that ncnn has dropped; convert the model again")
    axes = range(1, x.rank) if layer.integer(1, 1) else layer.axes(3)
    if name in ("l1", "squares", "l2"):
        x = graph.unary(x, "abs") if name == "l1" else composite.power(graph, x, 2)
    kind: Literal["mean", "sum", "max"] = "mean" if name == "mean" else "sum"
    y = graph.reduce(x, "max" if name == "max" else kind, axes, bool(layer.integer(4)))
    y = graph.unary(y, "sqrt") if name == "l2" else y
    return composite.affine(graph, graph.reshape(y, (1, 1)) if y.rank == 1 else y, layer.real(2, 1))


@operator("BatchNorm")
def batch_norm(graph: Builder, layer: Layer, x: Value) -> Value:
    gain, mean, variance, bias = layer.weights.plain(4, layer.integer(0))
    variance = variance + np.float32(layer.real(1))
    variance = np.where(variance == 0, 1e-8, variance)  # as ncnn does for a dead channel
    return channels_first.batch_norm(graph, x, mean, variance, gain, bias)


@operator("LayerNorm")
def layer_norm(graph: Builder, layer: Layer, x: Value) -> Value:
    size = layer.integer(0)
    y = graph.layer_norm(
        composite.reshape(graph, x, (1, -1, size)) if size != x.shape[-1] else x,
        layer.real(1, 1e-3),
    )
    if layer.integer(2, 1):
        gain, bias = layer.weights.plain(2, size)
        y = graph.binary("add", graph.binary("mul", y, gain), bias)
    return graph.reshape(y, x.shape)


@operator("LRN")
def lrn(graph: Builder, layer: Layer, x: Value) -> Value:
    alpha, beta, bias = layer.real(2, 1), layer.real(3, 0.75), layer.real(4, 1)
    return channels_first.lrn(
        graph, x, not layer.integer(0), layer.integer(1, 5), alpha, beta, bias
    )


@operator("Softmax")
def softmax(graph: Builder, layer: Layer, x: Value) -> Value:
    if layer.integer(0) and not layer.integer(1):
        raise ConvletError("its axis is in a form that ncnn has dropped; convert the model again")
    return graph.softmax(x, layer.axis(0))


def _weights(layer: Layer, declared: int, *shape: int) -> Array:
    if math.prod(shape) != declared:
        raise ConvletError(f"it has {declared} weights but its input needs {shape}")
    return layer.weights.tagged(*shape)


def _adaptive_pool(
    graph: Builder, x: Value, kind: Literal["max", "average"], wanted: ops.Pair
) -> Value:
    """PyTorch's windows, which may overlap and differ in size. Each axis is pooled in turn."""
    if wanted == (1, 1):
        return channels_first.pool(graph, x, kind, ops.Window((x.shape[2], x.shape[3])))
    for axis, new in zip((2, 3), wanted, strict=True):
        old = x.shape[axis]
        if new not in (old, UNSET):
            windows = (range(i * old // new, -(-(i + 1) * old // new)) for i in range(new))
            parts = (graph.take(x, axis, window) for window in windows)
            reduced = [graph.reduce(p, "max" if kind == "max" else "mean", [axis]) for p in parts]
            x = graph.concat(reduced, axis)
    return x
