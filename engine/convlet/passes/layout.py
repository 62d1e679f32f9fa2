"""Gets rid of data movement, or puts it in a form that a back end can do in passing."""

import math
from dataclasses import replace

import numpy as np

from convlet.graph import Graph, Node, Tensor
from convlet.graph import operators as ops
from convlet.passes.moves import MAX_TRACED, is_slice, picks_columns
from convlet.passes.rewriter import Replacement, Rewriter


def sink_reshapes(node: Node, graph: Rewriter) -> Replacement:
    """Moves element-wise work up past a Reshape, to the layer that it can be fused with."""
    if not isinstance(node.op, ops.Unary | ops.Convert | ops.Binary):
        return None
    x, *constants = node.inputs
    reshape = graph.absorbable(x)
    if not (reshape and isinstance(reshape.op, ops.Reshape) and x.shape == node.output.shape):
        return None
    source = reshape.inputs[0]
    inputs = [source]
    for tensor in constants:
        per_channel = tensor.shape[-1:] == source.shape[-1:] == (tensor.size,)
        if tensor.data is None or not source.shape or not (per_channel or tensor.size == 1):
            return None
        shape = (1,) * (len(source.shape) - 1) + (tensor.size,)
        inputs.append(Tensor(shape, data=tensor.data.reshape(shape)))
    result = Tensor(source.shape, node.output.quant)
    return [
        Node(node.name, node.op, tuple(inputs), result),
        Node(reshape.name, reshape.op, (result,), node.output),
    ]


def merge_layout(node: Node, graph: Rewriter) -> Replacement:
    """Joins neighbouring moves. One that only shuffles the last axis becomes a Take."""
    op, x = node.op, node.inputs[0]
    before = graph.producer(x)
    if isinstance(op, ops.Take):
        if op.indices == tuple(range(min(x.shape[op.axis], len(op.indices) + 1))):
            return x if x.shape == node.output.shape else None
        if before and isinstance(before.op, ops.Take) and before.op.axis == op.axis:
            indices = tuple(before.op.indices[i] for i in op.indices)
            return [Node(node.name, ops.Take(op.axis, indices), before.inputs, node.output)]
    if not isinstance(op, ops.Reshape):
        return None
    if x.shape == node.output.shape:
        return x
    if before and isinstance(before.op, ops.Reshape):
        return [replace(node, inputs=before.inputs)]
    if before and isinstance(before.op, ops.Take) and _same_rows(x, node.output, before.op):
        source = before.inputs[0]
        shaped = Tensor((*node.output.shape[:-1], source.shape[-1]), x.quant)
        take = replace(before.op, axis=len(shaped.shape) - 1)
        return [
            Node(node.name, op, (source,), shaped),
            Node(before.name, take, (shaped,), node.output),
        ]
    if before and isinstance(before.op, ops.Transpose) and 1 < x.size <= MAX_TRACED:
        source, width = before.inputs[0], node.output.shape[-1]
        order = np.arange(x.size, dtype=np.int32).reshape(source.shape).transpose(before.op.axes)
        rows = order.reshape(-1, width) - np.arange(0, x.size, width, dtype=np.int32)[:, None]
        if np.all(rows == rows[0]) and rows[0].max() < width:
            shaped = Tensor(node.output.shape, x.quant)
            take = ops.Take(len(shaped.shape) - 1, tuple(rows[0].tolist()))
            return [
                Node(node.name, op, (source,), shaped),
                Node(before.name, take, (shaped,), node.output),
            ]
    return None


def _same_rows(x: Tensor, reshaped: Tensor, take: ops.Take) -> bool:
    return take.axis == len(x.shape) - 1 and x.shape[-1:] == reshaped.shape[-1:]


def fold_permutations(node: Node, graph: Rewriter) -> Replacement:
    """A convolution reads shuffled channels where they are, with its weights shuffled instead."""
    op, take = node.op, graph.producer(node.inputs[0])
    if not (isinstance(op, ops.Conv) and op.groups == 1 and take and isinstance(take.op, ops.Take)):
        return None
    source = take.inputs[0]
    if not picks_columns(take) or sorted(take.op.indices) != list(range(source.shape[-1])):
        return None
    weights = replace(op.weights, values=op.weights.values[..., np.argsort(take.op.indices)])
    return [Node(node.name, replace(op, weights=weights), (source, *node.inputs[1:]), node.output)]


def sort_outputs(graph: Graph) -> Graph:
    """Orders a convolution's outputs so that the parts picked from them are slices.

    Exports that interleave queries, keys and values head by head have such parts.
    """
    readers = graph.readers()
    for conv in graph.nodes:
        op, width = conv.op, conv.output.shape[-1:]
        if not (isinstance(op, ops.Conv) and op.groups == len(conv.inputs) == 1):
            continue
        takes, pending = [], [*readers[conv.output]]
        while pending and (node := pending[-1]):
            if isinstance(node.op, ops.Reshape) and node.output.shape[-1:] == width:
                pending[-1:] = readers[node.output]
            elif isinstance(node.op, ops.Take) and picks_columns(node):
                takes.append((node, node.op))
                pending.pop()
            else:
                break
        parts = list(dict.fromkeys(take.indices for _, take in takes))
        order = [column for part in parts for column in part]
        if pending or sorted(order) != list(range(*width)) or all(is_slice(n) for n, _ in takes):
            continue
        old = op.weights
        scale, zero = (None if a is None else a[order] for a in (old.scale, old.zero))
        weights = ops.Weights(old.values[order], scale, zero)
        conv.op = replace(op, weights=weights, bias=op.bias[order])
        for node, take in takes:
            start = order.index(take.indices[0])
            node.op = replace(take, indices=tuple(range(start, start + len(take.indices))))
    return graph


def split_depth_multipliers(node: Node, graph: Rewriter) -> Replacement:
    """Repeats each channel, so that a layer with several filters for each is plainly depthwise."""
    op, x = node.op, node.inputs[0]
    if not isinstance(op, ops.Conv) or op.groups == 1 or op.depthwise:
        return None
    outputs, _, _, inputs = op.weights.values.shape
    if inputs > 1 or math.prod(x.shape[:3]) * outputs > MAX_TRACED * 16:
        return None
    repeated = Tensor((*x.shape[:3], outputs), x.quant)
    take = ops.Take(3, tuple(i * op.groups // outputs for i in range(outputs)))
    return [
        Node(node.name, take, (x,), repeated),
        Node(node.name, replace(op, groups=outputs), (repeated,), node.output),
    ]


def nest_concats(node: Node, graph: Rewriter) -> Replacement:
    """concat(a, b, c) becomes concat(concat(a, b), c) where the inner one exists, as in DenseNet.

    Each part then has one place, and can be written straight there.
    """
    if not isinstance(node.op, ops.Concat):
        return None
    if len(node.inputs) == 1 and node.inputs[0].quant == node.output.quant:
        return node.inputs[0]
    key = (node.op, node.output.quant)
    graph.notes.setdefault((key, node.inputs), node.output)
    inner = graph.notes.get((key, node.inputs[:-1]))
    if inner and len(node.inputs) > 2 and graph.producer(inner):
        return [replace(node, inputs=(inner, node.inputs[-1]))]
    return None
