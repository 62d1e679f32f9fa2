"""Turns dequantise, compute, quantise into one layer that reads and writes 8 bits."""

from dataclasses import replace

from convlet.graph import Node, Tensor
from convlet.graph import operators as ops
from convlet.passes.rewriter import Replacement, Rewriter

_MOVERS = ops.Reshape | ops.Transpose | ops.Take | ops.Pad
_FLOAT_ONLY = ops.MatMul | ops.Attention
_UNROUNDED = _MOVERS | _FLOAT_ONLY


def skip_dequantize(node: Node, graph: Rewriter) -> Replacement:
    """Most operators decode their own inputs. Those that only move data move the bytes."""
    if isinstance(node.op, _FLOAT_ONLY):
        return None
    inputs = tuple(_undecoded(tensor, graph) for tensor in node.inputs)
    if isinstance(node.op, ops.Convert) and inputs[0].quant == node.output.quant:
        return inputs[0]
    if inputs == node.inputs or (isinstance(node.op, ops.Pad) and node.op.value != 0):
        return None
    if isinstance(node.op, _MOVERS):
        moved = Tensor(node.output.shape, inputs[0].quant)
        decode = Node(node.name, ops.Convert(), (moved,), node.output)
        return [Node(node.name, node.op, inputs, moved), decode]
    return [replace(node, inputs=inputs)]


def fuse_quantize(node: Node, graph: Rewriter) -> Replacement:
    before = graph.absorbable(node.inputs[0])
    if isinstance(node.op, ops.Convert) and before and not isinstance(before.op, _UNROUNDED):
        return [replace(before, output=node.output)]
    return None


def _undecoded(tensor: Tensor, graph: Rewriter) -> Tensor:
    node = graph.producer(tensor)
    return (
        node.inputs[0] if node and isinstance(node.op, ops.Convert) and not tensor.quant else tensor
    )
