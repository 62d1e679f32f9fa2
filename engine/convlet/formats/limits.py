"""Rejects graphs that are far larger than any classifier, before they cost memory or time.

One wrong byte in an input size or a padding can leave a valid file that takes hours to run.
"""

import math

from convlet.errors import ConvletError
from convlet.graph import Graph, Node
from convlet.graph import operators as ops

MAX_LIVE_BYTES = 512 << 20
MAX_WORK = 10**12  # multiply-adds
_SLOW_STEP = 16  # what one step of anything but a matrix product counts for

_ADVICE = "Either the file is damaged or its input size is far too large"


def check_limits(graph: Graph) -> None:
    if (peak := _peak_bytes(graph)) > MAX_LIVE_BYTES:
        raise ConvletError(
            f"one image needs {peak >> 20} MiB of tensors at once, "
            f"and the limit is {MAX_LIVE_BYTES >> 20} MiB. {_ADVICE}"
        )
    if (total := sum(map(work, graph.nodes))) > MAX_WORK:
        raise ConvletError(
            f"one image takes {total:.1e} operations, and the limit is {MAX_WORK:.0e}. {_ADVICE}"
        )
    for node in graph.nodes:
        if _has_damaged_weights(node):
            raise ConvletError(
                f"layer {node.name!r} has weights that are infinite or not a number. "
                "Either the file is damaged or its training diverged"
            )


def _has_damaged_weights(node: Node) -> bool:
    """A NaN shows in the extremes, which need no copy. Other constants than a convolution's may
    be infinite, as masks are."""
    if isinstance(op := node.op, ops.Conv):
        arrays = op.weights.values, op.bias
        return not all(math.isfinite(a.min()) and math.isfinite(a.max()) for a in arrays)
    return any(math.isnan(t.data.min()) for t in node.inputs if t.data is not None)


def _peak_bytes(graph: Graph) -> int:
    """Counts every element as a float, which is how a layer without an 8-bit kernel holds it."""
    unread = {tensor: len(readers) for tensor, readers in graph.readers().items()}
    live = peak = graph.input.tensor.size
    for node in graph.nodes:
        live += node.output.size
        peak = max(peak, live + padded_size(node))
        for tensor in node.inputs:
            unread[tensor] -= 1
            if not unread[tensor] and tensor.data is None:
                live -= tensor.size
    return 4 * peak


def padded_size(node: Node) -> int:
    """A kernel may work from a padded copy of its input."""
    if not isinstance(node.op, ops.Conv | ops.Pool):
        return 0
    if node.op.window == ops.Window():
        return node.inputs[0].size
    images, height, width, channels = node.inputs[0].shape
    return images * math.prod(node.op.window.padded_size(height, width)) * channels


def work(node: Node) -> int:
    """In multiply-adds of a matrix product, or their equal in time."""
    match node.op:
        case ops.Conv(weights) if node.output.shape[-1] >= _SLOW_STEP * node.op.groups:
            return node.output.size * int(weights.values[0].size)
        case ops.Conv(weights):
            steps = weights.values[0].size
        case ops.MatMul():
            columns = node.output.shape[-1]
            return node.output.size // columns * max(columns, _SLOW_STEP) * node.inputs[0].shape[-1]
        case ops.Attention(heads):
            q, k, v = node.inputs[:3]
            pairs = math.prod(q.shape[:2]) * k.shape[1]
            return pairs * (q.shape[2] + v.shape[2] + heads * _SLOW_STEP)
        case ops.Pool(_, window):
            steps = math.prod(window.kernel)
        case ops.LocalResponseNorm(before, after):
            steps = before + after + 1
        case _:
            steps = 1
    return node.output.size * int(steps) * _SLOW_STEP
