"""Inserts conversions, so that each convolution has a mix of types that a kernel supports."""

from dataclasses import replace

import numpy as np

from convlet.graph import Node, Tensor
from convlet.graph import operators as ops
from convlet.passes.rewriter import Replacement, Rewriter


def separate_conversions(node: Node, graph: Rewriter) -> Replacement:
    """Afterwards a convolution has an 8-bit input exactly if it has 8-bit weights, and an 8-bit
    output only if it has both and its activation is a clamp."""
    op, x, y = node.op, node.inputs[0], node.output
    if not isinstance(op, ops.Conv):
        return None
    integer = _fits_int32(op, x)
    if x.quant and not integer:
        real = Tensor(x.shape)
        decode = Node(node.name, ops.Convert(), (x,), real)
        return [decode, replace(node, inputs=(real, *node.inputs[1:]))]
    if op.weights.scale is not None and not integer:
        return [replace(node, op=replace(op, weights=ops.Weights(op.weights.real())))]
    if y.quant and not (integer and op.activation.kind == "clamp"):
        real = Tensor(y.shape)
        return [replace(node, output=real), Node(node.name, ops.Convert(), (real,), y)]
    return None


def _fits_int32(op: ops.Conv, x: Tensor) -> bool:
    if not x.quant or op.weights.scale is None:
        return False
    largest = 255 * np.abs(op.weights.centred()).sum(axis=(1, 2, 3), dtype=np.int64)
    return bool(np.all(largest + np.abs(op.integer_bias(x.quant)) < 2**31))
