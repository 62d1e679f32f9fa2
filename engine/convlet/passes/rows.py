"""Picks and reorders rows as early as it can, past the layers that treat each row by itself.

So a transformer's last block works on the class token alone. And where attention is by windows,
the tokens are reordered once for each block, and not there and back.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from convlet.graph import Array, Graph, Node, Tensor
from convlet.graph import operators as ops
from convlet.passes.moves import gather, move, picks_columns
from convlet.passes.rewriter import Replacement, Rewriter, rewrite


@dataclass(frozen=True)
class _Request:
    """A request for `result` to hold these rows of some tensor."""

    name: str
    rows: Array
    result: Tensor


def hoist_row_moves(graph: Graph) -> Graph:
    """Keeps the graph as it is unless fewer elements get written."""
    if not any(_rows_picked(node) is not None for node in graph.nodes):
        return graph
    turned = rewrite(replace(graph, nodes=[*graph.nodes]), _add_before_reordering)
    turned.nodes = _Hoister(turned).run()
    return min(graph, turned, key=_written)


def _written(graph: Graph) -> int:
    return sum(node.output.size for node in graph.nodes if not isinstance(node.op, ops.Reshape))


def _rows_picked(node: Node) -> Array | None:
    """The rows of its input that a move gives, if they are whole and none comes twice."""
    op, x = node.op, node.inputs[0]
    last = len(x.shape) - 1
    if isinstance(op, ops.Transpose) and op.axes[-1] == last:
        op = ops.Transpose(op.axes[:-1])
    elif not (isinstance(op, ops.Take) and op.axis < last) or len(set(op.indices)) < len(
        op.indices
    ):
        return None
    rows = np.arange(x.size // x.shape[-1]).reshape(x.shape[:-1])
    return None if x.quant else move(op, [rows], ()).ravel()


def _take_rows(name: str, x: Tensor, rows: Array, result: Tensor) -> list[Node]:
    width = x.shape[-1]
    chain = gather(name, x, rows, np.arange(width), width, result.shape)
    return [*chain.nodes, Node(name, ops.Reshape(), (chain.result,), result)]


def _add_before_reordering(node: Node, graph: Rewriter) -> Replacement:
    """x + reordered(layer) becomes reordered(inversely reordered x + layer): a residual."""
    y = node.output
    if node.op != ops.Binary("add") or any(
        t.shape != y.shape or t.quant for t in (*node.inputs, y)
    ):
        return None
    for x, other in (node.inputs, node.inputs[::-1]):
        reorder = None if other in graph.notes else graph.behind_reshapes(other)
        if not reorder or (rows := _rows_picked(reorder)) is None or x.data is not None:
            continue
        conv = graph.behind_reshapes(reorder.inputs[0])
        if not (conv and isinstance(conv.op, ops.Conv) and conv.output.size == y.size):
            continue
        if conv.output.shape[-1] == reorder.output.shape[-1] == y.shape[-1]:
            ordered, total = Tensor(conv.output.shape), Tensor(conv.output.shape)
            graph.notes[ordered] = ordered  # so that the new sum is not turned back
            return [
                *_take_rows(reorder.name, x, np.argsort(rows), ordered),
                Node(node.name, node.op, (conv.output, ordered), total),
                *_take_rows(reorder.name, total, rows, y),
            ]
    return None


class _Hoister:
    """Walks backwards. A node whose readers all want the same rows computes only those."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.anchors = graph, _anchors(graph)
        self.requests: defaultdict[Tensor, list[_Request]] = defaultdict(list)
        self.whole = {port.tensor for port in graph.outputs}  # tensors that are read as they are
        self.nodes: list[Node] = []  # last first

    def run(self) -> list[Node]:
        for node in reversed(self.graph.nodes):
            self.visit(node)
        computed = self.graph.producers()
        for x in [x for x in self.requests if x not in computed]:
            self.serve(x)
        return self.nodes[::-1]

    def visit(self, node: Node) -> None:
        x, y = node.inputs[0], node.output
        picked, requests = _rows_picked(node), self.requests[y]
        if picked is not None or _keeps_rows(node):
            rows = np.arange(y.size // y.shape[-1]) if picked is None else picked
            self.requests[x] += [replace(r, rows=rows[r.rows]) for r in requests]
            if y in self.whole and picked is not None:
                self.requests[x].append(_Request(node.name, picked, y))
            elif y in self.whole:
                self.keep(node)
        elif requests and y not in self.whole and (narrowed := self.narrow(node, requests)):
            reshapes = (Node(r.name, ops.Reshape(), (narrowed.output,), r.result) for r in requests)
            self.nodes += [*reshapes, narrowed]
        else:
            self.serve(y)
            self.keep(node)

    def keep(self, node: Node) -> None:
        self.nodes.append(node)
        self.whole.update(node.inputs)

    def serve(self, x: Tensor) -> None:
        """Copies the rows that are wanted of `x`, once for all who want the same."""
        nodes: list[Node] = []
        served: dict[bytes, Tensor] = {}
        for r in self.requests[x]:
            if (same := served.setdefault(r.rows.tobytes(), r.result)) is r.result:
                nodes += _take_rows(r.name, x, r.rows, r.result)
            else:
                nodes.append(Node(r.name, ops.Reshape(), (same,), r.result))
        self.nodes += reversed(nodes)

    def narrow(self, node: Node, requests: list[_Request]) -> Node | None:
        """The node for the wanted rows alone, which it then wants of its own inputs."""
        first, y = requests[0], node.output
        if any(not np.array_equal(r.rows, first.rows) for r in requests):
            return None
        fewer, lead = first.result.size < y.size, first.result.shape[:-1]
        op, by_row = node.op, node.inputs
        if isinstance(op, ops.Attention) and fewer and y.shape[0] == 1 and len(by_row) == 3:
            by_row, lead = by_row[:1], (1, len(first.rows))
        elif not _works_by_row(node):
            return None
        elif not fewer and y not in self.anchors:
            return None  # a reordering would end up as several, or as a larger one
        elif isinstance(op, ops.Take):
            op = replace(op, axis=len(lead))
        inputs = []
        for x in by_row:
            if x.data is None:
                inputs.append(Tensor((*lead, x.shape[-1])))
                self.requests[x].append(replace(first, result=inputs[-1]))
            else:
                data = x.data.reshape(-1, x.shape[-1])
                data = data[first.rows].reshape(*lead, -1) if len(data) > 1 else data
                data = data.reshape(*[1] * len(lead), -1) if data.size == x.shape[-1] else data
                inputs.append(Tensor(data.shape, data=data))
        self.whole.update(others := node.inputs[len(by_row) :])
        return Node(node.name, op, (*inputs, *others), Tensor((*lead, y.shape[-1])))


def _anchors(graph: Graph) -> dict[Tensor, Tensor]:
    """Maps each tensor that is computed row by row to its earliest source that is no larger."""
    anchors: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        if _works_by_row(node) or _keeps_rows(node):
            found = {anchors.get(x, x) for x in node.inputs if x.data is None}
            if len(found) == 1 and (anchor := found.pop()).size <= node.output.size:
                anchors[node.output] = anchor
    return anchors


def _keeps_rows(node: Node) -> bool:
    x, y = node.inputs[0], node.output
    same_width = bool(x.shape) and x.shape[-1:] == y.shape[-1:]
    return isinstance(node.op, ops.Reshape) and same_width and not x.quant


def _works_by_row(node: Node) -> bool:
    y = node.output
    for x in (*node.inputs, y):
        one_row = x.data is not None and x.shape[-1:] == (x.size,)
        if x.quant or not x.shape or not (one_row or x.shape[:-1] == y.shape[:-1]):
            return False
    if isinstance(node.op, ops.Conv):
        return node.op.pointwise
    return picks_columns(node) or isinstance(node.op, ops.Unary | ops.Binary | ops.LayerNorm)
