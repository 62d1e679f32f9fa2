"""A plain NumPy definition of every operator: for tests and constant folding, never inference."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import assert_never

import numpy as np

from convlet.graph import operators as ops
from convlet.graph.core import Graph, Node
from convlet.graph.tensor import Array, Shape, Tensor

_erf = np.vectorize(math.erf, otypes=[np.float64])

UNARY: dict[ops.UnaryKind, Callable[[Array, float, float], Array]] = {
    "clamp": lambda x, low, high: np.clip(x, low, high),
    "leaky_relu": lambda x, slope, _: np.where(x < 0, x * slope, x),
    "hard_sigmoid": lambda x, slope, offset: np.clip(x * slope + offset, 0, 1),
    "hard_swish": lambda x, *_: x * np.clip(x / 6 + 0.5, 0, 1),
    "sigmoid": lambda x, *_: 1 / (1 + np.exp(-x)),
    "silu": lambda x, *_: x / (1 + np.exp(-x)),
    "tanh": lambda x, *_: np.tanh(x),
    "gelu": lambda x, *_: x / 2 * (1 + _erf(x / math.sqrt(2))),
    "gelu_tanh": lambda x, *_: x / 2 * (1 + np.tanh((2 / math.pi) ** 0.5 * (x + 0.044715 * x**3))),
    "erf": lambda x, *_: _erf(x),
    "elu": lambda x, alpha, _: np.where(x < 0, alpha * np.expm1(x), x),
    "softplus": lambda x, *_: np.logaddexp(0, x),
    "exp": lambda x, *_: np.exp(x),
    "log": lambda x, *_: np.log(x),
    "sqrt": lambda x, *_: np.sqrt(x),
    "abs": lambda x, *_: np.abs(x),
}

BINARY: dict[ops.BinaryKind, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "pow": np.power,
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
}


def evaluate(graph: Graph, x: Array) -> dict[Tensor, Array]:
    """Every tensor of the graph as it would be stored, for one input."""
    image = graph.input.tensor
    return evaluate_nodes(graph.nodes, {image: np.asarray(x, image.dtype)})


def evaluate_nodes(nodes: Sequence[Node], values: dict[Tensor, Array]) -> dict[Tensor, Array]:
    """Adds each node's output to `values`, which has the inputs that are not constants."""
    for node in nodes:
        inputs = [values[t] if t.data is None else t.data for t in node.inputs]
        values[node.output] = evaluate_node(node, inputs)
    return values


def run(graph: Graph, x: Array) -> list[Array]:
    """The graph's outputs, for one input."""
    values = evaluate(graph, x)
    arrays = (values[p.tensor] if p.tensor.data is None else p.tensor.data for p in graph.outputs)
    return [a.astype(port.dtype) for a, port in zip(arrays, graph.outputs, strict=True)]


def evaluate_node(node: Node, inputs: Sequence[Array]) -> Array:
    """Stored inputs in, stored output out. The arithmetic in between is float64."""
    real = [
        np.asarray(t.quant.decode(x) if t.quant else x, np.float64)
        for t, x in zip(node.inputs, inputs, strict=True)
    ]
    with np.errstate(all="ignore"):
        y = _compute(node.op, real, node.output.shape)
        return node.output.quant.encode(y) if node.output.quant else np.asarray(y, np.float32)


def activate(op: ops.Unary, x: Array) -> Array:
    return UNARY[op.kind](x, op.alpha, op.beta)


def pool_counts(op: ops.Pool, height: int, width: int) -> Array:
    """How many taps each window of `op` counts, as (rows, columns)."""
    top, left, bottom, right = op.window.padding
    above, before, below, after = np.minimum(op.counted, op.window.padding)
    counted = np.pad(
        np.ones((height + above + below, width + before + after), np.int32),
        ((top - above, bottom - below), (left - before, right - after)),
    )
    windows = np.lib.stride_tricks.sliding_window_view(counted, op.window.span)
    (sh, sw), (dh, dw) = op.window.stride, op.window.dilation
    return np.asarray(windows[::sh, ::sw, ::dh, ::dw].sum(axis=(2, 3)))


