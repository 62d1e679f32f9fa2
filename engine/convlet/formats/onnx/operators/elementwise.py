"""Activations and arithmetic."""

import functools
import math
from collections.abc import Callable

import numpy as np

from convlet.errors import ConvletError
from convlet.formats.onnx import file
from convlet.formats.onnx.builder import Encoded, Floats, OnnxBuilder, Operand
from convlet.formats.onnx.operators.constants import broadcast
from convlet.formats.onnx.registry import operator
from convlet.graph import Array, Quant, Value, reference
from convlet.graph import operators as ops

# The operators that are one of ours under another name. The writer reads these too.
UNARY: dict[str, ops.UnaryKind] = {
    "Erf": "erf",
    "Exp": "exp",
    "HardSwish": "hard_swish",
    "Log": "log",
    "Sigmoid": "sigmoid",
    "Softplus": "softplus",
    "Sqrt": "sqrt",
    "Tanh": "tanh",
}
BINARY: dict[str, ops.BinaryKind] = {
    "Add": "add",
    "Div": "div",
    "Max": "max",
    "Min": "min",
    "Mul": "mul",
    "Pow": "pow",
    "PRelu": "prelu",
    "Sub": "sub",
}


def arithmetic(graph: OnnxBuilder, kind: ops.BinaryKind, a: Operand, b: Operand) -> Operand:
    """Constants keep their type, because most are sizes."""
    if isinstance(a, Value) or isinstance(b, Value):
        return graph.combine(kind, a, b)
    whole = kind == "div" and a.dtype.kind != "f"
    function: Callable[..., Array] = _truncating_divide if whole else reference.BINARY[kind]
    return broadcast(graph, function, a, b).astype(a.dtype, copy=False)


