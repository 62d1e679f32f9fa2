"""Work that can be done once, at load time."""

import math
from dataclasses import replace

import numpy as np

from convlet.graph import Array, Node, Tensor, Value, constants
from convlet.graph import operators as ops
from convlet.passes.rewriter import Replacement, Rewriter


def fold_constants(node: Node, graph: Rewriter) -> Replacement:
    if any(tensor.data is None for tensor in node.inputs):
        return None
    [data], quant = constants.fold([node], [Value.of(node.output)]), node.output.quant
    folded = Tensor(node.output.shape, data=quant.decode(data) if quant else data)
    if not (quant and node.output in graph.outputs):
        return folded
    # Constants are floats, and an output keeps its encoding.
    encode = Node(node.name, ops.Convert(), (folded,), node.output)
    return None if isinstance(node.op, ops.Convert) else [encode]


def fold_batch_norm(node: Node, graph: Rewriter) -> Replacement:
    """A per-channel scale or shift goes into the convolution before it."""
    if not (affine := as_affine(node)):
        return None
    x, scale, shift = affine
    conv = graph.absorbable(x)
    if not (conv and isinstance(op := conv.op, ops.Conv) and op.activation == ops.IDENTITY):
        return None
    weights = op.weights
    if weights.scale is not None:
        if np.any(scale <= 0):
            return None
        weights = replace(weights, scale=weights.scale * scale)
    elif np.any(scale != 1):
        weights = ops.Weights(weights.values * scale.reshape(-1, 1, 1, 1))
    op = replace(op, weights=weights, bias=op.bias * scale + shift)
    return [Node(conv.name, op, conv.inputs, node.output)]


def fold_prescaling(node: Node, graph: Rewriter) -> Replacement:
    """A per-channel scale or shift goes into the convolution after it, unless that pads."""
    op = node.op
    if not isinstance(op, ops.Conv) or op.groups > 1 or op.weights.scale is not None:
        return None
    read = node.inputs[0]
    before = graph.behind_reshapes(read)
    if not (before and (affine := as_affine(before))):
        return None
    x, scale, shift = affine
    if len(scale) != read.shape[-1] or (np.any(shift) and op.window.padding != ops.NO_PADDING):
        return None
    bias = op.bias + (op.weights.values * shift).sum(axis=(1, 2, 3))
    values = op.weights.values * scale if np.any(scale != 1) else op.weights.values
    op = replace(op, weights=ops.Weights(values), bias=bias)
    if x.shape == read.shape:
        return [Node(node.name, op, (x, *node.inputs[1:]), node.output)]
    shaped = Tensor(read.shape, x.quant)
    return [
        Node(node.name, ops.Reshape(), (x,), shaped),
        Node(node.name, op, (shaped, *node.inputs[1:]), node.output),
    ]


def fold_shortcuts(node: Node, graph: Rewriter) -> Replacement:
    """x + depthwise(x), a common position encoding, is one more on each filter's centre."""
    if not isinstance(node.op, ops.Binary) or node.op.kind != "add":
        return None
    for x, y in (node.inputs, node.inputs[::-1]):
        conv = graph.absorbable(y)
        if not (conv and isinstance(op := conv.op, ops.Conv) and conv.inputs == (x,)):
            continue
        rows, columns = (n // 2 for n in op.window.kernel)
        centred = ops.Window((2 * rows + 1, 2 * columns + 1), padding=(rows, columns) * 2)
        floats = op.weights.scale is None and not x.quant
        if op.depthwise and floats and (op.window, op.activation) == (centred, ops.IDENTITY):
            values = op.weights.values.copy()
            values[:, rows, columns] += 1
            op = replace(op, weights=ops.Weights(values), activation=node.op.activation)
            return [Node(conv.name, op, (x,), node.output)]
    return None


def fold_padding(node: Node, graph: Rewriter) -> Replacement:
    """A Pad becomes the padding of the window after it, where that means the same."""
    op, before = node.op, graph.producer(node.inputs[0])
    if not (before and isinstance(pad := before.op, ops.Pad)):
        return None
    x = before.inputs[0]
    if isinstance(op, ops.Transpose):  # move the Pad on, toward its window
        moved = Tensor(tuple(x.shape[axis] for axis in op.axes), x.quant)
        pad = replace(pad, widths=tuple(pad.widths[axis] for axis in op.axes))
        return [Node(node.name, op, (x,), moved), Node(before.name, pad, (moved,), node.output)]
    if not isinstance(op, ops.Conv | ops.Pool) or len(x.shape) != 4:
        return None
    if any(pad.widths[0] + pad.widths[3]):
        return None
    (top, bottom), (left, right) = pad.widths[1:3]

    def widened(padding: ops.Padding) -> ops.Padding:
        return padding[0] + top, padding[1] + left, padding[2] + bottom, padding[3] + right

    if isinstance(op, ops.Pool) and op.kind == "max":
        if pad.value != 0 or not _never_negative(x, graph):
            return None
    elif pad.value != 0:
        return None
    elif isinstance(op, ops.Pool):
        op = replace(op, counted=widened(op.counted))
    op = replace(op, window=replace(op.window, padding=widened(op.window.padding)))
    return [Node(node.name, op, (x, *node.inputs[1:]), node.output)]


def _never_negative(x: Tensor, graph: Rewriter) -> bool:
    if x.quant and x.quant.zero == x.quant.limits[0]:
        return True
    node = graph.producer(x)
    if node and isinstance(node.op, ops.Convert):
        node = graph.producer(node.inputs[0])
    op = node.op if node else None
    return isinstance(op, ops.Unary) and op.kind == "clamp" and op.alpha >= 0


def as_affine(node: Node) -> tuple[Tensor, Array, Array] | None:
    """Reads a node as x * scale + shift, with one of each for every channel."""
    if not isinstance(node.op, ops.Binary) or node.op.activation != ops.IDENTITY:
        return None
    x, other = node.inputs
    if not x.shape:
        return None
    if swapped := x.data is not None:
        x, other = other, x
    if other.data is None or x.shape != node.output.shape or math.prod(other.shape[:-1]) > 1:
        return None
    value = np.resize(other.data, x.shape[-1:])
    if not np.all(np.isfinite(value)):
        return None
    one, zero = np.ones_like(value), np.zeros_like(value)
    match node.op.kind:
        case "mul":
            return x, value, zero
        case "add":
            return x, one, value
        case "sub":
            return (x, -one, value) if swapped else (x, one, -value)
        case "div" if not swapped and np.all(np.abs(value) > 1e-30):
            return x, 1 / value, zero
    return None
