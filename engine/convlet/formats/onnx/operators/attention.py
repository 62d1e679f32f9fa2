"""Attention, and what its spellings need: masks, the guard after a softmax, and Einsum."""

import math

import numpy as np

from convlet.errors import ConvletError
from convlet.formats import composite
from convlet.formats.onnx.builder import Ints, MixesBatch, NotANumber, OnnxBuilder, Operand
from convlet.formats.onnx.operators.constants import broadcast
from convlet.formats.onnx.registry import operator
from convlet.graph import Array, Value
from convlet.graph import operators as ops

_HEADS = (0, 2, 1, 3)  # between (batch, tokens, heads, width) and heads before tokens
_MASKED = -1e9  # adding this swamps any score in float32


@operator("IsNaN")
def is_nan(graph: OnnxBuilder, x: Operand) -> Array | NotANumber:
    return NotANumber(x) if isinstance(x, Value) else np.isnan(x)


@operator("Where")
def where(graph: OnnxBuilder, condition: Array | NotANumber, a: Operand, b: Operand) -> Operand:
    if isinstance(condition, NotANumber):
        # PyTorch zeroes the rows that are wholly masked, and so does our Attention.
        if b != condition.of or isinstance(a, Value) or a.any() or not _is_softmax(graph, b):
            raise ConvletError("IsNaN is supported only to zero the weights of attention")
        return b
    if not isinstance(a, Value) and not isinstance(b, Value):
        return broadcast(graph, np.where, condition, a, b)

    def part(x: Operand, chosen: Array, other: Operand) -> Operand:
        if not isinstance(x, Value):
            return broadcast(graph, np.where, chosen, x, np.zeros((), x.dtype))
        if not isinstance(other, Value) and np.all(other <= _MASKED):
            return x
        return graph.combine("mul", x, chosen.astype(np.float32))

    return graph.combine("add", part(a, condition, b), part(b, ~condition, a))


def _is_softmax(graph: OnnxBuilder, x: Operand) -> bool:
    tensor = x.tensor if isinstance(x, Value) else None
    for node in reversed(graph.nodes):
        if node.output is tensor:
            if not isinstance(node.op, ops.Reshape | ops.Transpose | ops.Convert):
                return isinstance(node.op, ops.Softmax)
            tensor = node.inputs[0]
    return False


