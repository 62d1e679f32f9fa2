"""Chooses which tensors of a float Graph become 8-bit, and rewrites the Graph with them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from convlet.graph import Array, Graph, Node, Quant, Tensor, Value
from convlet.graph import operators as ops
from convlet.tools.quantize.statistics import Statistics


def is_quantized(graph: Graph) -> bool:
    """Whether any layer computes 8-bit values. An 8-bit input, or weights alone, do not count."""
    return any(node.output.quant and not _keeps_values(node) for node in graph.nodes)


def choose(graph: Graph) -> dict[Tensor, Tensor]:
    """Each tensor to encode, with the tensor whose values decide its encoding.

    What follows the last convolution stays float, because 8-bit logits tie. So does a tensor
    between two operators that have no integer form, and a transformer's residual stream.
    """
    readers, candidates = graph.readers(), set[Tensor]()
    for node in reversed(graph.nodes):
        if isinstance(node.op, ops.Conv) or node.output in candidates:
            candidates.update(t for t in node.inputs if t.data is None and not t.quant)
    candidates -= {port.tensor for port in graph.outputs} | _transformer_tensors(graph)
    leaders: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        if _keeps_values(node) and node.inputs[0] in candidates:
            leaders[node.output] = node.inputs[0]
        elif isinstance(node.op, ops.Concat) and node.output in candidates:
            # A part that nothing else reads would only be encoded twice.
            for part in node.inputs:
                if len(readers[part]) == 1 and part not in leaders:
                    leaders[part] = node.output

    def leader(tensor: Tensor) -> Tensor:
        while tensor in leaders:
            tensor = leaders[tensor]
        return tensor

    used = {
        leader(t)
        for n in graph.nodes
        if _is_integer(n)
        for t in (*n.inputs, n.output)
        if t in candidates
    }
    tensors = [graph.input.tensor, *(node.output for node in graph.nodes)]
    return {t: leader(t) for t in tensors if t in candidates and leader(t) in used}


def _transformer_tensors(graph: Graph) -> set[Tensor]:
    """The inputs of attention and layer norms, and the residual sums that lead to them.

    They stay float unless a convolution reads them. Those operators compute in floats anyway. And a
    transformer's sums have a few channels so much larger than the rest that one scale would round
    the rest away.
    """
    layer_inputs = {node.inputs[0] for node in graph.nodes if isinstance(node.op, ops.Conv)}
    found = set[Tensor]()
    for node in reversed(graph.nodes):
        reads = isinstance(node.op, ops.LayerNorm | ops.Attention | ops.MatMul)
        passes_on = node.output in found and not isinstance(node.op, ops.Conv)
        if reads or passes_on:
            found.update(t for t in node.inputs if t not in layer_inputs)
    return found


def _keeps_values(node: Node) -> bool:
    match node.op:
        case ops.Pool("max") | ops.Pad(value=0) | ops.Reshape() | ops.Take() | ops.Transpose():
            return True
    return False


def _is_integer(node: Node) -> bool:
    match node.op:
        case ops.Conv() | ops.Pool():
            return True
        case ops.Binary("add"):
            return all(t.data is None for t in node.inputs)
    return False


def rewrite(
    graph: Graph, chosen: Mapping[Tensor, Tensor], seen: Mapping[Tensor, Statistics]
) -> Graph:
    """A quantised copy, whose input and outputs keep their types. `seen` covers `chosen`."""
    encodings = {leader: seen[leader].encoding() for leader in set(chosen.values())}
    new = {t: Tensor(t.shape, encodings[leader]) for t, leader in chosen.items()}
    image, nodes = graph.input.tensor, []
    if image in new:
        nodes.append(Node(graph.input.name, ops.Convert(), (image,), new[image]))
    for node in graph.nodes:
        op, inputs = node.op, tuple(new.get(t, t) for t in node.inputs)
        if isinstance(op, ops.Conv) and inputs[0].quant:
            means = seen[node.inputs[0]].means if node.inputs[0] in seen else None
            op = _quantized_conv(op, inputs[0].quant, means)
        nodes.append(Node(node.name, op, inputs, new.get(node.output, node.output)))
    named = {name: Value(new.get(x.tensor, x.tensor), x.axes) for name, x in graph.named.items()}
    return replace(graph, nodes=nodes, named=named)


def _quantized_conv(op: ops.Conv, x: Quant, means: Array | None) -> ops.Conv:
    """Symmetric weights with a scale for each output channel.

    They are stored as uint8 around 128: with int8, ONNX Runtime overflows on x86 without VNNI.
    """
    real = op.weights.real()
    # A channel that training has all but switched off must still fit its bias into 32 bits.
    min_scale = np.maximum(np.abs(op.bias) / (x.scale * 2.0**29), 1e-12)
    scale = np.maximum(np.abs(real).max((1, 2, 3)) / 127, min_scale).astype(np.float32)
    steps = np.rint(real / scale[:, None, None, None])
    weights = ops.Weights((steps + 128).astype(np.uint8), scale, np.full(len(scale), 128))
    if means is None:
        return replace(op, weights=weights)
    # Inputs do not average zero, so rounding the weights shifts each output. The bias undoes it.
    error = steps.sum((1, 2)) * scale[:, None] - real.sum((1, 2))
    shift = error.reshape(op.groups, -1, real.shape[3]) @ means.reshape(op.groups, -1, 1)
    return replace(op, weights=weights, bias=(op.bias - shift.ravel()).astype(np.float32))
