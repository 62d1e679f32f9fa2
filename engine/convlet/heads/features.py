"""Finds a model's features in its Graph: the vector that `embed` gives and `teach` builds on."""

from dataclasses import dataclass, replace

from convlet.graph import Graph, Node, Port, Tensor
from convlet.graph import operators as ops
from convlet.heads.scores import ending, named_port
from convlet.labels import imagenet
from convlet.passes import simplify


@dataclass(frozen=True)
class Features:
    """A simplified model up to its features, which are one row: 1 x 1 x 1 x width."""

    graph: Graph  # without outputs
    tensor: Tensor
    head: Node | None  # the last layer, if that was taken off to reach them

    @property
    def width(self) -> int:
        return self.tensor.size


def find(graph: Graph, name: str | None = None, labelled: bool = False) -> Features:
    """Finds the tensor `name`, or else the last layer's input, or else a headless model's output.

    `labelled` says that the model is known to classify. Consumes `graph`.
    """
    graph.outputs = (starting_port(graph, name),)
    graph = replace(simplify(graph), named=graph.named)
    return find_simplified(graph, graph.outputs[0], bool(name), labelled)


def starting_port(graph: Graph, name: str | None) -> Port:
    """Where the search starts. It must be among the outputs while the graph is simplified."""
    # A transformer may give its tokens first, and their summary second.
    vectors = [port for port in graph.outputs if port.tensor.size == max(port.tensor.shape or [1])]
    return named_port(graph, name) if name else (vectors or graph.outputs)[0]


def find_simplified(graph: Graph, port: Port, named: bool, labelled: bool) -> Features:
    """Like `find`, but for a simplified graph, which it does not change.

    If `named`, the user chose `port` as the features, so no head is removed.
    """
    needed = _needed(graph, port.tensor)
    graph = replace(graph, outputs=(port,), nodes=[n for n in graph.nodes if n.output in needed])
    head = None if named else _head(graph, labelled or bool(graph.metadata.labels))
    x = head.inputs[0] if head else port.tensor
    needed = _needed(graph, x)
    nodes, row = [node for node in graph.nodes if node.output in needed], x
    if head and head.output.size > head.output.shape[-1]:
        # The head comes before the global pooling. It is linear, so its input can be pooled.
        row = Tensor((1, 1, 1, x.shape[-1]))
        pooling = next((n for n in graph.nodes[::-1] if isinstance(n.op, ops.Reduce)), head)
        nodes.append(Node(pooling.name, ops.Reduce("mean", 1, 3), (x,), row))
    elif x.shape != (1, 1, 1, x.size):
        row = Tensor((1, 1, 1, x.size), x.quant)
        nodes.append(Node(head.name if head else "features", ops.Reshape(), (x,), row))
    names = {key: value for key, value in graph.named.items() if value.tensor in needed}
    return Features(Graph(graph.input, (), nodes, names), row, head)


def _head(graph: Graph, labelled: bool) -> Node | None:
    """Returns the layer that makes the scores, or None if the model has no head.

    Pooling, an activation or a softmax may follow that layer. The last layer is not a head if a
    residual path leads around it. Nor is it one if an activation or a norm follows it and nothing
    else marks the output as scores: labels, a final softmax or sigmoid, or ImageNet's size.
    """
    output = graph.outputs[0].tensor
    last = next((node for node in reversed(graph.nodes) if isinstance(node.op, ops.Conv)), None)
    if last is None or output.size > max(last.output.shape[-1], 2):
        return None
    if graph.input.tensor in _needed(graph, output, without=last):
        return None  # the end of a residual block
    if labelled or ending(graph) != "logits" or output.size in imagenet.CLASS_COUNTS:
        return last
    # An activation is ambiguous (SqueezeNet's scores, MobileNet's features), so assume features.
    after = graph.nodes[graph.nodes.index(last) + 1 :]
    nonlinear = any(isinstance(node.op, ops.Unary | ops.LayerNorm) for node in after)
    return None if nonlinear or getattr(last.op, "activation", None) != ops.IDENTITY else last


def _needed(graph: Graph, tensor: Tensor, without: Node | None = None) -> set[Tensor]:
    """Every tensor that `tensor` is computed from, other than by way of the node `without`."""
    needed = {tensor}
    for node in reversed(graph.nodes):
        if node.output in needed and node is not without:
            needed.update(node.inputs)
    return needed
