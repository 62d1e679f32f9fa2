"""Layers that join tensors, and the operations that code such as `preprocess_input` leaves behind.

Keras 2 saves those as wrapped functions of TensorFlow, and Keras 3 as classes of its own, some of
which are named like layers. A layer is called with one list, and an operation with two operands.
"""

from functools import partial, reduce
from typing import Any

from convlet.errors import ConvletError
from convlet.formats import composite
from convlet.formats.keras.network import Layer, operator
from convlet.graph import Builder, Value
from convlet.graph.operators import BinaryKind

_BINARY: dict[BinaryKind, tuple[str, ...]] = {
    "add": (
        *("Add", "tf.__operators__.add", "tf.math.add", "tf.nn.bias_add"),
        *("tf.raw_ops.Add", "tf.raw_ops.AddV2", "tf.raw_ops.BiasAdd"),
    ),
    "sub": ("Subtract", "tf.math.subtract", "tf.raw_ops.Sub"),
    "mul": ("Multiply", "tf.math.multiply", "tf.raw_ops.Mul"),
    "div": ("Divide", "TrueDivide", "tf.math.divide", "tf.math.truediv", "tf.raw_ops.RealDiv"),
    "max": ("Maximum",),
    "min": ("Minimum",),
}


def binary(kind: BinaryKind, graph: Builder, layer: Layer, *args: Any, **kwargs: Any) -> Value:
    if kwargs.pop("data_format", None) not in (None, "NHWC"):
        raise ConvletError("a bias for channels-first images is not supported")
    operands = [*args, *kwargs.values()]
    if isinstance(args[0], list) and isinstance(args[0][0], Value):
        # A layer lines its inputs up by their batch axis, and then by their last ones.
        rank = max(x.rank for x in args[0])
        operands = [graph.reshape(x, (1,) * (rank - x.rank) + x.shape) for x in args[0]]
    for position, constant in layer.get("constants", {}).items():  # up to TensorFlow 2.3
        operands.insert(int(position), constant)
    values = [x if isinstance(x, Value) else graph.constant(x) for x in operands]
    if kind == "div" and (divisor := values[-1].tensor.data) is not None:  # a product is quicker
        return graph.binary("mul", values[0], 1 / divisor)
    return reduce(partial(graph.binary, kind), values)


operator.update({name: partial(binary, kind) for kind in _BINARY for name in _BINARY[kind]})


@operator("Average")
def average(graph: Builder, layer: Layer, parts: list[Value]) -> Value:
    return graph.binary("mul", binary("add", graph, layer, parts), 1 / len(parts))


@operator("CustomScaleLayer", "Custom>CustomScaleLayer")
def scaled_residual(graph: Builder, layer: Layer, parts: list[Value]) -> Value:
    """Keras's own, in InceptionResNetV2."""
    x, residual = parts
    return graph.binary("add", x, graph.binary("mul", residual, float(layer["scale"])))


@operator("Concatenate")
def concatenate(graph: Builder, layer: Layer, parts: list[Value] | Value) -> Value:
    return graph.concat(parts, layer["axis"]) if isinstance(parts, list) else parts


@operator("Stack")
def stack(graph: Builder, layer: Layer, parts: list[Value]) -> Value:
    axis = layer["axis"]
    return graph.concat([composite.expand_dims(graph, part, axis) for part in parts], axis)


@operator("GetItem", "tf.__operators__.getitem")
def get_item(graph: Builder, layer: Layer, x: Value, key: Any = (), slice_spec: Any = ()) -> Value:
    key = key if slice_spec == () else slice_spec
    entries, axis = key if isinstance(key, list) else [key], 0
    for position, entry in enumerate(entries):
        if entry is ...:
            axis = x.rank - sum(later is not None for later in entries[position + 1 :])
        elif entry is None:
            x, axis = composite.expand_dims(graph, x, axis), axis + 1
        elif isinstance(entry, slice):
            x, axis = composite.slice_axis(graph, x, axis, entry), axis + 1
        elif type(entry) is int:
            x = composite.squeeze(graph, graph.take(x, axis, [entry]), [axis])
        else:
            raise ConvletError("only numbers and slices are supported as indices")
    return x


@operator("Cast", "tf.cast")
def cast(graph: Builder, layer: Layer, x: Value, dtype: str | None = None) -> Value:
    if "float" not in str(dtype or layer["dtype"]):
        raise ConvletError("only a cast to floats is supported")
    return x
