"""Dispatches for the layers that slide a window."""

from dataclasses import replace

import numpy as np

from convlet.backends.gpu.assembler import Dispatch, padded, quads, rows
from convlet.graph import Array, Node, arithmetic
from convlet.graph import operators as ops

_GROUP_QUADS, _GROUP_PIXELS = 8, 32  # of the output, for one workgroup of a convolution


def convolution(node: Node, op: ops.Conv) -> tuple[str, Dispatch]:
    """The algorithm's name, and its dispatch."""
    x, y = node.inputs[0], node.output
    weights, groups = _in_whole_quads(op.weights.centred() if x.quant else op.weights.values, op)
    weights = padded(weights, 0, 3)
    outputs, kh, kw, inputs = weights.shape
    header = np.zeros((3, outputs), np.int32)  # bias, scale and zero point
    if x.quant:
        bias, scale = (padded(array, 0) for array in arithmetic.requantization(node, op))
        bias -= (x.quant.unsigned_zero - 128) * weights.sum((1, 2, 3), np.int64)
        weights, header[2] = arithmetic.as_int8(weights.reshape(outputs, -1))
        header[0], header[1] = bias.astype(np.int32), scale.view(np.int32)
    else:
        header[0] = padded(op.bias.astype(np.float32), 0).view(np.int32)
    # Blocks of four outputs by four inputs: a matrix's columns, or four words of bytes.
    blocks = weights.reshape(outputs // 4, 4, kh * kw * inputs // 4, 4)
    blocks = blocks.transpose((2, 0, 1, 3) if x.quant else (2, 0, 3, 1))

    algorithm = "direct" if not op.pointwise else "gemv" if rows(y) == 1 else "gemm"
    geometry = {} if op.pointwise else _geometry(node, op.window)
    residual = node.inputs[-1] if len(node.inputs) > 1 else None
    return algorithm, Dispatch(
        ("sums_int8" if x.quant else "sums_f32", "residual" if residual else "plain", algorithm),
        (-(-quads(y) // _GROUP_QUADS), -(-rows(y) // _GROUP_PIXELS)),
        {"x": x, **({"residual": residual} if residual else {})},
        {"weights": ("Weights", blocks), "header": ("vec4i", header)},
        {"ZERO_POINTS": bool(header[2].any())},
        geometry | {"depth": inputs // 4, "group_quads": outputs // 4 // groups},
        _in_steps(op.activation, node),
    )


def _in_whole_quads(weights: Array, op: ops.Conv) -> tuple[Array, int]:
    """Groups that would share a quad become one, with zeros between them."""
    outputs, kh, kw, inputs = weights.shape
    if op.groups == 1 or inputs % 4 == outputs // op.groups % 4 == 0:
        return weights, op.groups
    merged = np.zeros((outputs, kh, kw, op.groups, inputs), weights.dtype)
    merged[np.arange(outputs), :, :, np.arange(outputs) * op.groups // outputs] = weights
    return merged.reshape(outputs, kh, kw, -1), 1


def per_channel(node: Node, op: ops.Conv | ops.Pool) -> Dispatch:
    """Depthwise convolution and pooling."""
    factors = arithmetic.pixel_factors(node)
    return Dispatch(
        ("depthwise",),
        (-(-quads(node.output) // 4), -(-rows(node.output) // 16)),
        {"x": node.inputs[0]},
        {
            "weights": ("vec4f", padded(arithmetic.channel_constants(node), 1)),
            "factors": ("f32", np.ones(1, np.float32) if factors is None else factors),
        },
        {"MAXIMUM": isinstance(op, ops.Pool) and op.kind == "max", "FACTORS": factors is not None},
        _geometry(node, op.window),
        _in_steps(op.activation if isinstance(op, ops.Conv) else ops.IDENTITY, node),
    )


def _in_steps(activation: ops.Unary, node: Node) -> ops.Unary:
    alpha, beta = arithmetic.limits_in_steps(activation, node.output.quant)
    return replace(activation, alpha=alpha, beta=beta)


def _geometry(node: Node, window: ops.Window) -> dict[str, int | float]:
    pairs = {
        "size": node.inputs[0].shape[1:3],
        "kernel": window.kernel,
        "stride": window.stride,
        "dilation": window.dilation,
        "pad": window.padding[:2],
    }
    _, out_height, out_width, _ = node.output.shape
    sizes: dict[str, int | float] = {"out_height": out_height, "out_width": out_width}
    for name, (height, width) in pairs.items():
        sizes |= {f"{name}_y": int(height), f"{name}_x": int(width)}
    return sizes
