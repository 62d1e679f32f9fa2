"""Keras's layers that have weights, slide a window, or move data."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from typing import Any, Literal, TypeAlias

import numpy as np

from convlet.errors import ConvletError
from convlet.formats import composite
from convlet.formats.keras.activations import activate
from convlet.formats.keras.network import Layer, operator
from convlet.graph import Array, Builder, Value
from convlet.graph import operators as ops

Function: TypeAlias = Callable[[Builder, Layer, Value], Value]

_RANDOM = (
    *("Brightness", "ColorJitter", "Contrast", "Erasing", "Flip", "GaussianBlur", "Grayscale"),
    *("Height", "Hue", "Perspective", "Rotation", "Saturation", "Sharpness", "Shear"),
    *("Translation", "Width", "Zoom"),
)


def on_images(function: Function) -> Function:
    """Lets a function for channels-last images serve a layer with either `data_format`."""

    @wraps(function)
    def apply(graph: Builder, layer: Layer, x: Value) -> Value:
        if x.rank != 4:
            raise ConvletError(f"expected rows, columns and channels, not shape {x.shape}")
        if layer.get("data_format") != "channels_first":
            return function(graph, layer, x)
        y = function(graph, layer, graph.to_nhwc(x))
        return graph.to_nchw(y) if y.rank == 4 else y

    return apply


@operator(
    *("InputLayer", "Identity", "ActivityRegularization", "GaussianNoise"),
    *("Dropout", "AlphaDropout", "GaussianDropout", "SpatialDropout2D"),
    *(f"Random{change}" for change in _RANDOM),
)
def identity(graph: Builder, layer: Layer, x: Value) -> Value:
    """These do something only in training."""
    return x


@operator("Conv2D")
@on_images
def conv(graph: Builder, layer: Layer, x: Value) -> Value:
    kernel, bias = layer.weights(kernel=True, bias=layer["use_bias"])
    y = _convolve(graph, layer, x, kernel.transpose(3, 0, 1, 2), bias, layer.get("groups", 1))
    return activate(graph, layer, y)


@operator("DepthwiseConv2D")
@on_images
def depthwise(graph: Builder, layer: Layer, x: Value) -> Value:
    kernel, bias = layer.weights(depthwise_kernel=True, bias=layer["use_bias"])
    return activate(graph, layer, _convolve(graph, layer, x, _filters(kernel), bias, x.shape[3]))


@operator("SeparableConv2D")
@on_images
def separable(graph: Builder, layer: Layer, x: Value) -> Value:
    first, second, bias = layer.weights(
        depthwise_kernel=True, pointwise_kernel=True, bias=layer["use_bias"]
    )
    x = _convolve(graph, layer, x, _filters(first), None, x.shape[3])
    return activate(graph, layer, graph.conv(x, second.transpose(3, 0, 1, 2), bias))


@operator("Dense")
def dense(graph: Builder, layer: Layer, x: Value) -> Value:
    kernel, bias = layer.weights(kernel=True, bias=layer["use_bias"])
    return activate(graph, layer, graph.dense(x, kernel.T, bias))


@operator("BatchNormalization", "BatchNormalizationV1", "BatchNormalizationV2")
def batch_normalization(graph: Builder, layer: Layer, x: Value) -> Value:
    if layer.training and layer.get("trainable", True) and not layer.is_keras_3:
        raise ConvletError(
            "it is called with training=True, so its result depends on the rest of the batch. "
            "Build the model with training=False, and save it again"
        )
    gamma, beta, mean, variance = layer.weights(
        gamma=layer["scale"], beta=layer["center"], moving_mean=True, moving_variance=True
    )
    scale = (1 if gamma is None else gamma) / np.sqrt(variance + np.float64(layer["epsilon"]))
    return _affine(graph, layer, x, scale, (0 if beta is None else beta) - mean * scale)


@operator("LayerNormalization")
def layer_normalization(graph: Builder, layer: Layer, x: Value) -> Value:
    axes = np.ravel(layer["axis"]).tolist()
    if len(axes) != 1 or layer.get("rms_scaling"):
        raise ConvletError("several axes and rms_scaling are not supported")
    gamma, beta = layer.weights(gamma=layer["scale"], beta=layer["center"])
    return graph.layer_norm(x, layer["epsilon"], axes[0], gamma, beta)


@operator("Normalization")
def normalization(graph: Builder, layer: Layer, x: Value) -> Value:
    """Its statistics are weights, unless they were given when it was made."""
    given = [layer.get("mean"), layer.get("variance")]
    mean, variance = layer.weights(mean=True, variance=True) if given[0] is None else given
    mean, std = np.asarray(mean, np.float64), np.maximum(np.sqrt(variance), 1e-7)
    if layer.get("invert"):
        return _affine(graph, layer, x, std, mean)
    return _affine(graph, layer, x, 1 / std, -mean / std)


@operator("Rescaling")
def rescaling(graph: Builder, layer: Layer, x: Value) -> Value:
    scale, offset = (np.asarray(layer.get(key, 0), np.float32) for key in ("scale", "offset"))
    if x.rank == 4 and x.shape[1] == 3 != x.shape[3]:  # by Keras's global data format
        scale, offset = (a.reshape(-1, 1, 1) if a.ndim == 1 else a for a in (scale, offset))
    x = graph.binary("mul", x, scale) if np.any(scale != 1) else x
    return graph.binary("add", x, offset) if np.any(offset) else x


@operator("Resizing")
@on_images
def resizing(graph: Builder, layer: Layer, x: Value) -> Value:
    size, method = (layer["height"], layer["width"]), layer["interpolation"]
    if size == x.shape[1:3]:
        return x
    other_shape = size[0] * x.shape[2] != size[1] * x.shape[1]
    for key in ("antialias", *("crop_to_aspect_ratio", "pad_to_aspect_ratio") * other_shape):
        if layer.get(key):
            raise ConvletError(f"{key} is supported only with --size {size[0]}x{size[1]}")
    if method not in ("bilinear", "nearest"):
        raise ConvletError(f"{method} is supported only with --size {size[0]}x{size[1]}")
    for axis, new in enumerate(size, 1):
        positions = composite.resize_positions(x.shape[axis], new, False, True)
        positions = np.floor(positions + 0.5) if method == "nearest" else positions
        x = composite.resample(graph, x, axis, positions)
    return x


@operator("CenterCrop", "RandomCrop")
@on_images
def centre_crop(graph: Builder, layer: Layer, x: Value) -> Value:
    """Outside training, Keras 2's RandomCrop resizes where Keras 3's takes the centre."""
    size = layer["height"], layer["width"]
    resizes = layer.places[-1].kind == "RandomCrop" and not layer.is_keras_3
    if size != x.shape[1:3] and (resizes or size[0] > x.shape[1] or size[1] > x.shape[2]):
        raise ConvletError(f"it would resize, and is supported with --size {size[0]}x{size[1]}")
    for axis, new in enumerate(size, 1):
        start = (x.shape[axis] - new) // 2
        x = composite.slice_axis(graph, x, axis, slice(start, start + new))
    return x


def pool(kind: Literal["max", "average"], graph: Builder, layer: Layer, x: Value) -> Value:
    return graph.pool(x, kind, _window(layer, x, _pair(layer["pool_size"])))


def global_pool(kind: Literal["max", "mean"], graph: Builder, layer: Layer, x: Value) -> Value:
    return graph.reduce(x, kind, (1, 2), layer.get("keepdims", False))


operator.update(
    AveragePooling2D=on_images(partial(pool, "average")),
    MaxPooling2D=on_images(partial(pool, "max")),
    GlobalAveragePooling2D=on_images(partial(global_pool, "mean")),
    GlobalMaxPooling2D=on_images(partial(global_pool, "max")),
)


@operator("ZeroPadding2D")
@on_images
def zero_padding(graph: Builder, layer: Layer, x: Value) -> Value:
    return graph.pad(x, [(0, 0), *map(_pair, _pair(layer["padding"])), (0, 0)])


@operator("Cropping2D")
@on_images
def cropping(graph: Builder, layer: Layer, x: Value) -> Value:
    for axis, (before, after) in enumerate(map(_pair, _pair(layer["cropping"])), 1):
        x = composite.slice_axis(graph, x, axis, slice(before, x.shape[axis] - after))
    return x


@operator("Flatten")
def flatten(graph: Builder, layer: Layer, x: Value) -> Value:
    if layer.get("data_format") == "channels_first" and x.rank > 2:
        x = graph.transpose(x, (0, *range(2, x.rank), 1))
    return composite.reshape(graph, x, (1, -1))


@operator("Reshape")
def reshape(graph: Builder, layer: Layer, x: Value) -> Value:
    return composite.reshape(graph, x, (1, *map(int, layer["target_shape"])))


@operator("Permute")
def permute(graph: Builder, layer: Layer, x: Value) -> Value:
    return graph.transpose(x, (0, *layer["dims"]))


def _pair(given: Any) -> tuple[Any, Any]:
    first, second = given if isinstance(given, list) else (given, given)
    return first, second


def _window(layer: Layer, x: Value, kernel: ops.Pair) -> ops.Window:
    stride, dilation = _pair(layer.get("strides", [*kernel])), _pair(layer.get("dilation_rate", 1))
    if not all(type(n) is int for n in (*kernel, *stride, *dilation)):
        raise ValueError("a window is not in whole pixels")
    window = ops.Window(kernel, stride, dilation)
    if {"valid": True, "same": False}[layer["padding"].lower()]:
        return window
    return replace(window, padding=ops.same_padding((x.shape[1], x.shape[2]), window))


def _convolve(
    graph: Builder, layer: Layer, x: Value, filters: Array, bias: Array | None, groups: int
) -> Value:
    window = _window(layer, x, (filters.shape[1], filters.shape[2]))
    return graph.conv(x, filters, bias, window.stride, window.padding, window.dilation, int(groups))


def _filters(kernel: Array) -> Array:
    """OHWI, from a depthwise kernel's rows, columns, channels and multiplier."""
    return kernel.reshape(*kernel.shape[:2], -1, 1).transpose(2, 0, 1, 3)


def _affine(graph: Builder, layer: Layer, x: Value, scale: Array, shift: Array) -> Value:
    """x * scale + shift, which vary along the layer's `axis`."""
    axes = {graph.axis(x, axis) for axis in np.ravel(layer.get("axis", [])).tolist()}
    shape = [n if axis in axes else 1 for axis, n in enumerate(x.shape)]
    scale, shift = (a.reshape(shape) if a.size > 1 else a.ravel() for a in (scale, shift))
    return graph.binary("add", graph.binary("mul", x, scale), shift)
