"""Puts a new last layer on a model's features."""

from dataclasses import replace

import numpy as np

from convlet.graph import Array, Builder, Graph, Node, Port, Tensor, Value
from convlet.graph import operators as ops
from convlet.heads.features import Features
from convlet.tools.quantize.rewrite import rewrite
from convlet.tools.quantize.statistics import Statistics
from convlet.tools.teach.unknown import Boundary


def with_head(trunk: Features, weights: Array, bias: Array, examples: Array) -> Graph:
    """The model that gives `weights @ features + bias` as floats, since 8-bit logits tie.

    It is an integer layer if the old one was, calibrated on `examples`, which are rows of features.
    """
    op = ops.Conv(ops.Weights(weights[:, None, None, :]), bias, ops.Window())
    x, sums, logits = trunk.tensor, Tensor((1, 1, 1, len(bias))), Tensor((1, len(bias)))
    name = _layer_name(trunk)
    head = [Node(name, op, (x,), sums), Node(name, ops.Reshape(), (sums,), logits)]
    graph = _joined(trunk, head, logits)
    if x.quant or (trunk.head and trunk.head.inputs[0].quant):
        seen = Statistics()
        for row in examples[:: len(examples) // 1000 + 1]:
            seen.add(row.reshape(x.shape))
        chosen = {} if x.quant else {x: x}
        # Only the new layer and the node before it: the others keep the weights they have.
        start = -3 if chosen else -2
        integer = rewrite(replace(graph, nodes=graph.nodes[start:]), chosen, {x: seen})
        graph.nodes[start:] = integer.nodes
    return graph


def with_wary_head(trunk: Features, weights: Array, bias: Array, boundary: Boundary) -> Graph:
    """The same for a layer fitted to `boundary.means.view`, in floats, with a logit for "unknown".

    That is the best class's logit, plus more the further the likeness falls below the cut-off. So
    it wins exactly below the cut-off, in any runtime, and the scores still sum to one.
    """
    b, count = Builder(), len(bias)
    b.layer = "unknown/direction"
    x = b.binary("sub", b.convert(Value.of(trunk.tensor), None), boundary.means.centre)
    x = b.binary("mul", x, 1 / boundary.reach)  # its squares then fit 16-bit floats
    squares = b.reduce(b.binary("mul", x, x), "sum", [-1])
    x = b.binary("div", x, b.unary(b.clamp(squares, 1e-7), "sqrt"))

    # One layer for both, so that the model has a last layer to embed with or to teach again.
    b.layer = _layer_name(trunk)
    rows = np.vstack([weights, boundary.slope * boundary.means.directions])
    offsets = np.concatenate([bias, np.full(count, -boundary.slope * boundary.cutoff)])
    both = b.reshape(b.dense(x, rows, offsets), (1, 2 * count))

    b.layer = "unknown/logit"
    logits, margins = (b.take(both, 1, range(start, start + count)) for start in (0, count))
    unknown = b.binary("sub", b.reduce(logits, "max", [1]), b.reduce(margins, "max", [1]))
    output = b.store(b.concat([logits, unknown], 1))
    return _joined(trunk, b.nodes, output)


def _layer_name(trunk: Features) -> str:
    return trunk.head.name if trunk.head else "head"


def _joined(trunk: Features, head: list[Node], logits: Tensor) -> Graph:
    graph = trunk.graph
    name = "logits" if graph.input.name != "logits" else "output"
    named = {key: value for key, value in graph.named.items() if key != name}
    return Graph(graph.input, (Port(name, logits, "float32"),), [*graph.nodes, *head], named)
