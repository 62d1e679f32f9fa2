"""Reductions, normalisations and softmax."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from convlet.errors import ConvletError
from convlet.formats.onnx.builder import Ints, OnnxBuilder, Operand
from convlet.formats.onnx.registry import operator
from convlet.graph import Array, Value
from convlet.graph import operators as ops

_Reduction = Callable[[OnnxBuilder, Value, Sequence[int]], Value]


def _negated(graph: OnnxBuilder, x: Value) -> Value:
    return graph.binary("mul", x, -1.0)


def _sum_square(graph: OnnxBuilder, x: Value, axes: Sequence[int]) -> Value:
    return graph.reduce(graph.binary("mul", x, x), "sum", axes)


_REDUCTIONS: dict[str, _Reduction] = {
    "ReduceL1": lambda graph, x, axes: graph.reduce(graph.unary(x, "abs"), "sum", axes),
    "ReduceL2": lambda graph, x, axes: graph.unary(_sum_square(graph, x, axes), "sqrt"),
    "ReduceMax": lambda graph, x, axes: graph.reduce(x, "max", axes),
    "ReduceMean": lambda graph, x, axes: graph.reduce(x, "mean", axes),
    "ReduceMin": lambda graph, x, axes: _negated(
        graph, graph.reduce(_negated(graph, x), "max", axes)
    ),
    "ReduceSum": lambda graph, x, axes: graph.reduce(x, "sum", axes),
    "ReduceSumSquare": _sum_square,
}


def _register_reduction(name: str, reduction: _Reduction) -> None:
    @operator(name)
    def apply(
        graph: OnnxBuilder,
        x: Operand,
        axes: Ints = (),
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Operand:
        every = () if noop_with_empty_axes else range(len(x.shape))
        chosen = [graph.across(x, axis) for axis in axes or every]
        first_node = len(graph.nodes)
        y = reduction(graph, graph.real(x), chosen)
        y = graph.reshape(
            y, [n for axis, n in enumerate(y.shape) if keepdims or axis not in chosen]
        )
        return y if isinstance(x, Value) else graph.fold([y], first_node)[0].astype(x.dtype)


for _name, _reduction in _REDUCTIONS.items():
    _register_reduction(_name, _reduction)


def _affine(graph: OnnxBuilder, x: Value, scale: Array, shift: Array) -> Value:
    """Scales and shifts by arrays that line up with the axes of `x` from the channels on."""
    shape = scale.shape + (1,) * (x.rank - 1 - scale.ndim)
    if scale.size not in (1, math.prod(x.shape[1 : 1 + scale.ndim])):
        raise ConvletError(f"a scale of shape {scale.shape} does not fit shape {x.shape}")
    return graph.binary("add", graph.binary("mul", x, scale.reshape(shape)), shift.reshape(shape))


def _standardized(graph: OnnxBuilder, x: Value, rows: Sequence[int], epsilon: float) -> Value:
    """Normalises what is left of `x` after leading axes of the sizes `rows`."""
    flat = graph.reshape(x, (*rows, x.tensor.size // math.prod(rows)))
    return graph.reshape(graph.layer_norm(flat, epsilon), x.shape)


def _moments(graph: OnnxBuilder, x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    mean = graph.reduce(x, "mean", axes)
    centred = graph.binary("sub", x, mean)
    return mean, graph.reduce(graph.binary("mul", centred, centred), "mean", axes)


@operator("BatchNormalization")
def batch_normalization(
    graph: OnnxBuilder,
    x: Value,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Value | list[Value]:
    """The shapes already say what `spatial` does: some exporters set it to 0 by mistake."""
    if training_mode:  # PyTorch standardises weights this way
        own = _moments(graph, x, [graph.across(x, axis) for axis in (0, *range(2, x.rank))])
        deviation = graph.unary(graph.binary("add", own[1], epsilon), "sqrt")
        y = graph.binary("div", graph.binary("sub", x, own[0]), deviation)
        news = (graph.binary("mul", graph.reshape(m, mean.shape), 1 - momentum) for m in own)
        running = map(
            functools.partial(graph.binary, "add"), news, (mean * momentum, variance * momentum)
        )
        return [_affine(graph, y, scale, bias), *running]
    if len({a.shape for a in (scale, bias, mean, variance)}) > 1:
        raise ConvletError("its scale, bias, mean and variance differ in shape")
    factor = scale / np.sqrt(variance.astype(np.float64) + epsilon)
    if not spatial and factor.size == math.prod(x.shape[1:]):
        factor = factor.reshape(x.shape[1:])
    return _affine(graph, x, factor, bias.ravel() - mean.ravel() * factor.ravel())


@operator("InstanceNormalization")
def instance_normalization(
    graph: OnnxBuilder, x: Value, scale: Array, bias: Array, *, epsilon: float = 1e-5
) -> Value:
    return _affine(graph, _standardized(graph, x, x.shape[:2], epsilon), scale, bias)


@operator("GroupNormalization")
def group_normalization(
    graph: OnnxBuilder,
    x: Value,
    scale: Array,
    bias: Array,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    y = _standardized(graph, x, (x.shape[0], num_groups), epsilon)
    repeats = x.shape[1] // scale.size  # before opset 21 there is one scale for each group
    graph.spend([repeats, bias.size + scale.size])
    return _affine(graph, y, scale.repeat(repeats), bias.repeat(repeats))


@operator("LayerNormalization")
def layer_normalization(
    graph: OnnxBuilder,
    x: Value,
    scale: Operand,
    bias: Operand | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    axes = range(graph.across(x, axis), x.rank)
    y = _standardized(graph, x, x.shape[: axes.start], epsilon)
    if isinstance(scale, Value) or np.any(scale != 1):
        y = graph.combine("mul", y, scale)
    y = y if bias is None else graph.combine("add", y, bias)
    if graph.results == 1:
        return [y]
    mean, variance = _moments(graph, x, axes)
    deviation = graph.unary(graph.binary("add", variance, epsilon), "sqrt")
    return [y, mean, graph.binary("div", 1.0, deviation)]


@operator("RMSNormalization")
def rms_normalization(
    graph: OnnxBuilder,
    x: Value,
    scale: Operand,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    axes = range(graph.across(x, axis), x.rank)
    energy = graph.reduce(graph.binary("mul", x, x), "mean", axes)
    y = graph.binary("div", x, graph.unary(graph.binary("add", energy, epsilon), "sqrt"))
    return graph.combine("mul", y, scale)


@operator("LpNormalization")
def lp_normalization(graph: OnnxBuilder, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    if p not in (1, 2):
        raise ConvletError(f"p is 1 or 2, not {p}")
    norm = _REDUCTIONS[f"ReduceL{p}"](graph, x, [graph.across(x, axis)])
    return graph.binary("div", x, graph.clamp(norm, 1e-37))  # zeros stay zeros


@operator("LRN")
def lrn(
    graph: OnnxBuilder,
    x: Value,
    *,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
) -> Value:
    op = ops.LocalResponseNorm((size - 1) // 2, size // 2, alpha / size, beta, bias)
    return graph.local_response_norm(x, op, 1)


def _as_rows(graph: OnnxBuilder, x: Value, axis: int | None, opset: int) -> tuple[Value, int]:
    """Before opset 13, a softmax spans every axis from `axis` on, and that defaults to 1."""
    if opset >= 13:
        return x, graph.across(x, -1 if axis is None else axis)
    axis = graph.across(x, 1 if axis is None else axis)
    return graph.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:]))), axis


def softmax_in(graph: OnnxBuilder, x: Value, axis: int | None, opset: int) -> Value:
    return graph.reshape(graph.softmax(*_as_rows(graph, x, axis, opset)), x.shape)


@operator("Softmax")
def softmax(graph: OnnxBuilder, x: Value, *, axis: int | None = None) -> Value:
    return softmax_in(graph, x, axis, graph.opset)


@operator("LogSoftmax")
def log_softmax(graph: OnnxBuilder, x: Value, *, axis: int | None = None) -> Value:
    rows, axis = _as_rows(graph, x, axis, graph.opset)
    shifted = graph.binary("sub", rows, graph.reduce(rows, "max", [axis]))
    total = graph.reduce(graph.unary(shifted, "exp"), "sum", [axis])
    return graph.reshape(graph.binary("sub", shifted, graph.unary(total, "log")), x.shape)
