"""ncnn's activations, and its arithmetic on each element."""

import math
from collections.abc import Callable
from functools import partial

from convlet.formats import channels_first, composite
from convlet.formats.importing import Choices
from convlet.formats.ncnn.layer import Layer, operator
from convlet.formats.ncnn.param import UNSET
from convlet.graph import Builder, Value
from convlet.graph.operators import BinaryKind, UnaryKind

_BINARY: Choices[BinaryKind] = Choices(
    "operation",
    {
        0: "add",
        1: "sub",
        2: "mul",
        3: "div",
        4: "max",
        5: "min",
        6: "pow",
        7: "sub",
        8: "div",
        9: "pow",
    },
)
_FIRST_REVERSED = 7
_ELTWISE: Choices[BinaryKind] = Choices("operation", {0: "mul", 1: "add", 2: "max"})


def mish(graph: Builder, x: Value) -> Value:
    return graph.binary("mul", x, graph.unary(graph.unary(x, "softplus"), "tanh"))


def hard_swish(graph: Builder, x: Value, alpha: float, beta: float) -> Value:
    if math.isclose(alpha, 1 / 6, rel_tol=1e-5) and beta == 0.5:  # a sixth, printed to six digits
        return graph.unary(x, "hard_swish")
    return graph.binary("mul", x, graph.unary(x, "hard_sigmoid", alpha, beta))


_FUSED: Choices[Callable[..., Value]] = Choices(
    "activation",
    {
        0: lambda graph, x, *_: x,
        1: lambda graph, x, *_: graph.clamp(x, 0),
        2: composite.relu,
        3: Builder.clamp,
        4: lambda graph, x, *_: graph.unary(x, "sigmoid"),
        5: lambda graph, x, *_: mish(graph, x),
        6: hard_swish,
    },
)
_UNARY: Choices[Callable[[Builder, Value], Value]] = Choices(
    "operation",
    {
        0: lambda graph, x: graph.unary(x, "abs"),
        1: lambda graph, x: composite.affine(graph, x, -1),
        4: lambda graph, x: composite.power(graph, x, 2),
        5: lambda graph, x: graph.unary(x, "sqrt"),
        6: composite.rsqrt,
        7: lambda graph, x: graph.unary(x, "exp"),
        8: lambda graph, x: graph.unary(x, "log"),
        15: lambda graph, x: graph.binary("div", 1.0, x),
        16: lambda graph, x: graph.unary(x, "tanh"),
    },
)


def fused_activation(graph: Builder, layer: Layer, x: Value) -> Value:
    return _FUSED[layer.integer(9)](graph, x, *layer.reals(10))


def plain(kind: UnaryKind, graph: Builder, _: Layer, x: Value) -> Value:
    return graph.unary(x, kind)


operator.update(
    AbsVal=partial(plain, "abs"),
    BNLL=partial(plain, "softplus"),
    Erf=partial(plain, "erf"),
    Sigmoid=partial(plain, "sigmoid"),
    Softplus=partial(plain, "softplus"),
    Swish=partial(plain, "silu"),
    TanH=partial(plain, "tanh"),
    Clip=lambda graph, p, x: graph.clamp(x, p.real(0, -math.inf), p.real(1, math.inf)),
    Dropout=lambda graph, p, x: composite.affine(graph, x, p.real(0, 1)),
    ELU=lambda graph, p, x: graph.unary(x, "elu", p.real(0, 0.1)),
    GELU=lambda graph, p, x: graph.unary(x, "gelu_tanh" if p.integer(0) else "gelu"),
    HardSigmoid=lambda graph, p, x: graph.unary(x, "hard_sigmoid", p.real(0, 0.2), p.real(1, 0.5)),
    HardSwish=lambda graph, p, x: hard_swish(graph, x, p.real(0, 0.2), p.real(1, 0.5)),
    Mish=lambda graph, p, x: mish(graph, x),
    ReLU=lambda graph, p, x: composite.relu(graph, x, p.real(0)),
    UnaryOp=lambda graph, p, x: _UNARY[p.integer(0)](graph, x),
)


@operator("PReLU")
def prelu(graph: Builder, layer: Layer, x: Value) -> Value:
    return channels_first.channelwise(graph, "prelu", x, layer.weights.plain(layer.integer(0)))


@operator("Power")
def power(graph: Builder, layer: Layer, x: Value) -> Value:
    x = composite.affine(graph, x, layer.real(1, 1), layer.real(2))
    return composite.power(graph, x, layer.real(0, 1))


@operator("Bias")
def bias(graph: Builder, layer: Layer, x: Value) -> Value:
    return channels_first.channelwise(graph, "add", x, layer.weights.plain(layer.integer(0)))


@operator("Scale")
def scale(graph: Builder, layer: Layer, x: Value, factor: Value | None = None) -> Value:
    if factor and layer.integer(0) == UNSET:
        return graph.binary(
            "mul", x, graph.reshape(factor, channels_first.from_axis(x, x.shape[1:2]))
        )
    y = channels_first.channelwise(graph, "mul", x, layer.weights.plain(layer.integer(0)))
    return bias(graph, layer, y) if layer.integer(1) else y


@operator("Eltwise")
def eltwise(graph: Builder, layer: Layer, *parts: Value) -> Value:
    return channels_first.eltwise(graph, _ELTWISE[layer.integer(0)], parts, layer.reals(1))


@operator("BinaryOp")
def binary_op(graph: Builder, layer: Layer, a: Value, b: Value | None = None) -> Value:
    if b is None:
        b = graph.constant(layer.real(2))
    else:
        a, b = _align(graph, a, b), _align(graph, b, a)
    code = layer.integer(0)
    return graph.binary(_BINARY[code], *((b, a) if code >= _FIRST_REVERSED else (a, b)))


def _align(graph: Builder, x: Value, other: Value) -> Value:
    """ncnn matches outer axes where NumPy matches inner ones. A vector may match either."""
    if x.rank == 2 and x.shape[1] != other.shape[1]:
        return x
    return graph.reshape(x, channels_first.from_axis(other, x.shape, 0))
