"""ncnn's matrix products and attention."""

import numpy as np

from convlet.errors import ConvletError
from convlet.formats import composite
from convlet.formats.ncnn import int8
from convlet.formats.ncnn.layer import Layer, operator
from convlet.graph import Builder, Value


@operator("Gemm")
def gemm(graph: Builder, layer: Layer, x: Value, *dynamic: Value) -> Value:
    """alpha * (x B + beta * C), as pnnx writes a linear layer, or a product of two blobs."""
    spread = layer.integer(10) if layer.integer(6) else -1  # of C: none, one value, or a row
    unusual = any(layer.integer(key) for key in (4, 11, 14))
    one_b = len(dynamic) + layer.integer(5) == 1
    if not one_b or unusual or spread not in (-1, 0, 4) or x.rank != 3:
        raise ConvletError("only a product of two matrices, plus a constant row, is supported")
    alpha, beta, transposed = layer.real(0, 1), layer.real(1, 1), bool(layer.integer(3))
    x = graph.swap_last(x) if layer.integer(2) else x
    if dynamic:
        if spread >= 0:
            raise ConvletError("a product of two blobs with a third term is not supported")
        return composite.affine(graph, graph.matmul(x, dynamic[0], transposed), alpha)
    outputs, inputs = layer.integer(8), layer.integer(9)
    if transposed:
        weights = layer.weights.tagged(outputs, inputs)
    else:
        weights = layer.weights.tagged(inputs, outputs).T
    bias = np.zeros(1) if spread < 0 else layer.weights.tagged(outputs if spread else 1)
    weights = int8.decoded(layer, weights, 1)
    return graph.dense(x, weights * alpha, np.resize(bias, outputs) * alpha * beta)


@operator("MatMul")
def matmul(graph: Builder, layer: Layer, a: Value, b: Value) -> Value:
    a, b = (composite.squeeze(graph, x, [0]) for x in (a, b))
    b = graph.swap_last(b) if layer.integer(0) and b.rank > 1 else b
    y = composite.matmul(graph, a, b)
    return graph.reshape(y, (1, *(y.shape or (1,))))


@operator("MultiHeadAttention")
def multi_head_attention(graph: Builder, layer: Layer, *blobs: Value) -> Value:
    """The blobs are the queries', keys' and values' sources, less any repeats, and then a mask."""
    layer.refuse(7, "a cache of keys and values")
    sources, mask = (blobs[:-1], blobs[-1]) if layer.integer(5) else (blobs, None)
    width, heads = layer.integer(0), layer.integer(1, 1)
    outer = layer.integer(2) // width
    shapes = [(width, n) for n in (outer, layer.integer(3, width), layer.integer(4, width))]
    stored = [
        (layer.weights.tagged(*shape), layer.weights.plain(shape[0]))
        for shape in (*shapes, (outer, width))
    ]
    *projections, last = [
        (int8.decoded(layer, weights, scales), bias)
        for (weights, bias), scales in zip(stored, (width, width, width, 1), strict=True)
    ]
    q, k, v = (
        graph.dense(x, *projection)
        for x, projection in zip((*sources, sources[-1], sources[-1]), projections, strict=False)
    )
    scale = next(iter(layer.reals(6)), None)
    return graph.dense(graph.attention(q, k, v, heads, scale, mask), *last)


@operator("SDPA")
def scaled_dot_product(graph: Builder, layer: Layer, *blobs: Value) -> Value:
    """On blobs of heads, tokens and width. Keys and values may each serve a group of heads."""
    layer.refuse(7, "a cache of keys and values")
    q, k, v, *mask = blobs
    groups = [head * k.shape[1] // q.shape[1] for head in range(q.shape[1])]
    scores = graph.matmul(q, graph.take(k, 1, groups), transpose_b=True)
    scores = composite.affine(graph, scores, layer.real(6) or q.shape[-1] ** -0.5)
    scores = graph.binary("add", scores, *mask) if mask else scores
    return graph.matmul(graph.softmax(scores), graph.take(v, 1, groups))
