"""The constants of a layer's arithmetic. Back ends share them, and so round alike.

A layer's sum, plus its bias, times its scale, is its output: a real number, or steps from the
zero point of an 8-bit output. An 8-bit input counts in steps too.
"""

import numpy as np

from convlet.graph import operators as ops
from convlet.graph.core import Node
from convlet.graph.reference import pool_counts
from convlet.graph.tensor import Array, Quant

_LARGEST_SCALE = 1e28  # times any int32 it is still finite


def requantization(node: Node, op: ops.Conv) -> tuple[Array, Array]:
    """An integer layer's bias, and its float32 scale."""
    x, y = node.inputs[0].quant, node.output.quant
    assert x
    scale = np.minimum(op.sum_scale(x) / (y.scale if y else 1), _LARGEST_SCALE)
    return op.integer_bias(x).astype(np.int64), scale.astype(np.float32)


def limits_in_steps(op: ops.Unary, output: Quant | None) -> tuple[float, float]:
    """An activation's two parameters. For an 8-bit output it is a clamp, kept within range."""
    if not output:
        return op.alpha, op.beta
    with np.errstate(over="ignore"):
        low, high = (
            output.encode(np.array([op.alpha, op.beta])).astype(int) - output.zero
        ).tolist()
    return low, high


def fits_bytes(centred: Array, lowest: int) -> bool:
    """Whether `as_int8` can keep each output's centred weights from `lowest` to 127."""
    rows = centred.reshape(len(centred), -1)
    return bool(np.all(np.maximum(rows.max(1), 0) - np.minimum(rows.min(1), 0) <= 127 - lowest))


def as_int8(centred: Array, lowest: int = -128) -> tuple[Array, Array]:
    """Moves each row of centred weights until it fits int8. Gives them and their zero points."""
    zero = np.maximum(lowest - centred.min(1), 0) + np.minimum(127 - centred.max(1), 0)
    return (centred + zero[:, None]).astype(np.int8), zero


def channel_constants(node: Node) -> Array:
    """For a depthwise or pooling layer: rows of each channel's bias, scale, and then taps."""
    op, channels = node.op, node.output.shape[3]
    x, y = node.inputs[0].quant, node.output.quant
    if isinstance(op, ops.Conv):
        bias, scale = requantization(node, op) if x else (op.bias, np.ones(channels))
        taps = (op.weights.centred() if x else op.weights.values).reshape(channels, -1).T
        return np.vstack([bias, scale, taps]).astype(np.float32)
    assert isinstance(op, ops.Pool)
    count = 0 if op.kind == "max" else op.window.kernel[0] * op.window.kernel[1]
    rows = np.ones((2 + count, channels), np.float32)
    rows[0], rows[1] = 0, min((x.scale if x else 1) / (y.scale if y else 1), _LARGEST_SCALE)
    return rows


def pixel_factors(node: Node) -> Array | None:
    """What a pooling layer multiplies each pixel by, before the scale. None if always one."""
    if not isinstance(node.op, ops.Pool):
        return None
    counts = pool_counts(node.op, *node.inputs[0].shape[1:3])
    factors = np.minimum(counts, 1) if node.op.kind == "max" else 1 / np.maximum(counts, 1)
    return np.asarray(factors, np.float32) if np.any(factors != 1) else None


def moved_offsets(op: ops.Transpose | ops.Take | ops.Pad, axes: list[Array]) -> tuple[Array, Array]:
    """Given each input axis's offsets, where each output row and column comes from.

    An element is at the sum of its two offsets, and is padding where either is -1.
    """
    if isinstance(op, ops.Transpose):
        axes = [axes[axis] for axis in op.axes]
    elif isinstance(op, ops.Take):
        axes = [a[list(op.indices)] if axis == op.axis else a for axis, a in enumerate(axes)]
    else:
        outside = -(1 << 40)  # stays negative whatever other axes add
        axes = [np.pad(a, w, constant_values=outside) for a, w in zip(axes, op.widths, strict=True)]
    rows: Array = np.zeros(1, np.int64)
    for offsets in axes[:-1]:
        rows = np.add.outer(rows, offsets).reshape(-1)
    return np.maximum(rows, -1).astype(np.int32), np.maximum(axes[-1], -1).astype(np.int32)
