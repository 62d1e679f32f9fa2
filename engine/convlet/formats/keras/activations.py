"""Keras's activations: by name, and as layers."""

import math
from collections.abc import Callable
from dataclasses import replace

from convlet.errors import ConvletError
from convlet.formats import composite
from convlet.formats.keras.network import Layer, kind_of, operator
from convlet.graph import Builder, Value

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805

FUNCTIONS: dict[str, Callable[[Builder, Value], Value]] = {
    "elu": lambda graph, x: graph.unary(x, "elu", 1),
    "exponential": lambda graph, x: graph.unary(x, "exp"),
    "gelu": lambda graph, x: graph.unary(x, "gelu"),
    "hard_sigmoid": lambda graph, x: graph.unary(x, "hard_sigmoid", 1 / 6, 0.5),
    "hard_silu": lambda graph, x: graph.unary(x, "hard_swish"),
    "leaky_relu": lambda graph, x: composite.relu(graph, x, 0.2),
    "linear": lambda graph, x: x,
    "log_softmax": composite.log_softmax,
    "mish": lambda graph, x: graph.binary(
        "mul", x, graph.unary(graph.unary(x, "softplus"), "tanh")
    ),
    "relu": lambda graph, x: graph.clamp(x, 0),
    "relu6": lambda graph, x: graph.clamp(x, 0, 6),
    "selu": lambda graph, x: graph.binary("mul", graph.unary(x, "elu", _SELU_ALPHA), _SELU_SCALE),
    "sigmoid": lambda graph, x: graph.unary(x, "sigmoid"),
    "silu": lambda graph, x: graph.unary(x, "silu"),
    "softmax": lambda graph, x: graph.softmax(x),
    "softplus": lambda graph, x: graph.unary(x, "softplus"),
    "tanh": lambda graph, x: graph.unary(x, "tanh"),
}
_SYNONYMS = {"hard_swish": "hard_silu", "swish": "silu"}


@operator("Activation")
def activate(graph: Builder, layer: Layer, x: Value) -> Value:
    """Applies the `activation` of any layer's configuration."""
    match name := layer.get("activation", "linear"):
        case {"class_name": "function", "config": function}:
            name = function
        case {"config": config} if kind_of(name) in ("ELU", "LeakyReLU", "ReLU", "Softmax"):
            y: Value = operator[kind_of(name)](graph, replace(layer, config=config), x)
            return y
        case dict():
            name = kind_of(name)
    name = _SYNONYMS.get(name, name).removesuffix("_v2")  # as tf.nn.softmax is saved
    if name == "hard_sigmoid" and not layer.is_keras_3:
        return graph.unary(x, "hard_sigmoid", 0.2, 0.5)
    if name not in FUNCTIONS:
        raise ConvletError(f"the activation {name!r:.60} is not supported")
    return FUNCTIONS[name](graph, x)


@operator("ReLU")
def relu(graph: Builder, layer: Layer, x: Value) -> Value:
    if layer.get("threshold"):
        raise ConvletError("a threshold is not supported")
    slope, high = layer.get("negative_slope", 0), layer.get("max_value", math.inf)
    if not slope:
        return graph.clamp(x, 0, high)
    x = composite.relu(graph, x, slope)
    return x if high == math.inf else graph.clamp(x, high=high)


@operator("LeakyReLU")
def leaky_relu(graph: Builder, layer: Layer, x: Value) -> Value:
    return composite.relu(graph, x, layer.get("negative_slope", layer.get("alpha", 0.3)))


@operator("PReLU")
def prelu(graph: Builder, layer: Layer, x: Value) -> Value:
    return graph.binary("prelu", x, *layer.weights(alpha=True))


@operator("ELU")
def elu(graph: Builder, layer: Layer, x: Value) -> Value:
    return graph.unary(x, "elu", layer.get("alpha", 1))


@operator("Softmax")
def softmax(graph: Builder, layer: Layer, x: Value) -> Value:
    return graph.softmax(x, layer.get("axis", -1))
