"""What calibration remembers of a tensor, and the 8-bit encoding that suits it."""

import numpy as np

from convlet.errors import ConvletError
from convlet.graph import Array, Quant

# A bin is the leading bits of a float32: its sign, its exponent and five more. Such bins are at
# most 3% wide at every magnitude, so one pass fills them without knowing the range beforehand.
_DROPPED_BITS = 18
_BINS = 1 << (32 - _DROPPED_BITS)
_SHRINKS = np.geomspace(1, 1 / 8, 48)


class Statistics:
    """Takes the same memory however many images it has seen."""

    def __init__(self) -> None:
        self._counts = np.zeros(_BINS, np.int64)
        self._low = self._high = 0.0  # zero is always in range: padding needs it
        self._sums: Array = np.zeros(())
        self._images = 0

    def add(self, x: Array) -> None:
        x = np.ascontiguousarray(x, np.float32)
        low, high = float(x.min()), float(x.max())
        if not np.isfinite([low, high]).all():
            raise ConvletError(
                "the model computes infinity or NaN. Check its weights, mean and std."
            )
        self._low, self._high = min(self._low, low), max(self._high, high)
        self._counts += np.bincount(x.ravel().view(np.uint32) >> _DROPPED_BITS, minlength=_BINS)
        self._sums = self._sums + x.reshape(-1, x.shape[-1]).mean(0)
        self._images += 1

    @property
    def means(self) -> Array:
        """For each position of the last axis."""
        return self._sums / self._images

    def encoding(self) -> Quant:
        """The range with the least squared error: clipping rare extremes buys finer steps."""
        if self._high - self._low < 1e-20:
            return Quant(1.0, 0)
        bins = np.flatnonzero(self._counts).astype(np.uint32)
        centres = ((bins << _DROPPED_BITS) | (1 << (_DROPPED_BITS - 1))).view(np.float32)
        values, counts = np.clip(centres.astype(float), self._low, self._high), self._counts[bins]
        lows, highs = self._low * _SHRINKS[:, None], self._high * _SHRINKS[:, None]
        below, above = (np.maximum(d, 0) ** 2 @ counts for d in (lows - values, values - highs))
        rounded = counts[np.abs(values) > 1e-30].sum()  # zeros are exact
        errors = below[:, None] + above + rounded * ((highs.T - lows) / 255) ** 2 / 12
        i, j = np.unravel_index(errors.argmin(), errors.shape)
        scale = float(np.float32((highs[j, 0] - lows[i, 0]) / 255))
        return Quant(scale, round(-lows[i, 0] / scale))
