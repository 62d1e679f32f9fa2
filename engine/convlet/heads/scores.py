"""Which of a Graph's outputs holds the scores, and what kind of scores they are."""

from collections.abc import Sequence
from difflib import get_close_matches

import numpy as np

from convlet.errors import ConvletError
from convlet.graph import Builder, Graph, Node, Port, Tensor
from convlet.graph import operators as ops
from convlet.labels.files import fit

_TOLERANCE = 0.01  # for rounding, and for the epsilon that is added before a logarithm
_MOST_PROBED = 1 << 20  # scores


def put_first(graph: Graph, name: str | None, class_counts: Sequence[int]) -> None:
    """Makes the scores the first output, where everything after loading looks for them.

    They are the tensor `name`, or else the output that has one of `class_counts`.
    """
    if name := name or _fitting_output(graph, class_counts):
        port = named_port(graph, name)
        graph.outputs = (port, *(other for other in graph.outputs if other is not port))


def _fitting_output(graph: Graph, class_counts: Sequence[int]) -> str | None:
    fitting = [p.name for p in graph.outputs if any(fit(n, p.tensor.size) for n in class_counts)]
    if not fitting or fitting[0] == graph.outputs[0].name:
        return None
    if len(fitting) > 1:
        raise ConvletError(
            f"the labels fit the outputs {' and '.join(map(repr, fitting))}. "
            "Name one with --scores."
        )
    return fitting[0]


def named_port(graph: Graph, name: str) -> Port:
    """Returns the output `name`, or a new port for that tensor, which may add nodes to `graph`."""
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
    """Returns the kind of the first output, as a value of the manifest's `output` key."""
    node = _computing_node(graph.outputs[0].tensor, graph.producers())
    match node.op if node else None:
        case ops.Softmax():
            return "probabilities"
        case ops.Unary("sigmoid") | ops.Conv(activation=ops.Unary("sigmoid")):
            return "sigmoid"
    return _probe(graph)


def _probe(graph: Graph) -> str:
    """Finds the kind of output by running the nodes after the last learned layers on noise.

    If the results stay between 0 and 1, they already are scores. Pattern matching would miss a
    softmax that is written with exp, or is clipped, averaged or summed into groups.
    """
    output, tail, needed = graph.outputs[0].tensor, list[Node](), {graph.outputs[0].tensor}
    producers = graph.producers()
    for node in reversed(graph.nodes):
        learned = isinstance(node.op, ops.Conv | ops.MatMul | ops.Attention)
        if node.output in needed and (not learned or _sums_groups(node, producers)):
            tail.insert(0, node)
            needed = (needed - {node.output}) | {x for x in node.inputs if x.data is None}
    kinds = {node.kind for node in tail}
    if not kinds & {"softmax", "exp", "sigmoid"} or output.size > _MOST_PROBED:
        return "logits"
    from convlet.graph.reference import evaluate_nodes

    random = np.random.default_rng(0)
    for deviation in (1, 4, 4, 4):
        logits = {
            x: random.normal(0, deviation, x.shape) for x in sorted(needed, key=lambda x: x.shape)
        }
        stored = {x: x.quant.encode(real) if x.quant else real for x, real in logits.items()}
        scores = evaluate_nodes(tail, stored)[output]
        scores = output.quant.decode(scores) if output.quant else scores
        if not ((scores > -_TOLERANCE) & (scores < 1 + _TOLERANCE)).all():
            return "logits"
    return "probabilities" if kinds & {"softmax", "exp"} else "sigmoid"


def _sums_groups(node: Node, producers: dict[Tensor, Node]) -> bool:
    """Whether this is a fully connected layer that reads a softmax."""
    before = _computing_node(node.inputs[0], producers)
    return node.kind == "fully_connected" and before is not None and before.kind == "softmax"


def _computing_node(tensor: Tensor, producers: dict[Tensor, Node]) -> Node | None:
    """The node that computes a tensor's values, whatever then moves or converts them."""
    node = producers.get(tensor)
    while node and isinstance(node.op, ops.Convert | ops.Reshape | ops.Transpose):
        node = producers.get(node.inputs[0])
    return node
