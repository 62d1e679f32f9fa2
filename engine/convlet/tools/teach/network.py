"""Puts a new last layer on a model's features."""

from dataclasses import replace

import numpy as np

from convlet.graph import Array, Builder, Graph, Node, Port, Tensor, Value
from convlet.graph import operators as ops
from convlet.heads.features import Features
from convlet.loading.source import Source
from convlet.tools.evaluate.matching import UNKNOWN
from convlet.tools.quantize.rewrite import rewrite
from convlet.tools.quantize.statistics import Statistics
from convlet.tools.teach.boundary import COUNTER_EXAMPLE_RATIO, Boundary

_DIRECTION = "unknown/direction"  # names the open-set head's first layer; stored models have it


def with_head(trunk: Features, weights: Array, bias: Array, examples: Array) -> Graph:
    """The model that gives `weights @ features + bias` as floats, since 8-bit logits tie.

    It is an integer layer if the old one was, calibrated on `examples`, which are rows of features.
    The result has no more layers than a base with a head and, unless it has more classes than the
    base had, no more arithmetic.
    """
    op = ops.Conv(ops.Weights(weights[:, None, None, :]), bias, ops.Window())
    x, sums, logits = trunk.tensor, Tensor((1, 1, 1, len(bias))), Tensor((1, len(bias)))
    name = _layer_name(trunk)
    head = [Node(name, op, (x,), sums), Node(name, ops.Reshape(), (sums,), logits)]
    graph = _joined(trunk, head, logits)
    if x.quant or (trunk.head and trunk.head.inputs[0].quant):
        seen = Statistics()
        for row in examples:
            seen.add(row.reshape(x.shape))
        chosen = {} if x.quant else {x: x}
        # Only the new layer and the node before it: the others keep the weights they have.
        start = -3 if chosen else -2
        integer = rewrite(replace(graph, nodes=graph.nodes[start:]), chosen, {x: seen})
        graph.nodes[start:] = integer.nodes
    return graph


def with_open_set_head(
    trunk: Features, weights: Array, bias: Array, boundary: Boundary, scale: float
) -> Graph:
    """Like `with_head`, for a layer fitted to `boundary.directions`. Adds a logit for "unknown".

    That is the best class's logit, plus more the further the similarity falls below the cut-off. So
    it wins exactly where the boundary rejects, in any runtime, and the scores still sum to one.
    This head is always in floats. `scale` is roughly how far features lie from the boundary's
    centre.
    """
    b = Builder()
    b.layer = _DIRECTION
    x = b.binary("sub", b.convert(Value.of(trunk.tensor), None), boundary.centre)
    x = b.binary("mul", x, 1 / scale)  # its squares then fit 16-bit floats
    squares = b.reduce(b.binary("mul", x, x), "sum", [-1])
    x = b.binary("div", x, b.unary(b.clamp(squares, 1e-7), "sqrt"))

    # Classes, prototypes and counter-examples share one dense layer, so that the model still has
    # a last layer, whose input `embed` and `teach` can find.
    b.layer = _layer_name(trunk)
    slope, cutoff = boundary.slope, boundary.cutoff
    parts = (
        weights,
        slope * boundary.prototypes,
        slope * COUNTER_EXAMPLE_RATIO * boundary.counter_examples,
    )
    biases = (
        bias,
        np.full(len(boundary.prototypes), -slope * cutoff),
        np.full(len(boundary.counter_examples), slope * (1 - COUNTER_EXAMPLE_RATIO - cutoff)),
    )
    edges = np.cumsum([0, *map(len, parts)]).tolist()
    sums = b.reshape(b.dense(x, np.vstack(parts), np.concatenate(biases)), (1, edges[-1]))

    def largest(part: int) -> Value:
        return b.reduce(b.take(sums, 1, range(edges[part], edges[part + 1])), "max", [1])

    b.layer = "unknown/logit"
    logits = b.take(sums, 1, range(len(bias)))
    unknown = b.binary("sub", b.reduce(logits, "max", [1]), largest(1))
    if len(boundary.counter_examples):
        unknown = b.binary("add", unknown, b.clamp(largest(2), 0))
    output = b.store(b.concat([logits, unknown], 1))
    return _joined(trunk, b.nodes, output)


def before_open_set_head(base: Source) -> Source:
    """If the base was itself taught with "unknown", takes its features from before that head.

    Its last layer sees directions from the old classes' centre, which say little about new ones.
    """
    names = base.class_names
    if base.options.features or not isinstance(names, tuple) or names[-1] != UNKNOWN:
        return base
    graph = base.graph()
    steps = (
        n for n in graph.nodes if n.name.startswith(_DIRECTION) and isinstance(n.op, ops.Binary)
    )
    entry = next((node.inputs[0] for node in steps), None)
    name = next((name for name, value in graph.named.items() if value.tensor is entry), None)
    return base.with_options(features=name)


def _layer_name(trunk: Features) -> str:
    return trunk.head.name if trunk.head else "head"


def _joined(trunk: Features, head: list[Node], logits: Tensor) -> Graph:
    graph = trunk.graph
    name = "logits" if graph.input.name != "logits" else "output"
    named = {key: value for key, value in graph.named.items() if key != name}
    return Graph(graph.input, (Port(name, logits, "float32"),), [*graph.nodes, *head], named)
