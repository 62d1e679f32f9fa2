"""Rewrites the operators that have no shader of their own in terms of those that do."""

from dataclasses import replace

import numpy as np

from convlet.graph import Builder, Graph, Node, Value
from convlet.graph import operators as ops

_HEADS = (0, 2, 1, 3)  # between (batch, tokens, heads, width) and heads before tokens
_MASKED = float(np.finfo(np.float32).min)  # WGSL does not guarantee infinities


def expand(graph: Graph) -> Graph:
    nodes = []
    for node in graph.nodes:
        builder, inputs = Builder(), [Value.of(x) for x in node.inputs]
        builder.layer = node.name
        match node.op:
            case ops.Attention():
                y = _attention(builder, node.op, *inputs)
            case ops.LayerNorm(epsilon, scale, bias) if scale is not None or bias is not None:
                y = builder.layer_norm(inputs[0], epsilon, -1, scale, bias)
            case _:
                nodes.append(node)
                continue
        result = builder.store(y)
        last = ops.Convert() if node.output.quant else ops.Reshape()
        nodes += [*builder.nodes, Node(node.name, last, (result,), node.output)]
    return replace(graph, nodes=nodes)


def _attention(
    builder: Builder, op: ops.Attention, q: Value, k: Value, v: Value, bias: Value | None = None
) -> Value:
    def by_head(x: Value) -> Value:
        split = builder.reshape(x, (*x.shape[:2], op.heads, x.shape[2] // op.heads))
        return builder.transpose(split, _HEADS)

    q, k, v = map(by_head, (q, k, v))
    scores = builder.matmul(builder.binary("mul", q, op.scale), k, transpose_b=True)
    if bias is None:
        weights = builder.softmax(scores)
    elif (data := bias.tensor.data) is None:
        bias = builder.take(bias, 1, [head % bias.shape[1] for head in range(op.heads)])
        weights = builder.softmax(builder.binary("add", scores, builder.clamp(bias, _MASKED)))
    else:
        data = np.broadcast_to(data, (len(data), op.heads, *data.shape[2:]))
        weights = builder.softmax(builder.binary("add", scores, np.maximum(data, _MASKED)))
        if not (open_rows := np.any(data > -np.inf, -1, keepdims=True)).all():
            weights = builder.binary("mul", weights, open_rows)
    y = builder.matmul(weights, v)
    return builder.reshape(builder.transpose(y, _HEADS), (*y.shape[::2], op.heads * y.shape[3]))