def _truncating_divide(a: Array, b: Array) -> Array:
    return np.asarray((a - np.fmod(a, b)) // b)


def _register_unary(name: str, kind: ops.UnaryKind) -> None:
    @operator(name)
    def apply(graph: OnnxBuilder, x: Value) -> Value:
        return graph.unary(x, kind)


def _register_binary(name: str, kind: ops.BinaryKind) -> None:
    @operator(name)
    def apply(graph: OnnxBuilder, first: Operand, *rest: Operand) -> Operand:
        if len(rest) != 1 and name not in ("Max", "Min", "Sum"):
            raise ConvletError(f"expected two inputs, not {len(rest) + 1}")
        return functools.reduce(functools.partial(arithmetic, graph, kind), rest, first)


for _name, _unary in UNARY.items():
    _register_unary(_name, _unary)
for _name, _binary in BINARY.items():
    _register_binary(_name, _binary)
_register_binary("Sum", "add")


@operator("Mean")
def mean(graph: OnnxBuilder, first: Value, *rest: Operand) -> Value:
    total = functools.reduce(functools.partial(graph.combine, "add"), rest, first)
    return graph.binary("mul", total, 1 / (len(rest) + 1))


@operator("Abs")
def abs_(graph: OnnxBuilder, x: Operand) -> Operand:
    return graph.unary(graph.real(x), "abs") if isinstance(x, Value) else np.abs(x)


@operator("Neg")
def neg(graph: OnnxBuilder, x: Operand) -> Operand:
    return arithmetic(graph, "mul", x, np.array(-1))


@operator("Reciprocal")
def reciprocal(graph: OnnxBuilder, x: Value) -> Value:
    return graph.binary("div", 1.0, x)


@operator("Clip")
def clip(graph: OnnxBuilder, x: Operand, min: float = -math.inf, max: float = math.inf) -> Operand:
    if not isinstance(x, Value):
        return np.asarray(np.clip(x, min, max), x.dtype)
    if quant := x.tensor.quant:
        min, max = quant.decode(np.array([min, max]))
    return graph.convert(graph.clamp(x, min, max), quant)


@operator("Relu")
def relu(graph: OnnxBuilder, x: Operand) -> Operand:
    return clip(graph, x, 0)


@operator("LeakyRelu")
def leaky_relu(graph: OnnxBuilder, x: Value, *, alpha: float = 0.01) -> Value:
    return graph.unary(x, "leaky_relu", alpha)


@operator("HardSigmoid")
def hard_sigmoid(graph: OnnxBuilder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return graph.unary(x, "hard_sigmoid", alpha, beta)


@operator("Elu")
def elu(graph: OnnxBuilder, x: Value, *, alpha: float = 1.0) -> Value:
    return graph.unary(x, "elu", alpha)


@operator("Selu")
def selu(
    graph: OnnxBuilder, x: Value, *, alpha: float = 1.6732632, gamma: float = 1.050701
) -> Value:
    return graph.binary("mul", graph.unary(x, "elu", alpha), gamma)


@operator("Celu")
def celu(graph: OnnxBuilder, x: Value, *, alpha: float = 1.0) -> Value:
    return graph.binary("mul", graph.unary(graph.binary("div", x, alpha), "elu", 1), alpha)


@operator("Gelu", "com.microsoft.Gelu")
def gelu(graph: OnnxBuilder, x: Value, *, approximate: str = "none") -> Value:
    return graph.unary(x, "gelu_tanh" if approximate == "tanh" else "gelu")


@operator("Swish")
def swish(graph: OnnxBuilder, x: Value, *, alpha: float = 1.0) -> Value:
    if alpha == 1:
        return graph.unary(x, "silu")
    return graph.binary("mul", x, graph.unary(graph.binary("mul", x, alpha), "sigmoid"))


@operator("Mish")
def mish(graph: OnnxBuilder, x: Value) -> Value:
    return graph.binary("mul", x, graph.unary(graph.unary(x, "softplus"), "tanh"))


@operator("Softsign")
def softsign(graph: OnnxBuilder, x: Value) -> Value:
    return graph.binary("div", x, graph.binary("add", graph.unary(x, "abs"), 1.0))


@operator("ImageScaler")
def image_scaler(
    graph: OnnxBuilder, x: Value, *, scale: float = 1.0, bias: Floats = (0.0,)
) -> Value:
    """Left the standard with ONNX 1.5, but models converted from Core ML begin with it."""
    return graph.binary("add", graph.binary("mul", x, scale), np.reshape(bias, (-1, 1, 1)))


@operator("Identity")
def identity(graph: OnnxBuilder, x: Operand | Encoded) -> Operand | Encoded:
    return x


@operator("Dropout")
def dropout(
    graph: OnnxBuilder, x: Operand, ratio: float = 0.5, training_mode: int = 0, *, seed: int = 0
) -> list[Operand]:
    if training_mode and ratio:
        raise ConvletError("the model is in training mode; export it for inference")
    return [x, np.broadcast_to(True, graph.shape(x))]


@operator("Cast")
def cast(
    graph: OnnxBuilder, x: Operand, *, to: int, saturate: int = 1, round_mode: str = "up"
) -> Operand:
    return _as_type(graph, x, file.dtype_of(to))


@operator("CastLike")
def cast_like(
    graph: OnnxBuilder, x: Operand, like: Operand, *, saturate: int = 1, round_mode: str = "up"
) -> Operand:
    return _as_type(
        graph, x, np.dtype(like.tensor.dtype) if isinstance(like, Value) else like.dtype
    )


def _as_type(graph: OnnxBuilder, x: Operand, dtype: np.dtype[np.generic]) -> Operand:
    if not isinstance(x, Value):
        return x.astype(dtype, copy=False)
    if dtype.name == x.tensor.dtype:
        return x
    if dtype.kind != "f":
        raise ConvletError(f"a tensor that depends on the image cannot be cast to {dtype.name}")
    if x.tensor.quant:
        x = graph.decoded(x, Quant(1.0, 0, x.tensor.dtype))
    return graph.convert(x, None)
