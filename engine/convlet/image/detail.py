"""Detects blank inputs, such as those from a covered lens.

Detail is the Laplacian of a coarse grid of cells, which colour, brightness and smooth shading do
not raise. Sensor noise does, so each cell is sampled twice, at different pixels: a scene shows in
both samples alike, and noise shows as much in their difference as in their mean.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from convlet.backends.interface import TensorInfo
from convlet.graph.tensor import Array
from convlet.image.preprocess import Preprocess

# The Laplacian's root mean square, in grey levels. A scene at a quarter of daylight has 7 or more.
_LEAST_DETAIL = 4.0
_MOST_NOISE = 16.0  # more than this is fine texture
_NOISE_ALLOWANCE = 1.2  # times the noise, of which the samples give only an estimate
_OBVIOUS_DETAIL = 70.0  # between single pixels, where the most noise gives 55

_CELLS = 20  # along each side
_CELL_ROWS, _CELL_COLUMNS = 3, 4  # the pixels read in a cell. Each row reads another channel
_SAMPLE_SIGNS = (-1) ** np.indices((_CELL_ROWS, _CELL_COLUMNS)).sum(0).ravel()  # a chequerboard
_MEAN_AND_DIFFERENCE = np.array([abs(_SAMPLE_SIGNS), _SAMPLE_SIGNS], "f") / _SAMPLE_SIGNS.size
_LAPLACIAN = np.array([-4, 1, 1, 1, 1], "f")  # of a cross: a cell and its four neighbours


class _Grid(NamedTuple):
    """Indices, all in range: `take` is told to wrap them only to skip its check."""

    pixels: Array  # into the input: a column for each cell
    crosses: Array  # into the cells: a column for each cell that has four neighbours
    quick_sample: Array  # into the input: one pixel a cell, for a fifth of the crosses


def is_blank(x: Array, preprocess: Preprocess, info: TensorInfo) -> bool:
    """Whether `x`, as `to_tensor` gives it, has almost no detail, as behind a covered lens."""
    margins = _margins(x, preprocess, info) if preprocess.resize == "pad" else (0, 0)
    grid = _grid(x.size, preprocess.size, preprocess.layout, margins)
    levels = _levels_per_unit(preprocess, info)
    quick_sample = _LAPLACIAN.dot(x.take(grid.quick_sample))
    if _rms(quick_sample) * levels > _OBVIOUS_DETAIL:  # most photos end here
        return False
    cells = _MEAN_AND_DIFFERENCE.dot(x.take(grid.pixels, mode="wrap").astype("f", copy=False))
    mean, difference = _LAPLACIAN @ cells.take(grid.crosses, axis=1, mode="wrap")
    # Edges raise a few differences too. They weigh less in a mean size than in a mean square.
    noise = math.sqrt(math.pi / 2) * float(abs(difference).sum()) / difference.size * levels
    least = math.hypot(_LEAST_DETAIL, _NOISE_ALLOWANCE * noise)
    return noise < _MOST_NOISE and _rms(mean) * levels < least


def _rms(values: Array) -> float:
    return math.sqrt(float(values.dot(values)) / values.size)


def _levels_per_unit(preprocess: Preprocess, info: TensorInfo) -> float:
    """How many grey levels make a difference of 1 in the input."""
    if info.dtype == "uint8" and preprocess.mean is None and preprocess.std is None:
        return 1
    std = preprocess.std or (1,)
    return sum(map(abs, std)) / len(std) * (info.quant.scale if info.quant else 1)


def _margins(x: Array, preprocess: Preprocess, info: TensorInfo) -> tuple[int, int]:
    """The rows or else the columns of padding at each end, judged along the centre lines."""
    height, width = preprocess.size
    planar = preprocess.layout == "nchw"
    x = x.reshape(-1, height, width).transpose(1, 2, 0) if planar else x.reshape(height, width, -1)
    padding = bytes([info.quant.zero % 256 if info.quant else 0])

    def margin(line: Array) -> int:
        data = line.tobytes()
        rest = max(len(data.lstrip(padding)), len(data.rstrip(padding)))
        # One end may have a pixel more than the other.
        return (len(data) - rest) * len(line) // len(data) + 1 if rest else 0

    rows, columns = margin(x[:, width // 2]), margin(x[height // 2])
    return (rows, 0) if rows > columns else (0, columns)


@lru_cache(maxsize=64)
def _grid(count: int, size: tuple[int, int], layout: str, margins: tuple[int, int]) -> _Grid:
    """For an input of `count` elements."""

    def spread(side: int, margin: int, per_cell: int) -> Array:
        inner = max(side - 2 * margin, 1)
        cells = min(max(inner // _CELL_COLUMNS, 3), _CELLS)
        centres = (np.arange(cells * per_cell) + 0.5) * inner / (cells * per_cell)
        return (min(margin, side - 1) + centres.astype(np.intp)).reshape(cells, per_cell).T

    height, width = size
    rows = spread(height, margins[0], _CELL_ROWS)[:, None, :, None]
    columns = spread(width, margins[1], _CELL_COLUMNS)[None, :, None, :]
    channels = count // (height * width)
    pixel, channel = rows * width + columns, np.arange(_CELL_ROWS).reshape(-1, 1, 1, 1) % channels
    places = channel * height * width + pixel if layout == "nchw" else pixel * channels + channel
    pixels = np.ascontiguousarray(places.reshape(_SAMPLE_SIGNS.size, -1))
    cells = np.arange(pixels.shape[1]).reshape(places.shape[2:])
    steps = np.array([0, -1, 1, -cells.shape[1], cells.shape[1]])
    crosses = steps[:, None] + cells[1:-1, 1:-1].ravel()
    return _Grid(pixels, crosses, pixels[len(pixels) // 2].take(crosses[:, ::5]))
