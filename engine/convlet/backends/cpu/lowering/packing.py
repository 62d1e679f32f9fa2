"""Lays weights out in the order that the kernels read them."""

import numpy as np

from convlet.backends.cpu.target import F32, I8, Target
from convlet.graph import Array


def element_bytes(format: int) -> int:
    return 4 if format == F32 else 1 if format == I8 else 2


def padded_depth(count: int, format: int, target: Target) -> int:
    """Rounds a run of elements up to what the GEMM takes at once."""
    unit = target.i8_group if format == I8 else 4 // element_bytes(format)
    return -(-count // unit) * unit


def pad_axis(array: Array, axis: int, size: int) -> Array:
    if array.shape[axis] == size:
        return array
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, size - array.shape[axis])
    return np.pad(array, widths)


def pack_panels(
    matrix: Array, header: Array | None, format: int, vectors: int, target: Target
) -> Array:
    """Packs matrices of (..., columns, depth) into rows of bytes, one for each matrix.

    `header` is (..., rows, columns) of 32-bit values that go before each panel's weights.
    """
    *batch, columns, depth = matrix.shape
    lanes, padded = target.lanes, target.vectors(columns) * target.lanes
    matrix = pad_axis(matrix.reshape(-1, columns, depth), 1, padded)
    count, group = len(matrix), padded_depth(1, format, target)
    whole = padded - padded % (vectors * lanes)
    parts = []
    for start, stop, width in ((0, whole, vectors * lanes), (whole, padded, padded - whole)):
        if start == stop:
            continue
        panels = (stop - start) // width
        cells = matrix[:, start:stop].reshape(count, panels, -1, lanes, depth // group, group)
        planar = target.i16_planar and group == 2
        ordered = cells.transpose((0, 1, 4, 2, 5, 3) if planar else (0, 1, 4, 2, 3, 5))
        body = np.ascontiguousarray(ordered).reshape(count, panels, -1).view(np.uint8)
        if header is not None:
            rows = pad_axis(header.reshape(count, -1, columns), 2, padded)[..., start:stop]
            rows = rows.reshape(count, -1, panels, width).transpose(0, 2, 1, 3)
            top = np.ascontiguousarray(rows).reshape(count, panels, -1).view(np.uint8)
            body = np.concatenate([top, body], axis=2)
        parts.append(body.reshape(count, -1))
    return (parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)).reshape(*batch, -1)
