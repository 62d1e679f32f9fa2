"""The weights' side of the Winograd and FFT transforms. Each gives (position, output, input)."""

import numpy as np

from convlet.graph import Array, Element
from convlet.graph.operators import Pair

# For each cell size: the points at which a filter is evaluated, each with the factor that the
# input's transform leaves out.
_POINTS: dict[int, list[tuple[float, float]]] = {
    4: [(0, 1), (1, 1 / 2), (-1, 1 / 2)],
    6: [(0, 1 / 4), (1, -1 / 6), (-1, -1 / 6), (2, 1 / 24), (-2, 1 / 24)],
    8: [
        (0, 1),
        (1, -2 / 9),
        (-1, -2 / 9),
        (2, 1 / 90),
        (-2, 1 / 90),
        (0.5, 32 / 45),
        (-0.5, 32 / 45),
    ],
}
_FLOAT16_POINTS = [
    (0, 1),
    (0.5**0.5, -2 / 3),
    (-(0.5**0.5), -2 / 3),
    (2**0.5, 1 / 6),
    (-(2**0.5), 1 / 6),
]
_INTEGER_SCALES = {4: [2, 2, 2, 2], 6: [24, 24, 24, 24, 24, 6]}  # the kernel undoes these
# Three sums of a filter's values at the points, from which winograd_lines.h gets all the others.
_COMPACT_ROWS = {
    4: np.eye(3, 4),
    6: np.array([[2, 0, 0, 0, 0, 0], [0, 1, -1, 0, 0, 0], [0, 0, 0, 0, 0, 2]]) / 2,
}


def winograd_weights(weights: Array, size: int, real: Element, compact: bool = False) -> Array:
    """Transforms 3 x 3 OHWI weights: to `real`, or int16 exactly.

    `compact` gives nine matrices, from which the kernel makes one for each position.
    """
    points = _FLOAT16_POINTS if (size, real) == (6, Element.FLOAT16) else _POINTS[size]
    rows = [[factor * point**power for power in range(3)] for point, factor in points]
    line = np.array([*rows, [0, 0, 1]])
    if weights.dtype == np.int16:
        line = np.rint(line * np.array(_INTEGER_SCALES[size])[:, None])
    if compact:
        line = _COMPACT_ROWS[size] @ line
    outputs, _, _, inputs = weights.shape
    taps = weights.transpose(2, 1, 0, 3).reshape(9, -1)  # kernels take columns before rows
    tile = np.kron(line, line).astype(np.float32) @ taps.astype(np.float32, copy=False)
    return np.asarray(
        tile.reshape(-1, outputs, inputs), np.int16 if weights.dtype == np.int16 else real
    )


def fft_weights(weights: Array, size: int, dilation: Pair) -> Array:
    """The conjugate spectrum of OHWI weights, scaled for fft.c, as c, d - c and c + d."""
    outputs, kh, kw, inputs = weights.shape
    down = np.exp(2j * np.pi / size * np.outer(np.arange(size), np.arange(kh) * dilation[0]))
    across = np.exp(2j * np.pi / size * np.outer(range(size // 2 + 1), np.arange(kw) * dilation[1]))
    waves = np.kron(across, down) / (2 * size * size)
    parts = np.stack([waves.real, waves.imag - waves.real, waves.real + waves.imag], axis=1)
    taps = weights.transpose(2, 1, 0, 3).reshape(kh * kw, -1)
    spectrum = parts.reshape(-1, kh * kw).astype(np.float32) @ taps
    return np.asarray(spectrum.reshape(-1, outputs, inputs))


def fft_twiddles(size: int) -> Array:
    table = np.zeros(size, [("re", np.float32), ("im", np.float32), ("reversed", np.int32)])
    angles = -2 * np.pi * np.arange(size) / size
    table["re"], table["im"] = np.cos(angles), np.sin(angles)
    table["reversed"] = [int(f"{k:0{size.bit_length() - 1}b}"[::-1], 2) for k in range(size)]
    return table