@operator("Attention")
def attention(
    graph: OnnxBuilder,
    q: Value, k: Operand, v: Operand, mask: Operand | None = None,
    *, is_causal: int = 0, q_num_heads: int = 0, kv_num_heads: int = 0,
    scale: float | None = None, softcap: float = 0.0,
    softmax_precision: int = 0, qk_matmul_output_mode: int = 0,
) -> Value:  # fmt: skip
    """Builds plain operators, so that the fusion pass sees one form and a soft cap still runs."""
    graph.check_shared_batch([q, k, v], q.rank)

    def by_head(x: Value, heads: int) -> Value:
        if x.rank == 4:
            return x
        return graph.transpose(composite.reshape(graph, x, (*x.shape[:2], heads, -1)), _HEADS)

    queries = by_head(q, q_num_heads)
    batch, heads, count, width = queries.shape
    keys, values = (by_head(graph.real(x), kv_num_heads) for x in (k, v))
    if keys.shape[1] > 1:  # each serves a group of query heads
        groups = [head * keys.shape[1] // heads for head in range(heads)]
        keys, values = (graph.take(x, 1, groups) for x in (keys, values))
    scores = graph.matmul(queries, keys, transpose_b=True)
    scores = composite.affine(graph, scores, width**-0.5 if scale is None else scale)
    if softcap:
        capped = graph.unary(composite.affine(graph, scores, 1 / softcap), "tanh")
        scores = composite.affine(graph, capped, softcap)
    graph.spend(scores.shape[2:], 8 * is_causal)
    for bias in (mask, np.tri(count, keys.shape[2], dtype=bool) if is_causal else None):
        if isinstance(bias, np.ndarray) and bias.dtype == bool:
            bias = np.where(bias, np.float32(0), np.float32(-np.inf))
        scores = scores if bias is None else graph.combine("add", scores, bias)
    y = graph.matmul(graph.softmax(scores), values)
    if q.rank == 4:
        return y
    return composite.reshape(graph, graph.transpose(y, _HEADS), (batch, count, -1))


@operator("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    graph: OnnxBuilder,
    q: Value, k: Value, v: Value,
    bias: Array | None = None, padding: Array | None = None, mask: Operand | None = None,
    *, num_heads: int, scale: float = 0.0, unidirectional: int = 0, mask_filter_value: float = 0.0,
) -> Value:  # fmt: skip
    if padding is not None:
        raise ConvletError("a mask of padded keys is not supported")
    if bias is not None:
        parts = np.split(bias, [q.shape[-1], 2 * q.shape[-1]])
        q, k, v = (graph.binary("add", x, part) for x, part in zip((q, k, v), parts, strict=True))
    heads = {"q_num_heads": num_heads, "kv_num_heads": num_heads}
    return attention(graph, q, k, v, mask, is_causal=unidirectional, scale=scale or None, **heads)


@operator("com.microsoft.Attention")
def projected_attention(
    graph: OnnxBuilder,
    x: Value, weights: Array, bias: Array | None = None,
    padding: Array | None = None, past: Array | None = None, mask: Operand | None = None,
    *, num_heads: int, qkv_hidden_sizes: Ints = (), scale: float = 0.0, unidirectional: int = 0,
    mask_filter_value: float = 0.0,
) -> Value:  # fmt: skip
    if past is not None:
        raise ConvletError("cached keys are not supported")
    sizes = qkv_hidden_sizes or (weights.shape[1] // 3,) * 3
    q, k, v = composite.split(graph, graph.dense(x, weights.T, bias), -1, sizes)
    return multi_head_attention(
        graph, q, k, v, None, padding, mask,
        num_heads=num_heads, scale=scale, unidirectional=unidirectional,
    )  # fmt: skip


@operator("Einsum")
def einsum(graph: OnnxBuilder, *operands: Operand, equation: str) -> Operand:
    """Of one or two operands, each with no letter twice."""
    if not any(isinstance(x, Value) for x in operands):
        graph.spend([math.prod(x.shape) for x in operands], 1)
        return np.asarray(np.einsum(equation, *map(np.asarray, operands)))
    terms, result = _letters(equation, [len(x.shape) for x in operands])
    if len(terms) > 2 or any(len(set(term)) < len(term) for term in terms):
        raise ConvletError(f"{equation!r} has more than two operands, or takes a diagonal")
    for x, term in zip(operands, terms, strict=True):
        spans = term[:1] == result[:1] if isinstance(x, Value) else result[:1] not in term
        if graph.batch > 1 and not spans:
            raise MixesBatch
    a, b, left, right = *map(graph.real, (operands[0], operands[-1])), terms[0], terms[-1]
    if len(terms) == 1:
        return _arranged(graph, a, left, result)
    if a.tensor.data is not None:
        a, b, left, right = b, a, right, left
    stack = "".join(c for c in result if c in left and c in right)
    inner = "".join(c for c in left if c in right and c not in result)
    rows, columns = ("".join(c for c in t if c in result and c not in stack) for t in (left, right))
    a = _arranged(graph, a, left, stack + rows + inner)
    b = _arranged(graph, b, right, stack + inner + columns)
    outer = a.shape[len(stack) :][: len(rows)], b.shape[b.rank - len(columns) :]
    lead = (*a.shape[: len(stack)], math.prod(outer[0])) if stack or not rows else outer[0]
    a = composite.reshape(graph, a, (*lead, -1))
    shape = (*b.shape[: len(stack)], -1, math.prod(outer[1]))
    if b.tensor.data is None:
        b = composite.reshape(graph, b, shape)
    else:
        b = graph.constant(b.tensor.data.transpose(b.axes).reshape(shape))
    y = composite.matmul(graph, a, b)
    y = graph.reshape(y, (*y.shape[: len(stack)], *outer[0], *outer[1]))
    return _arranged(graph, y, stack + rows + columns, result)


def _letters(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """A letter for each axis of each operand and of the result. Digits stand for the ellipsis."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    pairs = list(zip(given.split(","), ranks, strict=True))
    extra = [rank - len(term) + 3 if "..." in term else 0 for term, rank in pairs]
    dots = "0123456789"[: max(extra)]
    terms = [
        t.replace("...", dots[len(dots) - n :]) for (t, _), n in zip(pairs, extra, strict=True)
    ]
    if not arrow:
        result = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    if list(map(len, terms)) != ranks:
        raise ConvletError(f"{equation!r} does not fit operands of {ranks} axes")
    return terms, result.replace("...", dots)


def _arranged(graph: OnnxBuilder, x: Value, letters: str, wanted: str) -> Value:
    """Sums over the axes that are not wanted, and orders the others."""
    x = graph.reduce(x, "sum", [i for i, c in enumerate(letters) if c not in wanted], keep=False)
    kept = [c for c in letters if c in wanted]
    return graph.transpose(x, [kept.index(c) for c in wanted])
