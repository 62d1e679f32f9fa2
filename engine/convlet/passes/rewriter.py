"""Applies one rule to every node of a Graph, in one walk."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from convlet.graph import Graph, Node, Tensor
from convlet.graph.operators import Reshape

# What a node becomes: nodes of which the last has its output, a tensor that equals its output, or
# None to stay. A rule absorbs a producer by reading that producer's inputs; unread nodes vanish.
Replacement: TypeAlias = list[Node] | Tensor | None
Rule: TypeAlias = Callable[[Node, "Rewriter"], Replacement]


class Rewriter:
    def __init__(self, graph: Graph) -> None:
        self.notes: dict[object, Tensor] = {}  # for a rule to remember what it has met
        self.outputs = {port.tensor for port in graph.outputs}
        self._producers: dict[Tensor, Node] = {}  # in running order
        self._positions: dict[Tensor, int] = {}
        self._reads = Counter(port.tensor for port in graph.outputs)
        self._substitutes: dict[Tensor, Tensor] = {}
        self._pending: list[Node] = []  # last first
        for node in reversed(graph.nodes):
            if self._reads[node.output]:
                self._reads.update(node.inputs)
                self._pending.append(node)

    def producer(self, tensor: Tensor) -> Node | None:
        return self._producers.get(tensor)

    def sole_producer(self, tensor: Tensor) -> Node | None:
        """The producer of a tensor that is read only once."""
        return self._producers.get(tensor) if self._reads[tensor] == 1 else None

    def absorbable(self, tensor: Tensor) -> Node | None:
        """Like `sole_producer`, for floats only: fusing across quantisation would skip rounding."""
        return None if tensor.quant else self.sole_producer(tensor)

    def behind_reshapes(self, tensor: Tensor) -> Node | None:
        """The absorbable node that makes the elements of `tensor`, in whatever shape."""
        while (node := self.absorbable(tensor)) and isinstance(node.op, Reshape):
            tensor = node.inputs[0]
        return node

    def position(self, tensor: Tensor) -> int:
        """Greater for tensors that are computed later."""
        return self._positions.get(tensor, -1)

    def current(self, tensor: Tensor) -> Tensor:
        return self._substitutes.get(tensor, tensor)

    def apply(self, rule: Rule) -> list[Node]:
        while self._pending:
            node = self._pending.pop()
            node = replace(node, inputs=tuple(map(self.current, node.inputs)))
            result = rule(node, self)
            if result is None:
                self._producers[node.output] = node
                self._positions[node.output] = len(self._positions)
                continue
            if isinstance(result, Tensor):
                self._substitutes[node.output] = result
                self._reads[result] += self._reads[node.output]
            else:
                self._reads.update(tensor for new in result for tensor in new.inputs)
                self._pending.extend(reversed(result))
            self._release(list(node.inputs))
        return list(self._producers.values())

    def _release(self, tensors: list[Tensor]) -> None:
        while tensors:
            tensor = tensors.pop()
            self._reads[tensor] -= 1
            if not self._reads[tensor] and tensor in self._producers:
                tensors.extend(self._producers.pop(tensor).inputs)


@np.errstate(all="ignore")
def rewrite(graph: Graph, rule: Rule) -> Graph:
    """Applies a rule to every node, including the nodes that it makes.

    Consumes `graph`, so that replaced weights are freed at once.
    """
    rewriter = Rewriter(graph)
    graph.nodes = []
    nodes = rewriter.apply(rule)
    outputs = tuple(replace(port, tensor=rewriter.current(port.tensor)) for port in graph.outputs)
    return Graph(graph.input, outputs, nodes, {}, graph.metadata)


def each_node(*rules: Rule) -> tuple[Callable[[Graph], Graph], ...]:
    """Makes a pass of each rule."""
    return tuple(partial(rewrite, rule=rule) for rule in rules)
