"""Float weights as scaled 16-bit integers. native/kernels/scaling.h has the inputs' side."""

import math

import numpy as np

from convlet.graph import Array
from convlet.system.native import lib

# An input's L2 norm, computed in floats, is off by less than this factor at any supported depth.
_MEASURING_ERROR = 1.01
_MAX_IMBALANCE = 16  # a larger ratio between inputs' weights is worth a multiply to even out


def scaled_weights(matrix: Array) -> tuple[Array, Array]:
    """Each row as int16, and its float32 scale.

    A row's L2 norm times an input's stays below 2**31, even where rounding increases either.
    """
    rounding = math.sqrt(matrix.shape[-1]) / 2
    longest = 2**31 / (lib.CONVLET_INPUT_LENGTH * _MEASURING_ERROR + rounding) - rounding - 1
    largest = np.maximum(matrix.max(-1), -matrix.min(-1)).astype(np.float64)
    length = np.sqrt(np.einsum("...i,...i->...", matrix, matrix, dtype=np.float64))
    step = np.maximum(length / longest, largest / np.iinfo(np.int16).max).astype(np.float32)
    step = np.maximum(step, np.finfo(np.float32).tiny)
    steps = matrix / step[..., None]
    return np.rint(steps, out=steps).astype(np.int16), step


def balancing_factors(matrix: Array) -> Array | None:
    """A power of two for each input, by which it is to be multiplied and its weights divided.

    An input with tiny weights may be huge, and would leave the other inputs of its row too few
    bits. After this, each input is as large as its share of the output. The result is None if the
    weights are balanced already.
    """
    sizes = np.maximum(matrix.max(0), -matrix.min(0)).astype(np.float64)
    if sizes.max() <= _MAX_IMBALANCE * sizes.min():
        return None
    powers = np.rint(np.log2(np.maximum(sizes / sizes.max(), 2.0**-40)))
    return np.asarray(np.exp2(powers), np.float32)
