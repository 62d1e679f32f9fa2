"""Decoded pixels to a model's input: sizes and checks the job that the native kernel runs."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from convlet.backends.interface import TensorInfo
from convlet.errors import ConvletError
from convlet.graph.tensor import Array, Quant
from convlet.image.decoding import Decoded
from convlet.image.preprocess import Preprocess
from convlet.system import native


def to_tensor(decoded: Decoded, preprocess: Preprocess, info: TensorInfo) -> Array:
    """Resizes, crops and normalises in one pass, which reads only the pixels under the crop."""
    tables = _tables(preprocess, info)
    pixels = decoded.pixels
    job = native.ffi.new("convlet_resize_job *")
    job.pixels = native.ffi.cast("uint8_t *", pixels.__array_interface__["data"][0])
    job.pixel_bytes = pixels.shape[2]
    job.to_gray = preprocess.channels == "gray" or len(tables) == 1
    job.bicubic = preprocess.interpolation == "bicubic"
    planar, (height, width) = preprocess.layout == "nchw", preprocess.size
    job.channel_step = height * width if planar else 1
    out_steps = (width, 1) if planar else (width * len(tables), len(tables))
    resized = preprocess.resized(*decoded.size)
    axes = (job.x, job.y) if _vertical_first(decoded.size, resized) else (job.y, job.x)
    for index, axis in enumerate(axes):
        axis.step, axis.length = pixels.strides[index], pixels.shape[index]
        axis.out, axis.out_step = preprocess.size[index], out_steps[index]
        axis.scale = decoded.size[index] / decoded.reduction / resized[index]
        axis.start = decoded.origin[index] + round((resized[index] - axis.out) / 2) * axis.scale
        filter_width = (4 if job.bicubic else 2) * max(axis.scale, 1)
        axis.taps = min(math.ceil(filter_width), axis.length)

    job.channels = len(tables)
    job.order = (2, 1, 0) if preprocess.channels == "bgr" else (0, 1, 2)
    job.tables = native.ffi.from_buffer(tables)
    job.element_bytes = tables.itemsize

    x, y = job.x, job.y
    row = 4 * (-(-x.out // 16) * 16)
    columns = min(math.ceil(x.out * x.scale) + x.taps + 1, x.length)
    buffers = (
        _attach(job, "output", math.prod(info.shape), info.dtype),
        _attach(job, "band", 16 * columns, "float32"),
        _attach(job, "ring", (y.taps + 3) * row, "float32"),
        _attach(job, "row", row, "uint8"),
        *(_attach(axis, "first", axis.out, "int32") for axis in (x, y)),
        *(_attach(axis, "weights", axis.out * axis.taps, "float32") for axis in (x, y)),
    )
    native.lib.convlet_resize(native.isa_index(), job)
    return buffers[0].reshape(info.shape)


def _vertical_first(size: tuple[int, int], resized: tuple[int, int]) -> bool:
    """The order of the passes in Pillow 13. Each clips, so the order shows on sharp edges."""
    return size[0] - resized[0] > max(0, 2 * (size[1] - resized[1]))


def _attach(struct: Any, field: str, count: int, dtype: str) -> Array:
    """Points a field at a new array, which the caller keeps alive."""
    array = allocate(count, dtype)
    setattr(struct, field, native.ffi.cast("void *", native.ffi.from_buffer(array)))
    return array


def allocate(count: int, dtype: str) -> Array:
    """All that the kernel writes to comes from here, so that tests can put guards around it."""
    return np.empty(count, dtype)


@lru_cache(maxsize=64)
def _tables(preprocess: Preprocess, info: TensorInfo) -> Array:
    """For each of the input's channels, what the model is given for each of the 256 levels."""
    channels = _channel_count(preprocess, info)
    levels = np.tile(np.arange(256, dtype=np.float64), (channels, 1))
    if info.dtype == "uint8" and preprocess.mean is None and preprocess.std is None:
        return levels.astype(np.uint8)
    mean, std = (np.reshape(v, (-1, 1)) for v in (preprocess.mean or 0, preprocess.std or 1))
    if channels == 1:
        mean, std = mean.mean(keepdims=True), std.mean(keepdims=True)
    values = (levels - mean) / std
    if info.dtype in ("uint8", "int8"):
        return (info.quant or Quant(1, 0, info.dtype)).encode(values)
    if info.dtype not in ("float32", "float16"):
        raise ConvletError(f"The model's input is {info.dtype}, which cannot hold a photo.")
    return np.asarray(values, info.dtype)


def _channel_count(preprocess: Preprocess, info: TensorInfo) -> int:
    height, width = preprocess.size
    sides = [side for side in info.shape if side != 1]
    for count in (3, 1):
        shape = (count, height, width) if preprocess.layout == "nchw" else (height, width, count)
        if sides in ([side for side in shape if side != 1], [math.prod(shape)]):
            return count
    raise ConvletError(
        f"The model's input has shape {list(info.shape)}, which is not a {height} x {width} photo "
        f"with one or three channels in {preprocess.layout.upper()} order."
    )
