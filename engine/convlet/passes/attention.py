"""Finds attention: a product, scales and biases, a softmax, and a second product.

Only that core is matched. The operands are laid out as `Attention` wants them by plain moves,
which `merge_moves` then cancels against the exporter's own.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from convlet.graph import Array, Builder, Node, Shape, Tensor, Value
from convlet.graph import operators as ops
from convlet.passes.moves import MOVES, Chain
from convlet.passes.rewriter import Replacement, Rewriter


@dataclass(frozen=True)
class _Bias:
    tensor: Tensor
    factor: float
    added_to: Shape  # the scores, as they were shaped at that point


@dataclass(frozen=True)
class _Scores:
    """scale * q k^T + biases."""

    q: Value
    k: Value
    shape: Shape
    scale: float
    biases: list[_Bias]


def recognise_attention(node: Node, graph: Rewriter) -> Replacement:
    if not isinstance(node.op, ops.MatMul):
        return None
    builder = Builder()
    a, b = _operands(node, builder)
    # Channels-first models compute the transposed output, as v^T p^T.
    for weights, values, flipped in ((a, b, False), (b, a, True)):
        softmax = graph.behind_reshapes(weights.tensor)
        if not (softmax and softmax.op == ops.Softmax() and weights == Value.of(weights.tensor)):
            continue
        scores, stack = _scores(softmax.inputs[0], graph, builder), weights.shape[:-2]
        if not scores or scores.shape[-2:] != weights.shape[-2:]:
            continue
        if stack != node.output.shape[:-2] or softmax.output.shape[-1] != weights.shape[-1]:
            continue
        builder.layer, v = softmax.name, builder.swap_last(values)
        if y := _attend(scores, v, stack, graph, builder):
            y = builder.reshape(y, (*weights.shape[:-1], v.shape[-1]))
            result = builder.store(builder.swap_last(y) if flipped else y)
            return [*builder.nodes, Node(node.name, ops.Reshape(), (result,), node.output)]
    return None


def join_projections(node: Node, graph: Rewriter) -> Replacement:
    """Layers that make queries, keys and values of one input become one, whose output is sliced."""
    if not isinstance(node.op, ops.Attention):
        return None
    groups: dict[object, dict[Tensor, tuple[Node, ops.Conv]]] = {}
    for x in node.inputs[:3]:
        conv = graph.behind_reshapes(x)
        if not (
            conv and isinstance(op := conv.op, ops.Conv) and op.groups == len(conv.inputs) == 1
        ):
            continue
        if conv.output.shape[-1] == x.shape[-1]:
            source = _unshaped(conv.inputs[0], graph), conv.inputs[0].shape
            key = source, op.window, op.activation, op.weights.values.dtype
            groups.setdefault(key, {})[x] = conv, op
    group = max(groups.values(), key=len, default={})
    if len(group) < 2:
        return None
    (first, _), *_ = group.values()
    op = _stacked([op for _, op in group.values()])
    joined = Tensor((*first.output.shape[:-1], len(op.bias)))
    tokens = Tensor((*next(iter(group)).shape[:2], len(op.bias)))
    nodes = [
        Node(first.name, op, first.inputs, joined),
        Node(first.name, ops.Reshape(), (joined,), tokens),
    ]
    slices, start = {x: Tensor(x.shape) for x in group}, 0
    for x, part in slices.items():
        take = ops.Take(2, tuple(range(start, start := start + x.shape[2])))
        nodes.append(Node(first.name, take, (tokens,), part))
    return [*nodes, replace(node, inputs=tuple(slices.get(x, x) for x in node.inputs))]


def _unshaped(x: Tensor, graph: Rewriter) -> Tensor:
    while (node := graph.producer(x)) and isinstance(node.op, ops.Reshape):
        x = node.inputs[0]
    return x


def _stacked(layers: list[ops.Conv]) -> ops.Conv:
    def join(arrays: list[Array | None]) -> Array | None:
        given = [array for array in arrays if array is not None]
        return np.concatenate(given) if given else None

    weights = ops.Weights(
        np.concatenate([op.weights.values for op in layers]),
        join([op.weights.scale for op in layers]),
        join([op.weights.zero for op in layers]),
    )
    return replace(layers[0], weights=weights, bias=np.concatenate([op.bias for op in layers]))


def _operands(product: Node, builder: Builder) -> tuple[Value, Value]:
    """The a and b for which the product is a b^T."""
    assert isinstance(product.op, ops.MatMul)
    a, b = map(Value.of, product.inputs)
    return a, b if product.op.transpose_b else builder.swap_last(b)


def _scores(x: Tensor, graph: Rewriter, builder: Builder) -> _Scores | None:
    """Follows the input of a softmax back to its product."""
    scale = 1.0
    biases: list[_Bias] = []
    while node := graph.behind_reshapes(x):
        if isinstance(node.op, ops.MatMul):
            return _Scores(*_operands(node, builder), node.output.shape, scale, biases)
        if isinstance(node.op, ops.Transpose):  # the product was k q^T
            rank, inner = len(node.op.axes), _scores(node.inputs[0], graph, builder)
            if node.op.axes != (*range(rank - 2), rank - 1, rank - 2) or not inner:
                return None
            if inner.biases or inner.shape[-2:] != node.inputs[0].shape[-2:]:
                return None
            shape = (*inner.shape[:-2], *node.output.shape[-2:])
            return _Scores(inner.k, inner.q, shape, scale * inner.scale, biases)
        if scaled := _as_scaling(node):
            x, scale = scaled[0], scale * scaled[1]
        elif node.op == ops.Binary("add"):
            x, bias = sorted(node.inputs, key=lambda t: not _from_product(t, graph))
            if x.shape != node.output.shape or bias.quant:
                return None
            biases.append(_Bias(bias, scale, x.shape))
        else:
            return None
    return None


def _from_product(x: Tensor, graph: Rewriter) -> bool:
    node = graph.behind_reshapes(x)
    return bool(node and isinstance(node.op, ops.MatMul | ops.Binary))


def _as_scaling(node: Node) -> tuple[Tensor, float] | None:
    """Reads a node as a float tensor times a positive number."""
    if node.op not in (ops.Binary("mul"), ops.Binary("div")):
        return None
    x, number = node.inputs
    if x.data is not None and node.op == ops.Binary("mul"):
        x, number = number, x
    if number.data is None or number.size > 1 or x.quant or not 1e-30 < number.data.item() < 1e30:
        return None
    return x, number.data.item() ** (1 if node.op == ops.Binary("mul") else -1)


def _unscaled(x: Value, graph: Rewriter, builder: Builder) -> tuple[Value, float, Array]:
    """An operand without the numbers that it was multiplied by between its moves, their product,
    and the row of its source that each of its matrices starts in."""
    tensor, factor, moves = x.tensor, 1.0, []
    while (node := graph.producer(tensor)) and not tensor.quant:
        if scaled := _as_scaling(node):
            tensor, factor = scaled[0], factor * scaled[1]
        elif isinstance(node.op, MOVES):
            tensor = node.inputs[0]
            moves.append(node)
        else:
            break
    source, start = tensor, len(builder.nodes)
    for node in reversed(moves):
        tensor = builder.emit(node.op, [tensor], node.output.shape)
    positions = Chain(source, tuple(builder.nodes[start:]), tensor).positions()
    rows = positions.transpose(x.axes)[..., 0, 0] // math.prod(source.shape[-1:])
    return Value(tensor, x.axes), factor, rows


def _attend(
    scores: _Scores, v: Value, v_stack: Shape, graph: Rewriter, builder: Builder
) -> Value | None:
    """Gives (batch, heads, queries, width)."""
    stack, (queries, keys) = scores.shape[:-2], scores.shape[-2:]
    q, q_factor, rows = _unscaled(scores.q, graph, builder)
    k, k_factor, _ = _unscaled(scores.k, graph, builder)
    heads = _count_heads(np.broadcast_to(rows, stack).ravel())
    batch = math.prod(stack) // heads
    biases = [_bias(bias, (batch, heads, queries, keys), builder) for bias in scores.biases]
    constants = [bias.tensor.data for bias in biases if bias.tensor.data is not None]
    biases = [bias for bias in biases if bias.tensor.data is None]
    if np.any(total := sum(constants, np.zeros((1, 1, 1, 1), np.float32))):
        biases.append(builder.constant(total))
    if len(biases) > 2 or not 1e-30 < (scale := scores.scale * q_factor * k_factor) < 1e30:
        return None
    bias = builder.binary("add", *biases) if len(biases) == 2 else next(iter(biases), None)
    q_picks, k_picks, v_picks = (
        _picks(x.shape[:-2], full).reshape(batch, heads)
        for x, full in ((q, stack), (k, stack), (v, v_stack))
    )
    shared = all(np.all(picks == picks[:, :1]) for picks in (k_picks, v_picks))
    q = _side_by_side(q, q_picks, builder)
    if shared and not bias:  # one set of keys for all heads: each head's query is one more query
        q = builder.reshape(q, (batch, queries * heads, q.shape[2] // heads))
        k_picks, v_picks = k_picks[:, :1], v_picks[:, :1]
    k, width = _side_by_side(k, k_picks, builder), v.shape[-1]
    y = builder.attention(q, k, _side_by_side(v, v_picks, builder), k_picks.shape[1], scale, bias)
    return builder.transpose(builder.reshape(y, (batch, queries, heads, width)), (0, 2, 1, 3))


def _count_heads(rows: Array) -> int:
    """Heads are the matrices that begin in the same row. Any divisor would be correct."""
    heads = int(np.argmax(np.append(rows != rows[0], True)))
    return 1 if len(rows) % heads else heads


def _picks(shape: Shape, broadcast: Shape) -> Array:
    return np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), broadcast)


def _side_by_side(x: Value, picks: Array, builder: Builder) -> Value:
    """From a stack of matrices to (batch, tokens, heads * width)."""
    (batch, heads), (tokens, width) = picks.shape, x.shape[-2:]
    x = builder.reshape(x, (math.prod(x.shape[:-2]), tokens, width))
    x = builder.reshape(builder.take(x, 0, picks.ravel().tolist()), (batch, heads, tokens, width))
    return builder.reshape(builder.transpose(x, (0, 2, 1, 3)), (batch, tokens, heads * width))


def _bias(given: _Bias, scores: Shape, builder: Builder) -> Value:
    """With four axes, and a size of one along those of the first three where it repeats."""
    bias, factor = given.tensor, given.factor
    data = np.arange(bias.size).reshape(bias.shape) if bias.data is None else bias.data
    spread = np.broadcast_to(data, given.added_to).reshape(scores)
    for axis in range(3):
        first = spread[(slice(None),) * axis + (slice(1),)]
        if not spread.strides[axis] or np.all(spread == first):
            spread = first
    if bias.data is not None:
        return builder.constant(spread * np.float32(factor))
    flat = builder.reshape(Value.of(bias), (bias.size,))
    if spread.size != bias.size or np.any(np.diff(spread.ravel()) != 1):
        flat = builder.take(flat, 0, spread.ravel().tolist())
    computed = builder.reshape(flat, spread.shape)
    return computed if factor == 1 else builder.binary("mul", computed, factor)
