"""Operators that make constants, and the shape arithmetic that only runs on them."""

import math
from collections.abc import Callable

import numpy as np

from convlet.errors import ConvletError
from convlet.formats.onnx.builder import Floats, Ints, OnnxBuilder, Operand
from convlet.formats.onnx.registry import operator
from convlet.graph import Array


def broadcast(graph: OnnxBuilder, function: Callable[..., Array], *arrays: Array) -> Array:
    graph.spend(np.broadcast_shapes(*(a.shape for a in arrays)), max(a.itemsize for a in arrays))
    return np.asarray(function(*arrays))


def _register_function(name: str, function: Callable[..., Array], arity: int) -> None:
    @operator(name, constants_only=True)
    def apply(graph: OnnxBuilder, *arrays: Array) -> Array:
        if len(arrays) != arity:
            raise ConvletError(f"expected {arity} input(s), not {len(arrays)}")
        return broadcast(graph, function, *arrays)


for _name, _function in {
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Round": np.rint,
}.items():
    _register_function(_name, _function, _function.nin)


@operator("Constant", constants_only=True)
def constant(
    graph: OnnxBuilder,
    *,
    value: Array | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
) -> Array:
    forms = (value, value_int, value_ints, value_float, value_floats)
    [given] = [form for form in forms if form is not None]
    if isinstance(given, np.ndarray):
        return given
    return np.asarray(given, np.int64 if given in (value_int, value_ints) else np.float32)


@operator("ConstantOfShape", constants_only=True)
def constant_of_shape(graph: OnnxBuilder, shape: Ints, *, value: Array | None = None) -> Array:
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), shape)


@operator("Shape")
def shape(graph: OnnxBuilder, x: Operand, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(graph.shape(x)[start:end], np.int64)


@operator("Size")
def size(graph: OnnxBuilder, x: Operand) -> Array:
    return np.array(math.prod(graph.shape(x)), np.int64)


@operator("Range", constants_only=True)
def range_(
    graph: OnnxBuilder, start: Array, limit: float, delta: float, *, stash_type: int = 1
) -> Array:
    count = max(math.ceil((limit - start.item()) / delta), 0)
    graph.spend([count], 24)
    return np.asarray(start.item() + np.arange(count) * delta, start.dtype)


@operator("Mod", constants_only=True)
def mod(graph: OnnxBuilder, a: Array, b: Array, *, fmod: int = 0) -> Array:
    return broadcast(graph, np.fmod if fmod else np.mod, a, b)


@operator("ReduceProd", constants_only=True)
def reduce_prod(
    graph: OnnxBuilder,
    x: Array,
    axes: Ints = (),
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Array:
    chosen = axes if axes or noop_with_empty_axes else None
    return np.asarray(np.prod(x, chosen, x.dtype, keepdims=bool(keepdims)))
