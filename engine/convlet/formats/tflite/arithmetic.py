"""The TFLite operators that compute."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Literal

import numpy as np

from convlet.errors import ConvletError
from convlet.formats import composite
from convlet.formats.importing import Choices
from convlet.formats.tflite.file import Constant, Options
from convlet.formats.tflite.operands import Operand, constant, integers, operator, value
from convlet.graph import Array, Builder, Value
from convlet.graph import operators as ops

_IS_SAME = Choices("padding", {0: True, 1: False})

FUNCTIONS: dict[str, Callable[[Builder, Value], Value]] = {
    "ABS": lambda graph, x: graph.unary(x, "abs"),
    "ELU": lambda graph, x: graph.unary(x, "elu", 1),
    "EXP": lambda graph, x: graph.unary(x, "exp"),
    "HARD_SWISH": lambda graph, x: graph.unary(x, "hard_swish"),
    "LOG": lambda graph, x: graph.unary(x, "log"),
    "LOG_SOFTMAX": composite.log_softmax,
    "LOGISTIC": lambda graph, x: graph.unary(x, "sigmoid"),
    "NEG": lambda graph, x: composite.affine(graph, x, -1),
    "RELU": lambda graph, x: graph.clamp(x, 0),
    "RELU6": lambda graph, x: graph.clamp(x, 0, 6),
    "RELU_0_TO_1": lambda graph, x: graph.clamp(x, 0, 1),
    "RELU_N1_TO_1": lambda graph, x: graph.clamp(x, -1, 1),
    "RSQRT": composite.rsqrt,
    "SQRT": lambda graph, x: graph.unary(x, "sqrt"),
    "SQUARE": lambda graph, x: composite.power(graph, x, 2),
    "TANH": lambda graph, x: graph.unary(x, "tanh"),
}
_BINARY: dict[str, ops.BinaryKind] = {
    "ADD": "add",
    "SUB": "sub",
    "MUL": "mul",
    "DIV": "div",
    "MAXIMUM": "max",
    "MINIMUM": "min",
    "POW": "pow",
    "PRELU": "prelu",
}


def function(name: str, graph: Builder, _: Options, x: Value) -> Value:
    return FUNCTIONS[name](graph, x)


def binary(kind: ops.BinaryKind, graph: Builder, _: Options, a: Value, b: Operand) -> Value:
    return graph.binary(kind, a, value(graph, b))


def pool(kind: Literal["max", "average"], graph: Builder, options: Options, x: Value) -> Value:
    return graph.pool(
        x, kind, _window(x, (options["FilterHeight"], options["FilterWidth"]), options)
    )


def reduction(
    kind: Literal["mean", "sum", "max"], graph: Builder, options: Options, x: Value, axes: Operand
) -> Value:
    return graph.reduce(x, kind, integers(axes), options["KeepDims"])


operator.update({name: partial(function, name) for name in FUNCTIONS})
operator.update({name: partial(binary, kind) for name, kind in _BINARY.items()})
operator.update(
    AVERAGE_POOL_2D=partial(pool, "average"),
    MAX_POOL_2D=partial(pool, "max"),
    MEAN=partial(reduction, "mean"),
    SUM=partial(reduction, "sum"),
    REDUCE_MAX=partial(reduction, "max"),
)


@operator("CONV_2D")
def conv(
    graph: Builder, options: Options, x: Value, filters: Operand, bias: Operand | None = None
) -> Value:
    return _convolve(graph, options, x, _weights(x, filters, (0, 1, 2, 3)), bias)


@operator("DEPTHWISE_CONV_2D")
def depthwise(
    graph: Builder, options: Options, x: Value, filters: Operand, bias: Operand | None = None
) -> Value:
    return _convolve(graph, options, x, _weights(x, filters, (3, 1, 2, 0)), bias)


@operator("FULLY_CONNECTED")
def fully_connected(
    graph: Builder, options: Options, x: Value, matrix: Operand, bias: Operand | None = None
) -> Value:
    if options["WeightsFormat"]:
        raise ConvletError("shuffled weights are not supported")
    rows = x if options["KeepNumDims"] else composite.reshape(graph, x, (-1, matrix.shape[1]))
    if isinstance(matrix, Value):  # how converters write a product with one computed matrix
        y = composite.matmul(graph, rows, graph.swap_last(matrix))
        return y if bias is None else graph.binary("add", y, value(graph, bias))
    weights = _weights(x, matrix, (0, 1))
    return graph.dense(rows, weights, _bias(x, weights, bias))


@operator("BATCH_MATMUL")
def batch_matmul(graph: Builder, options: Options, x: Value, other: Operand) -> Value:
    x = graph.swap_last(x) if options["AdjX"] else x
    if isinstance(other, Constant) and len(other.shape) == 2:
        return graph.dense(x, _weights(x, other, (0, 1) if options["AdjY"] else (1, 0)))
    y = value(graph, other)
    return composite.matmul(graph, x, graph.swap_last(y) if options["AdjY"] else y)


@operator("ADD_N")
def add_n(graph: Builder, _: Options, *parts: Operand) -> Value:
    return reduce(partial(graph.binary, "add"), [value(graph, part) for part in parts])


@operator("SQUARED_DIFFERENCE")
def squared_difference(graph: Builder, _: Options, a: Value, b: Operand) -> Value:
    return composite.power(graph, graph.binary("sub", a, value(graph, b)), 2)


@operator("LEAKY_RELU")
def leaky_relu(graph: Builder, options: Options, x: Value) -> Value:
    return composite.relu(graph, x, options["Alpha"])


@operator("GELU")
def gelu(graph: Builder, options: Options, x: Value) -> Value:
    return graph.unary(x, "gelu_tanh" if options["Approximate"] else "gelu")


@operator("SOFTMAX")
def softmax(graph: Builder, options: Options, x: Value) -> Value:
    return graph.softmax(composite.affine(graph, x, options["Beta"]))


@operator("L2_NORMALIZATION")
def l2_normalization(graph: Builder, _: Options, x: Value) -> Value:
    length = graph.unary(graph.reduce(composite.power(graph, x, 2), "sum", [-1]), "sqrt")
    return graph.binary("div", x, graph.clamp(length, 1e-6))


@operator("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(graph: Builder, options: Options, x: Value) -> Value:
    fields = (options[name] for name in ("Radius", "Radius", "Alpha", "Beta", "Bias"))
    return graph.local_response_norm(x, ops.LocalResponseNorm(*fields))


@operator("QUANTIZE", "DEQUANTIZE")
def requantize(graph: Builder, _: Options, x: Value) -> Value:
    return x


@operator("CAST")
def cast(graph: Builder, _: Options, x: Value) -> Value:
    """Gives the stored integers, whatever they stand for."""
    quant = x.tensor.quant
    return composite.affine(graph, x, 1 / quant.scale, quant.zero) if quant else x


def _convolve(
    graph: Builder, options: Options, x: Value, weights: ops.Weights, bias: Operand | None
) -> Value:
    _, height, width, inputs = weights.values.shape
    window = _window(x, (height, width), options)
    geometry = window.stride, window.padding, window.dilation
    return graph.conv(x, weights, _bias(x, weights, bias), *geometry, x.shape[-1] // inputs)


def _window(x: Value, kernel: ops.Pair, options: Options) -> ops.Window:
    dilation = options.get("DilationHFactor", 1), options.get("DilationWFactor", 1)
    window = ops.Window(kernel, (options["StrideH"], options["StrideW"]), dilation)
    if not _IS_SAME[options["Padding"]]:
        return window
    return replace(window, padding=ops.same_padding((x.shape[1], x.shape[2]), window))


def _weights(x: Value, operand: Operand, order: tuple[int, ...]) -> ops.Weights:
    """`order` puts the outputs first and the inputs last."""
    stored = constant(operand)
    if stored.data.dtype == np.uint8 and not x.tensor.quant and not np.any(np.asarray(stored.zero)):
        # The first dynamic-range converter declared its signed weights as unsigned.
        stored = replace(stored, data=stored.data.view(np.int8))
    if _per_output(stored, order[0]):
        return ops.Weights(stored.data.transpose(order), stored.scale, stored.zero)
    return ops.Weights(stored.real().transpose(order))


def _per_output(stored: Constant, axis: int) -> bool:
    if stored.scale is None or stored.data.itemsize != 1:
        return False
    return stored.scale.size == 1 or stored.axis == axis


def _bias(x: Value, weights: ops.Weights, operand: Operand | None) -> Array | None:
    """LiteRT adds an integer bias to the integer sums, whatever scale it declares."""
    if operand is None:
        return None
    bias = constant(operand)
    if x.tensor.quant and weights.scale is not None and bias.data.dtype.kind == "i":
        return np.asarray(bias.data * weights.scale.astype(np.float64) * x.tensor.quant.scale)
    return bias.real()
