"""The range of pixel values that a model takes, where its graph shows it without saying so."""

from typing import Literal

import numpy as np

from convlet.graph import Array, Graph, Metadata, Node, Quant, reference
from convlet.graph import operators as ops

_RAW, _UNIT = ((0.0,), (1.0,)), ((0.0,), (255.0,))
# By the least and the greatest value that they give: a mean and a deviation.
_USUAL = {
    (0, 255): _RAW,
    (0, 1): _UNIT,
    (-1, 1): ((127.5,), (127.5,)),
    (-2.118, 2.64): ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
}
_MOST_PROBED = 1 << 22  # elements


def from_encoding(graph: Graph) -> Metadata | None:
    """An 8-bit input, or one that is quantised at once, was calibrated on its whole range."""
    readers = graph.readers()[graph.input.tensor]
    first = readers[0] if len(readers) == 1 else None
    quant: Quant | None = graph.input.tensor.quant
    if not quant and first and isinstance(first.op, ops.Convert):
        quant = first.output.quant
    if not quant or graph.input.dtype == "uint8":  # which takes raw pixels, whatever they stand for
        return None
    ends = quant.decode(np.array(quant.limits))
    for (low, high), (mean, std) in _USUAL.items():
        if np.allclose(ends, (low, high), rtol=0, atol=(high - low) / 100):
            return Metadata(mean=mean, std=std, origin="the range of the model's 8-bit input")
    return None


def from_first_layers(graph: Graph) -> Metadata | None:
    """A graph that normalises its input takes the range that this brings to a usual one.

    So the nodes before its first convolution are run on plain colours.
    """
    nodes = _before_first_layer(graph)
    if not nodes or graph.input.tensor.quant:
        return None
    black, one, white = (_colour(graph, nodes, level) for level in (0, 1, 255))
    origin = "the model's first layers"
    if _between(white - black, 0.5, 12) and _between(black, -6, 0.01):
        return Metadata(mean=_RAW[0], std=_RAW[1], origin=origin)
    if _between(white - black, 254, 256) and _between(black, -135, -90):
        return Metadata(mean=_RAW[0], std=_RAW[1], channels=_order(graph, nodes), origin=origin)
    if _between(one - black, 1.9, 12) and _between(black, -6, -0.9):
        return Metadata(mean=_UNIT[0], std=_UNIT[1], origin=origin)
    return None


def _before_first_layer(graph: Graph) -> list[Node]:
    """All that the first convolution's input is made by, if that is only arithmetic and moves."""
    first = next((node for node in graph.nodes if isinstance(node.op, ops.Conv)), None)
    needed, nodes = set(first.inputs[:1] if first else ()), list[Node]()
    for node in reversed(graph.nodes):
        if node.output in needed:
            nodes.insert(0, node)
            needed.update(node.inputs)
    linear = (
        ops.Binary | ops.Concat | ops.Convert | ops.Pad | ops.Reshape | ops.Take | ops.Transpose
    )
    sizes = sum(node.output.size for node in nodes)
    small = max(sizes // 16, graph.input.tensor.size) <= _MOST_PROBED
    return nodes if small and all(isinstance(node.op, linear) for node in nodes) else []


def _colour(graph: Graph, nodes: list[Node], levels: Array | float) -> Array:
    """The middle pixel that the nodes make of a plain image."""
    x, y = graph.input.tensor, nodes[-1].output
    with np.errstate(all="ignore"):
        image = np.broadcast_to(np.asarray(levels, np.float32), x.shape)
        result = reference.evaluate_nodes(nodes, {x: image})[y]
    result = y.quant.decode(result) if y.quant else result
    return np.asarray(result[tuple(n // 2 for n in y.shape[:-1])])


def _order(graph: Graph, nodes: list[Node]) -> Literal["bgr"] | None:
    """Infers the channel order from the subtracted means: ImageNet's mean is lowest in blue."""
    shape = graph.input.tensor.shape
    if shape.count(3) != 1:
        return None
    first = np.reshape([255, 0, 0], [3 if n == 3 else 1 for n in shape])
    black = _colour(graph, nodes, 0)
    lit = np.argmax(_colour(graph, nodes, first) - black)
    return "bgr" if np.ptp(black) > 10 and lit == np.argmax(black) else None


def _between(values: Array, low: float, high: float) -> bool:
    return bool(np.all((low <= values) & (values <= high)))
