"""Work that a layer can do on its results before it stores them."""

from dataclasses import replace

from convlet.graph import Node, Tensor
from convlet.graph import operators as ops
from convlet.passes.folding import as_affine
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
        conv = graph.behind_reshapes(x)
        if not (conv and isinstance(op := conv.op, ops.Conv) and len(conv.inputs) == 1):
            continue
        per_channel = op.groups > 1 and op.weights.values.shape[3] == 1
        if op.activation != ops.IDENTITY or per_channel or conv.inputs[0].quant:
            continue
        op = replace(op, activation=node.op.activation)
        if conv.output.shape == x.shape:
            return [Node(conv.name, op, (conv.inputs[0], residual), node.output)]
        shaped, total = Tensor(conv.output.shape), Tensor(conv.output.shape)
        return [
            Node(node.name, ops.Reshape(), (residual,), shaped),
            Node(conv.name, op, (conv.inputs[0], shaped), total),
            Node(node.name, ops.Reshape(), (total,), node.output),
        ]
    return None


def fuse_norm_scales(node: Node, graph: Rewriter) -> Replacement:
    """A layer norm takes the scale and shift that no convolution could."""
    if not (affine := as_affine(node)):
        return None
    x, scale, shift = affine
    norm = graph.absorbable(x)
    if not (norm and isinstance(op := norm.op, ops.LayerNorm)):
        return None
    bias = shift if op.bias is None else op.bias * scale + shift
    op = replace(op, scale=scale if op.scale is None else op.scale * scale, bias=bias)
    return [Node(norm.name, op, norm.inputs, node.output)]