def _compute(op: ops.Operator, inputs: list[Array], shape: Shape) -> Array:
    x = inputs[0]
    match op:
        case ops.Conv():
            return activate(op.activation, _convolve(op, x, shape) + op.bias + sum(inputs[1:]))
        case ops.MatMul(transpose_b):
            return np.asarray(x @ (inputs[1].swapaxes(-1, -2) if transpose_b else inputs[1]))
        case ops.Attention():
            return _attend(op, *inputs).reshape(shape)
        case ops.Pool("max"):
            largest = np.max([tap for _, _, tap in _taps(op.window, x, -np.inf)], axis=0)
            return np.where(pool_counts(op, *x.shape[1:3])[..., None] > 0, largest, 0)
        case ops.Pool():
            total = np.sum([tap for _, _, tap in _taps(op.window, x, 0)], axis=0)
            return np.asarray(total / np.maximum(pool_counts(op, *x.shape[1:3]), 1)[..., None])
        case ops.Reduce(kind, start, stop):
            return np.asarray(getattr(np, kind)(x, tuple(range(start, stop)), keepdims=True))
        case ops.Unary():
            return activate(op, x)
        case ops.Binary(kind, activation):
            return activate(activation, BINARY[kind](x, inputs[1]))
        case ops.Softmax():
            powers = np.exp(x - x.max(-1, keepdims=True))
            return np.asarray(powers / powers.sum(-1, keepdims=True))
        case ops.LayerNorm(epsilon, scale, bias):
            y = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon)
            return np.asarray(y * (1 if scale is None else scale) + (0 if bias is None else bias))
        case ops.LocalResponseNorm(before, after, alpha, beta, bias):
            sums = [
                (x[..., max(c - before, 0) : c + after + 1] ** 2).sum(-1) for c in range(shape[-1])
            ]
            return np.asarray(x / (bias + alpha * np.stack(sums, -1)) ** beta)
        case ops.Concat(axis):
            return np.concatenate(inputs, axis)
        case ops.Take(axis, indices):
            return np.take(x, indices, axis)
        case ops.Pad(widths, value):
            return np.pad(x, widths, constant_values=value)
        case ops.Transpose(axes):
            return x.transpose(axes)
        case ops.Reshape() | ops.Convert():
            return x.reshape(shape)
    assert_never(op)


def _taps(window: ops.Window, x: Array, fill: float) -> Iterator[tuple[int, int, Array]]:
    """For each kernel position, the input that it meets at every output pixel."""
    top, left, bottom, right = window.padding
    padded = np.pad(x, ((0, 0), (top, bottom), (left, right), (0, 0)), constant_values=fill)
    rows, columns = window.output_size(*x.shape[1:3])
    (sh, sw), (dh, dw) = window.stride, window.dilation
    for i, j in np.ndindex(*window.kernel):
        yield i, j, padded[:, i * dh :: sh, j * dw :: sw][:, :rows, :columns]


def _convolve(op: ops.Conv, x: Array, shape: Shape) -> Array:
    weights = op.weights.real().astype(np.float64)
    if op.pointwise:
        return np.asarray(x @ weights[:, 0, 0].T)
    outputs, _, _, inputs = weights.shape
    total = np.zeros((op.groups, math.prod(shape[:3]), outputs // op.groups))
    for i, j, tap in _taps(op.window, x, 0):
        pixels = tap.reshape(-1, op.groups, inputs).transpose(1, 0, 2)
        total += pixels @ weights[:, i, j].reshape(op.groups, -1, inputs).transpose(0, 2, 1)
    return total.transpose(1, 0, 2).reshape(shape)


def _attend(op: ops.Attention, q: Array, k: Array, v: Array, bias: Array | float = 0.0) -> Array:
    q, k, v = (x.reshape(*x.shape[:2], op.heads, -1).swapaxes(1, 2) for x in (q, k, v))
    scores = op.scale * q @ k.swapaxes(2, 3) + bias
    largest = scores.max(-1, keepdims=True)
    powers = np.exp(scores - largest)
    weights = np.where(largest == -np.inf, 0, powers / powers.sum(-1, keepdims=True))
    return np.asarray(weights @ v).swapaxes(1, 2)
