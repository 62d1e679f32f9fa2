"""Caffe's layers, with the few that published classifiers take from its forks."""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Literal

from convlet.errors import ConvletError
from convlet.formats import channels_first, composite
from convlet.formats.caffe.schema import enum_name
from convlet.formats.importing import Choices, Operators, no_weights
from convlet.graph import Array, Builder, Value
from convlet.graph import operators as ops

operator = Operators()

_POOLS: Choices[Literal["max", "average"]] = Choices("pooling method", {0: "max", 1: "average"})


@dataclass(frozen=True)
class Layer:
    spec: Any  # its message in the prototxt
    blobs: list[Array]
    source: str | None  # the name of the caffemodel

    def blob(self, index: int, *shape: int) -> Array:
        """Axes of size one do not count: old files give every blob four axes."""
        if self.source is None:
            raise no_weights(".caffemodel")
        if index >= len(self.blobs):
            raise ConvletError(f"{self.source} lacks its weights; is it for another network?")
        blob = self.blobs[index]
        if not shape:
            return blob.ravel()
        if [n for n in blob.shape if n != 1] != [n for n in shape if n != 1]:
            raise ConvletError(
                f"it needs weights of shape {shape}, but those in {self.source} are {blob.shape}"
            )
        return blob.reshape(shape)


