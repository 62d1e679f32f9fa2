"""Finds a model's features in its Graph: the vector that `embed` gives and `teach` builds on."""

from dataclasses import dataclass, replace

from convlet.graph import Graph, Node, Tensor, Value
from convlet.graph import operators as ops
from convlet.loading.outputs import ending, named_port
from convlet.passes import optimize, simplify

_IMAGENET_CLASSES = (1000, 1001)


@dataclass(frozen=True)
class Features:
    """A simplified model up to its features, which are one row: 1 x 1 x 1 x width."""

    graph: Graph  # without outputs
    tensor: Tensor
    head: Node | None  # the last layer, if that was taken off to reach them

    @property
    def width(self) -> int:
        return self.tensor.size

    def extractor(self) -> Graph:
        """An optimised Graph that gives them as floats."""
        named = {"features": Value.of(self.tensor)}
        return optimize(replace(self.graph, nodes=[*self.graph.nodes], named=named), list(named))


def find(graph: Graph, name: str | None = None, labelled: bool = False) -> Features:
    """The tensor `name`, or else what enters the last layer, or else a headless model's output.

    `labelled` says that the model is known to classify. Consumes `graph`.
    """
    # A transformer may give its tokens first, and their summary second.
    vectors = [port for port in graph.outputs if port.tensor.size == max(port.tensor.shape or [1])]
    graph.outputs = (named_port(graph, name) if name else (vectors or graph.outputs)[0],)
    graph = replace(simplify(graph), named=graph.named)
    head = None if name else _head(graph, labelled)
    x = head.inputs[0] if head else graph.outputs[0].tensor
    needed = _needed(graph, x)
    nodes, row = [node for node in graph.nodes if node.output in needed], x
    if head and head.output.size > head.output.shape[-1]:
        # The layer came before the global pooling. It is linear, so another can come after.
        row = Tensor((1, 1, 1, x.shape[-1]))
        pooling = next((n for n in graph.nodes[::-1] if isinstance(n.op, ops.Reduce)), head)
        nodes.append(Node(pooling.name, ops.Reduce("mean", 1, 3), (x,), row))
    elif x.shape != (1, 1, 1, x.size):
        row = Tensor((1, 1, 1, x.size), x.quant)
        nodes.append(Node(head.name if head else "features", ops.Reshape(), (x,), row))
    named = {key: value for key, value in graph.named.items() if value.tensor in needed}
    return Features(Graph(graph.input, (), nodes, named), row, head)


def _head(graph: Graph, labelled: bool) -> Node | None:
    """The layer that makes the scores. Pooling, an activation or a softmax may follow it."""
    output = graph.outputs[0].tensor
    last = next((node for node in reversed(graph.nodes) if isinstance(node.op, ops.Conv)), None)
    if last is None or output.size > max(last.output.shape[-1], 2):
        return None
    if graph.input.tensor in _needed(graph, output, without=last):
        return None  # the end of a residual block
    if labelled or ending(graph) != "logits" or output.size in _IMAGENET_CLASSES:
        return last
    # SqueezeNet's scores end as a MobileNet's features do. Nothing says that these are scores.
    after = graph.nodes[graph.nodes.index(last) + 1 :]
    bent = any(isinstance(node.op, ops.Unary | ops.LayerNorm) for node in after)
    return None if bent or getattr(last.op, "activation", None) != ops.IDENTITY else last


def _needed(graph: Graph, tensor: Tensor, without: Node | None = None) -> set[Tensor]:
    """Every tensor that `tensor` is computed from, other than by way of the node `without`."""
    needed = {tensor}
    for node in reversed(graph.nodes):
        if node.output in needed and node is not without:
            needed.update(node.inputs)
    return needed
