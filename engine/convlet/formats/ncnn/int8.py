"""Layers that ncnn2int8 has quantised. Their scales follow their weights, in steps per unit."""

import numpy as np

from convlet.errors import ConvletError
from convlet.formats.ncnn.layer import Layer
from convlet.graph import Array, Builder, Quant, Value
from convlet.graph.operators import Weights

_LARGEST = 127  # ncnn never uses -128
_SHARED, _REQUANTISES = 2, 100  # parts of a layer's `int8_scale_term`


def layer_operands(graph: Builder, layer: Layer, x: Value, values: Array) -> tuple[Value, Weights]:
    """The input and the weights of a convolution or an inner product, encoded as it says."""
    if not (term := _term(layer, 8, values)):
        return x, Weights(values)
    count = len(values)
    if layer.kind == "ConvolutionDepthWise":
        count = 1 if term % _REQUANTISES == _SHARED else layer.integer(7, 1)
    steps = layer.weights.plain(count).repeat(len(values) // count)
    input_steps = layer.weights.plain(1).item()
    if term > _REQUANTISES and layer.kind != "InnerProduct":
        layer.weights.plain(1)  # of the output, which the next layer repeats for its input
    if values.dtype != np.int8:
        scaled = values * steps.reshape(-1, *[1] * (values.ndim - 1))
        values = np.rint(scaled).clip(-_LARGEST, _LARGEST).astype(np.int8)
    x = graph.convert(graph.clamp(x, -_LARGEST / input_steps), Quant(1 / input_steps, 0, "int8"))
    return x, Weights(values, _scales(steps))


def decoded(layer: Layer, values: Array, scales: int) -> Array:
    """A matrix with a scale for each row, or one. Such layers run in float here, where ncnn finds
    the input's range as it runs."""
    if not _term(layer, 18, values):
        return values
    return np.asarray(values * _scales(layer.weights.plain(scales))[:, None], np.float32)


def _term(layer: Layer, key: int, values: Array) -> int:
    term = layer.integer(key)
    if not 0 <= term % _REQUANTISES <= 3 or term > 2 * _REQUANTISES:
        raise ConvletError(f"quantisation of kind {term} is not supported; only int8 is")
    if values.dtype == np.int8 and not term:
        raise ConvletError("its weights are int8, but the graph is the float model's")
    return term


def _scales(steps: Array) -> Array:
    return np.where(steps == 0, 0, 1 / steps)