@operator("Convolution", "ConvolutionDepthwise", "DepthwiseConvolution")
def convolution(graph: Builder, layer: Layer, x: Value) -> Value:
    p = layer.spec.convolution_param
    channels, _, _ = channels_first.image_shape(x)
    groups = channels if layer.spec.type == "ConvolutionDepthwise" else p.group
    if p.axis != 1 or groups < 1:
        raise ConvletError(f"axis {p.axis} with {groups} groups is not supported")
    window = replace(_window(p), dilation=_pair(p.dilation, 1))
    weights = layer.blob(0, p.num_output, channels // groups, *window.kernel)
    bias = layer.blob(1, p.num_output) if p.bias_term else None
    return channels_first.conv(graph, x, weights, bias, window, groups)


@operator("InnerProduct")
def inner_product(graph: Builder, layer: Layer, x: Value) -> Value:
    p = layer.spec.inner_product_param
    x = channels_first.flatten(graph, x, graph.axis(x, p.axis))
    shape = p.num_output, x.shape[-1]
    weights = layer.blob(0, *shape[::-1]).T if p.transpose else layer.blob(0, *shape)
    return graph.dense(x, weights, layer.blob(1, p.num_output) if p.bias_term else None)


@operator("Pooling")
def pooling(graph: Builder, layer: Layer, x: Value) -> Value:
    """Rounds the output size up. An average counts the declared padding, but none beyond it."""
    p = layer.spec.pooling_param
    size = channels_first.image_shape(x)[1:]
    window = ops.Window(size) if p.global_pooling else _window(p)
    ceil = p.ceil_mode and enum_name(p, "round_mode") == "CEIL"
    before, after = window.padding[:2], []
    for n, kernel, stride, pad in zip(size, window.kernel, window.stride, before, strict=True):
        last = (n + 2 * pad - kernel + (stride - 1) * ceil) // stride * stride
        if any(before) and last >= n + pad:  # a last window would start in the padding
            last -= stride
        after.append(max(last + kernel - n - pad, 0))
    padded = replace(window, padding=(*before, after[0], after[1]))
    counted = (*before, min(before[0], after[0]), min(before[1], after[1]))
    return channels_first.pool(graph, x, _POOLS[p.pool], padded, counted)


@operator("BatchNorm")
def batch_norm(graph: Builder, layer: Layer, x: Value) -> Value:
    """The blobs are running sums and their count. Gain and bias are a Scale layer."""
    p = layer.spec.batch_norm_param
    if not p.use_global_stats:
        raise ConvletError("use_global_stats is false, as for training; set it to true")
    if len(layer.blobs) > 3:
        raise ConvletError("its weights are from a fork of Caffe that puts the scale among them")
    count = layer.blob(2, 1).item()
    mean, variance = (layer.blob(i, x.shape[1]) * (1 / count if count else 0) for i in (0, 1))
    return channels_first.batch_norm(graph, x, mean, variance + p.eps)


@operator("Scale")
def scale(graph: Builder, layer: Layer, x: Value, factor: Value | None = None) -> Value:
    p = layer.spec.scale_param
    spread = _broadcast_operand(graph, layer, p, x, factor)
    y = graph.binary("mul", x, spread)
    if not p.bias_term:
        return y
    return graph.binary("add", y, layer.blob(0 if factor else 1, *spread.shape))


@operator("Bias")
def bias(graph: Builder, layer: Layer, x: Value, term: Value | None = None) -> Value:
    return graph.binary("add", x, _broadcast_operand(graph, layer, layer.spec.bias_param, x, term))


@operator("Eltwise")
def eltwise(graph: Builder, layer: Layer, *parts: Value) -> Value:
    p = layer.spec.eltwise_param
    kinds: tuple[ops.BinaryKind, ...] = ("mul", "add", "max")
    return channels_first.eltwise(graph, kinds[p.operation], parts, p.coeff)


@operator("Axpy")
def axpy(graph: Builder, _: Layer, a: Value, x: Value, y: Value) -> Value:
    a = graph.reshape(a, channels_first.from_axis(x, a.shape, 0))
    return graph.binary("add", graph.binary("mul", x, a), y)


@operator("LRN")
def lrn(graph: Builder, layer: Layer, x: Value) -> Value:
    p = layer.spec.lrn_param
    across = enum_name(p, "norm_region") == "ACROSS_CHANNELS"
    return channels_first.lrn(graph, x, across, p.local_size, p.alpha, p.beta, p.k if across else 1)


@operator("Softmax")
def softmax(graph: Builder, layer: Layer, x: Value) -> Value:
    return graph.softmax(x, layer.spec.softmax_param.axis)


@operator("Power")
def power(graph: Builder, layer: Layer, x: Value) -> Value:
    p = layer.spec.power_param
    return composite.power(graph, composite.affine(graph, x, p.scale, p.shift), p.power)


@operator("Exp")
def exp(graph: Builder, layer: Layer, x: Value) -> Value:
    p = layer.spec.exp_param
    factor = _log_of_base(p)
    return graph.unary(composite.affine(graph, x, p.scale * factor, p.shift * factor), "exp")


@operator("Log")
def log(graph: Builder, layer: Layer, x: Value) -> Value:
    p = layer.spec.log_param
    y = graph.unary(composite.affine(graph, x, p.scale, p.shift), "log")
    return composite.affine(graph, y, 1 / _log_of_base(p))


@operator("Swish")
def swish(graph: Builder, layer: Layer, x: Value) -> Value:
    beta = layer.spec.swish_param.beta
    return composite.affine(graph, graph.unary(composite.affine(graph, x, beta), "silu"), 1 / beta)


def function(kind: ops.UnaryKind, graph: Builder, _: Layer, x: Value) -> Value:
    return graph.unary(x, kind)


operator.update(
    AbsVal=partial(function, "abs"),
    BNLL=partial(function, "softplus"),
    Sigmoid=partial(function, "sigmoid"),
    TanH=partial(function, "tanh"),
    Clip=lambda graph, layer, x: graph.clamp(
        x, layer.spec.clip_param.min, layer.spec.clip_param.max
    ),
    ELU=lambda graph, layer, x: graph.unary(x, "elu", layer.spec.elu_param.alpha),
    PReLU=lambda graph, layer, x: channels_first.channelwise(graph, "prelu", x, layer.blob(0)),
    ReLU=lambda graph, layer, x: composite.relu(graph, x, layer.spec.relu_param.negative_slope),
    ReLU6=lambda graph, layer, x: graph.clamp(x, 0, 6),
    Dropout=lambda graph, layer, x: x,
    Silence=lambda graph, layer, *unused: [],
    Split=lambda graph, layer, x: [x] * len(layer.spec.top),
)


@operator("Concat")
def concat(graph: Builder, layer: Layer, *parts: Value) -> Value:
    p = layer.spec.concat_param
    return graph.concat(parts, p.concat_dim if p.HasField("concat_dim") else p.axis)


@operator("Slice")
def slice_(graph: Builder, layer: Layer, x: Value) -> list[Value]:
    p = layer.spec.slice_param
    axis = graph.axis(x, p.slice_dim if p.HasField("slice_dim") else p.axis)
    if not p.slice_point:
        return composite.split_evenly(graph, x, axis, len(layer.spec.top))
    edges = pairwise([0, *p.slice_point, x.shape[axis]])
    return composite.split(graph, x, axis, [stop - start for start, stop in edges])


@operator("Flatten")
def flatten(graph: Builder, layer: Layer, x: Value) -> Value:
    p = layer.spec.flatten_param
    first, last = graph.axis(x, p.axis), graph.axis(x, p.end_axis)
    return composite.reshape(graph, x, (*x.shape[:first], -1, *x.shape[last + 1 :]))


@operator("Reshape")
def reshape(graph: Builder, layer: Layer, x: Value) -> Value:
    p = layer.spec.reshape_param
    start = range(x.rank + 1)[p.axis]
    stop = x.rank if p.num_axes == -1 else start + p.num_axes
    sizes = [n or x.shape[start + i] for i, n in enumerate(p.shape.dim)]
    return composite.reshape(graph, x, (*x.shape[:start], *sizes, *x.shape[stop:]))


@operator("Permute")
def permute(graph: Builder, layer: Layer, x: Value) -> Value:
    order = list(layer.spec.permute_param.order)
    return graph.transpose(x, order + [axis for axis in range(x.rank) if axis not in order])


@operator("ShuffleChannel")
def shuffle_channel(graph: Builder, layer: Layer, x: Value) -> Value:
    return channels_first.shuffle_channels(graph, x, layer.spec.shuffle_channel_param.group)


def _pair(values: Any, default: int) -> ops.Pair:
    if len(values) > 2:
        raise ConvletError(f"{len(values)} spatial axes are not supported")
    return (values[0], values[-1]) if values else (default, default)


def _window(p: Any) -> ops.Window:
    def setting(name: str, values: Any, default: int) -> ops.Pair:
        if p.HasField(f"{name}_h") or p.HasField(f"{name}_w"):
            return getattr(p, f"{name}_h"), getattr(p, f"{name}_w")
        return _pair(values, default)

    kernel, stride = setting("kernel", p.kernel_size, 0), setting("stride", p.stride, 1)
    if min(*kernel, *stride) < 1:
        raise ConvletError(f"kernel {kernel} and stride {stride} must be positive")
    pad = setting("pad", p.pad, 0)
    return ops.Window(kernel, stride, padding=(*pad, *pad))


def _broadcast_operand(
    graph: Builder, layer: Layer, p: Any, x: Value, given: Value | None
) -> Value:
    """The second input of Scale or Bias, or else its first blob, shaped to broadcast over `x`."""
    axis = graph.axis(x, p.axis)
    if given is None:
        stop = None if p.num_axes == -1 else axis + p.num_axes
        given = graph.constant(layer.blob(0, *x.shape[axis:stop]))
    return graph.reshape(given, channels_first.from_axis(x, given.shape, axis))


def _log_of_base(p: Any) -> float:
    return 1.0 if p.base == -1 else math.log(p.base)
