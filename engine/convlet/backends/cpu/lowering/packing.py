"""Lays weights out in the order that the kernels read them."""

import numpy as np

from convlet.backends.cpu.number_formats import NumberFormat
from convlet.graph import Array


def pad_axis(array: Array, axis: int, size: int) -> Array:
    """Appends zeros along one axis, up to `size`."""
    if array.shape[axis] == size:
        return array
    padded = np.zeros((*array.shape[:axis], size, *array.shape[axis + 1 :]), array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def pack_panels(matrix: Array, header: Array | None, format: NumberFormat, vectors: int) -> Array:
    """Packs matrices of (..., columns, depth) into rows of bytes, one for each matrix.

    `header` is (..., rows, columns) of lane-sized values that go before each panel's weights.
    """
    *batch, columns, depth = matrix.shape
    lanes, padded = format.lanes, format.vectors(columns) * format.lanes
    matrix = pad_axis(matrix.reshape(-1, columns, depth), 1, padded)
    count, unit, run = len(matrix), format.depth_unit, format.lane_run
    whole = padded - padded % (vectors * lanes)
    parts = []
    for start, stop, width in ((0, whole, vectors * lanes), (whole, padded, padded - whole)):
        if start == stop:
            continue
        panels = (stop - start) // width
        axes = (count, panels, -1, lanes, depth // unit, unit // run, run)
        # In a panel: each unit of depth, each vector, each run of the unit, each lane.
        ordered = matrix[:, start:stop].reshape(axes).transpose(0, 1, 4, 2, 5, 3, 6)
        body = np.ascontiguousarray(ordered).reshape(count, panels, -1).view(np.uint8)
        if header is not None:
            rows = pad_axis(header.reshape(count, -1, columns), 2, padded)[..., start:stop]
            rows = rows.reshape(count, -1, panels, width).transpose(0, 2, 1, 3)
            top = np.ascontiguousarray(rows).reshape(count, panels, -1).view(np.uint8)
            body = np.concatenate([top, body], axis=2)
        parts.append(body.reshape(count, -1))
    return (parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)).reshape(*batch, -1)
