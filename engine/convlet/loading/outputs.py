"""Which of a Graph's outputs holds the scores, and what kind of scores they are."""

from difflib import get_close_matches

from convlet.errors import ConvletError
from convlet.graph import Builder, Graph, Port
from convlet.graph import operators as ops


def put_first(graph: Graph, scores: str) -> None:
    """Everything after loading takes the first output for the scores."""
    port = named_port(graph, scores)
    graph.outputs = (port, *(other for other in graph.outputs if other is not port))


def named_port(graph: Graph, name: str) -> Port:
    """The output of that name, or else a new port for the tensor, whose nodes `graph` gains."""
    ports = {port.name: port for port in graph.outputs}
    if name in ports:
        return ports[name]
    if name not in graph.named:
        similar = get_close_matches(name, graph.named.keys() - ports.keys(), 3)
        raise ConvletError(
            f"the model has no tensor named {name!r}. Its outputs are "
            f"{', '.join(map(repr, ports))}{''.join(f', and it has {s!r}' for s in similar)}."
        )
    builder = Builder()
    builder.layer = name
    tensor = builder.store(graph.named[name])
    graph.nodes += builder.nodes
    return Port(name, tensor, tensor.dtype)


def ending(graph: Graph) -> str:
    """What the first output is, in the words of the manifest's `output`."""
    producers = graph.producers()
    node = producers.get(graph.outputs[0].tensor)
    while node and isinstance(node.op, ops.Convert | ops.Reshape | ops.Transpose):
        node = producers.get(node.inputs[0])
    match node.op if node else None:
        case ops.Softmax():
            return "probabilities"
        case ops.Unary("sigmoid") | ops.Conv(activation=ops.Unary("sigmoid")):
            return "sigmoid"
    return "logits"
