"""Finds the functions that exporters spell out in several operators."""

import math
from typing import Any

import numpy as np

from convlet.graph import Node, Tensor
from convlet.graph import operators as ops
from convlet.passes.rewriter import Replacement, Rewriter

# A pattern is (kind, *operands), with a Unary's parameters after its operand. A number matches a
# constant, and a name matches any tensor, the same one each time. Sums and products commute.
X = "x"
_RELU6 = ("clamp", ("add", X, 3), 0, 6)
_GATES = [("hard_sigmoid", X, 1 / 6, 0.5), ("div", _RELU6, 6), ("mul", _RELU6, 1 / 6)]
_ERFS = [("add", ("erf", arg), 1) for arg in (("div", X, 2**0.5), ("mul", X, 0.5**0.5))]
_CUBES = [("pow", X, 3), ("mul", X, ("mul", X, X))]
_TANHS = [
    ("add", ("tanh", ("mul", ("add", X, ("mul", cube, 0.044715)), (2 / math.pi) ** 0.5)), 1)
    for cube in _CUBES
]


def _half_x_times(term: Any) -> list[Any]:
    return [
        ("mul", ("mul", X, term), 0.5),
        ("mul", ("mul", X, 0.5), term),
        ("mul", X, ("mul", term, 0.5)),
    ]


SPELLINGS: dict[ops.Unary, list[Any]] = {
    ops.Unary("silu"): [("mul", X, ("sigmoid", X))],
    ops.Unary("hard_swish"): [
        *(("mul", X, gate) for gate in _GATES),
        ("div", ("mul", X, _RELU6), 6),
        ("mul", ("mul", X, _RELU6), 1 / 6),
    ],
    ops.Unary("hard_sigmoid", 1 / 6, 0.5): _GATES[1:],
    ops.Unary("gelu"): [form for term in _ERFS for form in _half_x_times(term)],
    ops.Unary("gelu_tanh"): [form for term in _TANHS for form in _half_x_times(term)],
}

_CENTRED = ("sub", X, ("mean", X))
_SQUARES = [("mean", square) for square in (("pow", _CENTRED, 2), ("mul", _CENTRED, _CENTRED))]
# Keras corrects the variance by a term that is zero but for rounding.
_CORRECTED = ("sub", _SQUARES[1], ("mul", ("mean", _CENTRED), ("mean", _CENTRED)))
_VARIANCES = [*_SQUARES, ("clamp", _CORRECTED, 0, math.inf)]
_NORMS = [
    norm
    for deviation in [("sqrt", ("add", variance, "epsilon")) for variance in _VARIANCES]
    for factor in [("div", 1, deviation), ("mul", ("div", 1, deviation), "mul")]
    for norm in [
        ("div", _CENTRED, deviation),
        ("mul", _CENTRED, factor),
        ("add", ("mul", X, factor), ("sub", "add", ("mul", ("mean", X), factor))),
    ]
]


def recognise_activations(node: Node, graph: Rewriter) -> Replacement:
    if isinstance(node.op, ops.Binary):
        for op, patterns in SPELLINGS.items():
            if found := _first_match(patterns, node, graph):
                return [Node(node.name, op, (found[X],), node.output)]
    return None


def recognise_layer_norm(node: Node, graph: Rewriter) -> Replacement:
    """A pattern's tensors named "mul" and "add" are the scale and shift, where those are inside."""
    found = _first_match(_NORMS, node, graph)
    if not found or (epsilon := found["epsilon"].data) is None or epsilon.size > 1:
        return None
    shape = node.output.shape
    nodes = [Node(node.name, ops.LayerNorm(epsilon.item()), (found[X],), Tensor(shape))]
    for op in (ops.Binary("mul"), ops.Binary("add")):
        if op.kind in found:
            nodes.append(Node(node.name, op, (nodes[-1].output, found[op.kind]), Tensor(shape)))
    nodes[-1].output = node.output
    return nodes


def _first_match(patterns: list[Any], node: Node, graph: Rewriter) -> dict[str, Tensor] | None:
    for pattern in patterns:
        found = _match_node(pattern, node, graph, {})
        if found and found[X].shape == node.output.shape:
            return found
    return None


def _match_node(
    pattern: Any, node: Node, graph: Rewriter, found: dict[str, Tensor]
) -> dict[str, Tensor] | None:
    kind, first, *rest = pattern
    match node.op:
        case ops.Unary(name, alpha, beta) if name == kind:
            if not rest or np.allclose((alpha, beta), rest, rtol=1e-6, atol=0):
                return _match(first, node.inputs[0], graph, found)
        case ops.Reduce(name, start, _) if name == kind and start == len(node.output.shape) - 1:
            return _match(first, node.inputs[0], graph, found)
        case ops.Binary(name, ops.IDENTITY) if name == kind:
            for a, b in (node.inputs, node.inputs[::-1])[: 2 if kind in ("add", "mul") else 1]:
                half = _match(first, a, graph, found)
                if half is not None and (both := _match(rest[0], b, graph, half)) is not None:
                    return both
    return None


def _match(
    pattern: Any, tensor: Tensor, graph: Rewriter, found: dict[str, Tensor]
) -> dict[str, Tensor] | None:
    if isinstance(pattern, str):
        return {**found, pattern: tensor} if found.get(pattern, tensor) is tensor else None
    if isinstance(pattern, tuple):
        node = None if tensor.quant else graph.producer(tensor)
        return _match_node(pattern, node, graph, found) if node else None
    if tensor.data is None or tensor.size > 1:
        return None
    return found if math.isclose(tensor.data.item(), pattern, rel_tol=1e-6) else None
