"""A transformer's table of positions, resized for another grid of patches as PyTorch does it."""

import numpy as np

from convlet.graph import Array
from convlet.graph.operators import Pair


def resized(table: Array, old: Pair, new: Pair, antialias: bool) -> Array:
    """Bicubic. The table has a row for each patch. timm antialiases, and transformers does not."""
    if old == new:
        return table
    weights = _antialiased if antialias else _plain
    rows, columns = map(weights, old, new)
    grid = np.tensordot(rows, table.reshape(*old, -1), 1)
    return np.asarray(columns @ grid, np.float32).reshape(-1, table.shape[-1])


def _plain(old: int, new: int) -> Array:
    """Four taps for each output. One that falls outside reads the edge."""
    taps = np.arange(-2, old + 2)
    weights = _cubic(_distances(taps, old, new), -0.75)
    return np.asarray(weights @ np.eye(old)[taps.clip(0, old - 1)])


def _antialiased(old: int, new: int) -> Array:
    """The filter widens as the table shrinks. Taps outside are dropped."""
    weights = _cubic(_distances(np.arange(old), old, new) / max(old / new, 1), -0.5)
    return np.asarray(weights / weights.sum(1, keepdims=True))


def _distances(taps: Array, old: int, new: int) -> Array:
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    return np.asarray(np.abs(centres[:, None] - taps))


def _cubic(x: Array, a: float) -> Array:
    """Keys's kernel, with slope `a` at a distance of one."""
    near, far = (a + 2) * x**3 - (a + 3) * x**2 + 1, a * (x - 1) * (x - 2) ** 2
    return np.asarray(np.select([x < 1, x < 2], [near, far]))
