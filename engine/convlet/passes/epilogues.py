"""Work that a layer can do on its results before it stores them."""

from dataclasses import replace

from convlet.graph import Node
from convlet.graph import operators as ops
from convlet.passes.rewriter import Replacement, Rewriter


def fuse_activations(node: Node, graph: Rewriter) -> Replacement:
    before = graph.absorbable(node.inputs[0])
    if not (isinstance(node.op, ops.Unary) and before):
        return None
    if not isinstance(op := before.op, ops.Conv | ops.Binary):
        return None
    activation = node.op
    if op.activation != ops.IDENTITY:
        if not op.activation.kind == activation.kind == "clamp":
            return None
        ends = (op.activation.alpha, op.activation.beta)
        low, high = (min(max(end, activation.alpha), activation.beta) for end in ends)
        activation = ops.Unary("clamp", low, high)
    return [Node(before.name, replace(op, activation=activation), before.inputs, node.output)]


def fuse_residuals(node: Node, graph: Rewriter) -> Replacement:
    """A sum goes into whichever of its float convolutions runs last."""
    if not isinstance(node.op, ops.Binary) or node.op.kind != "add":
        return None
    if any(t.quant or t.shape != node.output.shape for t in (*node.inputs, node.output)):
        return None
    early, late = sorted(node.inputs, key=graph.position)
    for x, residual in ((late, early), (early, late)):
        conv = graph.absorbable(x)
        if not (conv and isinstance(op := conv.op, ops.Conv) and len(conv.inputs) == 1):
            continue
        per_channel = op.groups > 1 and op.weights.values.shape[3] == 1
        if op.activation == ops.IDENTITY and not per_channel and not conv.inputs[0].quant:
            op = replace(op, activation=node.op.activation)
            return [Node(conv.name, op, (conv.inputs[0], residual), node.output)]
    return None
