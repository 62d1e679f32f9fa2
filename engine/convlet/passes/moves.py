"""Replaces a chain of moves by the fewest that do the same, whichever way an exporter spelled it.

The chain is run on the positions of its source's elements, and the result is read back as a choice
of rows and of columns. A run of columns is a view, and costs nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from convlet.graph import Array, Node, Shape, Tensor
from convlet.graph import operators as ops
from convlet.passes.rewriter import Replacement, Rewriter

MAX_TRACED = 1 << 22  # elements; larger tensors keep their moves
_MAX_CHAIN = 24

MOVES = ops.Reshape | ops.Transpose | ops.Take
_Producer = Callable[[Tensor], Node | None]


@dataclass(frozen=True)
class Chain:
    """The moves, in running order, that make `result` of `source` alone."""

    source: Tensor
    nodes: tuple[Node, ...]
    result: Tensor

    @classmethod
    def to(cls, result: Tensor, producer: _Producer) -> "Chain":
        return _follow(result, producer, {}, _MAX_CHAIN)

    def positions(self) -> Array:
        """Where each element of the result lies in the flattened source."""
        start = np.arange(self.source.size, dtype=np.int32).reshape(self.source.shape)
        known = {self.source: start}
        for node in self.nodes:
            known[node.output] = move(node.op, [known[x] for x in node.inputs], node.output.shape)
        return known[self.result]

    def cost(self) -> int:
        """A copy counts two. Picking the source's columns counts one, as weights may absorb it."""
        total = 0
        for node, after in zip(self.nodes, (*self.nodes[1:], None), strict=False):
            strided = after is None or isinstance(after.op, ops.Take)
            if isinstance(node.op, ops.Reshape) or (is_slice(node) and strided):
                continue
            same_rows = node.inputs[0].shape[-1:] == self.source.shape[-1:]
            total += 1 if picks_columns(node) and same_rows and not after else 2
        return total


def move(op: ops.Operator, inputs: list[Array], shape: Shape) -> Array:
    match op:
        case ops.Transpose(axes):
            return inputs[0].transpose(axes)
        case ops.Take(axis, indices):
            return np.take(inputs[0], indices, axis)
        case ops.Concat(axis):
            return np.concatenate(inputs, axis)
    return inputs[0].reshape(shape)


def picks_columns(node: Node) -> bool:
    return isinstance(node.op, ops.Take) and node.op.axis == len(node.output.shape) - 1


def is_slice(node: Node) -> bool:
    """Whether it takes a run of the last axis, which a back end makes a view."""
    if not (isinstance(op := node.op, ops.Take) and picks_columns(node)):
        return False
    return op.indices == tuple(range(op.indices[0], op.indices[0] + len(op.indices)))


def merge_moves(node: Node, graph: Rewriter) -> Replacement:
    """Works where a chain ends: at an output, or on the inputs of a node that computes."""
    own = Chain.to(node.output, lambda x: node if x is node.output else graph.producer(x))
    if own.nodes:
        if node.output not in graph.outputs or (chain := _cheapest(own)) is own:
            return None
        *rest, last = chain.nodes or [Node(node.name, ops.Reshape(), (own.source,), node.output)]
        return [*rest, replace(last, output=node.output)]
    for x in node.inputs:
        if x not in graph.notes or not graph.producer(graph.notes[x]):
            chain = _cheapest(Chain.to(x, graph.producer))
            graph.notes[x] = graph.notes[chain.result] = chain.result
            made = chain.nodes
        else:
            made = ()  # for an earlier reader
        if (better := graph.notes[x]) is not x:
            inputs = tuple(better if tensor is x else tensor for tensor in node.inputs)
            return [*made, replace(node, inputs=inputs)]
    return None


def gather(
    name: str, source: Tensor, rows: Array, columns: Array, width: int, shape: Shape
) -> Chain:
    """Picks rows and columns of `source`, seen as rows of `width`, to make a tensor of `shape`."""
    nodes, count = [], source.size // width
    x = source

    def emit(op: ops.Operator, shape: Shape) -> None:
        nonlocal x
        if not isinstance(op, ops.Reshape) or shape != x.shape:
            nodes.append(Node(name, op, (x,), Tensor(shape, x.quant)))
            x = nodes[-1].output

    all_rows, all_columns = _is_all(rows, count), _is_all(columns, width)
    lead = shape[:-1] if all_rows and shape[-1:] == (len(columns),) else (1, count)
    if not (all_rows and all_columns):
        emit(ops.Reshape(), (*lead, width))
    if not all_columns:
        emit(ops.Take(len(lead), tuple(columns.tolist())), (*lead, len(columns)))
    if not all_rows:
        emit(ops.Take(1, tuple(rows.tolist())), (1, len(rows), len(columns)))
    emit(ops.Reshape(), shape)
    return Chain(source, tuple(nodes), x)


def _follow(x: Tensor, producer: _Producer, known: dict[Tensor, Chain], depth: int) -> Chain:
    if x not in known:
        known[x] = Chain(x, (), x)
        if depth and (node := producer(x)) and _only_moves(node):
            parts = [_follow(part, producer, known, depth - 1) for part in node.inputs]
            nodes = (*dict.fromkeys(n for part in parts for n in part.nodes), node)
            if len({part.source for part in parts}) == 1 and len(nodes) <= _MAX_CHAIN:
                known[x] = Chain(parts[0].source, nodes, x)
    return known[x]


def _cheapest(chain: Chain) -> Chain:
    source, shape = chain.source, chain.result.shape
    if not (chain.cost() and shape and source.shape):
        return chain
    name = next(n.name for n in reversed(chain.nodes) if not isinstance(n.op, ops.Reshape))
    positions, options = chain.positions().ravel(), [chain]
    old, new = source.shape[-1], shape[-1]
    for width, picked in dict.fromkeys([(old, new), (old, old), (new, new)]):
        if source.size % width or positions.size % picked:
            continue
        table = positions.reshape(-1, picked)
        rows, columns = table[:, 0] // width, table[0] % width
        if np.array_equal(table, rows[:, None] * width + columns):
            options.append(gather(name, source, rows, columns, width, shape))
    return min(options, key=Chain.cost)


def _is_all(indices: Array, count: int) -> bool:
    return len(indices) == count and np.array_equal(indices, np.arange(count))


def _only_moves(node: Node) -> bool:
    tensors = (*node.inputs, node.output)
    small = all(x.size <= MAX_TRACED and x.quant == node.output.quant for x in tensors)
    return isinstance(node.op, MOVES | ops.Concat) and small
