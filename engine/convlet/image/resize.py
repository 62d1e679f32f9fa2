"""Decoded pixels to a model's input: sizes and checks the job that the native kernel runs."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from convlet.backends.interface import TensorInfo
from convlet.errors import ConvletError
from convlet.graph.tensor import Array, Quant
from convlet.image.decoding import Decoded
from convlet.image.preprocess import Preprocess
from convlet.image.yuv import Subsampled
from convlet.system import native


def to_tensor(decoded: Decoded, preprocess: Preprocess, info: TensorInfo, region: int = 0) -> Array:
    """Resizes, crops and normalises in one pass, which reads only the pixels under the crop.

    `region` counts among `preprocess.crops`, if there are any.
    """
    whole = decoded
    if preprocess.crops:
        decoded = decoded.region(preprocess.boxes(*decoded.size)[region])
    tables = _tables(preprocess.size, preprocess.layout, preprocess.mean, preprocess.std, info)
    job = native.ffi.new("convlet_resize_job *")
    job.to_gray = gray = preprocess.channels == "gray" or len(tables) == 1
    job.bicubic = preprocess.interpolation == "bicubic"
    planar, (height, width) = preprocess.layout == "nchw", preprocess.size
    job.channel_step = height * width if planar else 1
    out_steps = (width, 1) if planar else (width * len(tables), len(tables))
    resized = preprocess.resized(*decoded.size)
    axes = (job.x, job.y) if _vertical_first(decoded.size, resized) else (job.y, job.x)
    margin, reach = 0, []  # the elements before a padded photo, and the pixels that are read
    for index, axis in enumerate(axes):
        axis.length = decoded.pixels.shape[index]
        axis.out, axis.out_step = min(preprocess.size[index], resized[index]), out_steps[index]
        margin += (preprocess.size[index] - axis.out) // 2 * axis.out_step
        axis.scale = decoded.size[index] / decoded.reduction / resized[index]
        axis.start = decoded.origin[index] + round((resized[index] - axis.out) / 2) * axis.scale
        filter_width = (4 if job.bicubic else 2) * max(axis.scale, 1)
        axis.taps = min(math.ceil(filter_width), axis.length)
        first, last = int(axis.start), math.ceil(axis.start + axis.out * axis.scale)
        reach.append(slice(max(first - axis.taps - 1, 0), last + axis.taps + 4))

    pixels, backwards = _readable(decoded.pixels, tuple(reach), whole, gray)
    job.pixels = native.ffi.cast("uint8_t *", pixels.__array_interface__["data"][0])
    job.pixel_bytes = 1 if pixels.shape[2] == 1 else 4
    axes[0].step, axes[1].step = pixels.strides[:2]
    if isinstance(decoded, Subsampled):
        decoded.attach_chroma(job, axes)
    job.channels = len(tables)
    job.order = (2, 1, 0) if (preprocess.channels == "bgr") != backwards else (0, 1, 2)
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
    if x.out * y.out < height * width:
        buffers[0].fill(info.quant.zero if info.quant else 0)  # the mean colour, normalised
        job.output = native.ffi.cast("char *", job.output) + margin * tables.itemsize
    native.lib.convlet_resize(native.isa_index(), job)
    return buffers[0].reshape(info.shape)


def _readable(
    pixels: Array, reach: tuple[slice, ...], whole: Decoded, gray: bool
) -> tuple[Array, bool]:
    """The pixels as the kernel can read them, and whether it then finds blue first.

    It takes four adjacent bytes for a colour. So an array of three is used in place, unless the
    very last pixel of `whole` is within `reach`: the byte after that one is not ours.
    """
    channels, step = pixels.shape[2], pixels.strides[2]
    if channels == 1 or (channels, step) == (4, 1):
        return pixels, False
    pixels = pixels[..., :3]
    in_order = step == 1 or (step == -1 and not gray)  # luma weighs red and blue differently
    end = byte_bounds(whole.pixels)[1] + whole.spare_bytes
    if in_order and byte_bounds(pixels[reach])[1] < end:
        return pixels[..., ::step], step < 0
    source = pixels[..., ::step] if in_order else pixels  # bytes in order are copied at once
    copy = np.empty(pixels.size + 1, np.uint8)[:-1].reshape(pixels.shape)
    copy[reach] = source[reach]
    return copy, in_order and step < 0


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
def _tables(
    size: tuple[int, int],
    layout: str,
    mean: tuple[float, ...] | None,
    std: tuple[float, ...] | None,
    info: TensorInfo,
) -> Array:
    """For each of the input's channels, what the model is given for each of the 256 levels."""
    channels = _channel_count(size, layout, info)
    levels = np.tile(np.arange(256, dtype=np.float64), (channels, 1))
    if info.dtype == "uint8" and mean is None and std is None:
        return levels.astype(np.uint8)
    offset, divisor = (np.reshape(v, (-1, 1)) for v in (mean or 0, std or 1))
    if channels == 1:
        offset, divisor = offset.mean(keepdims=True), divisor.mean(keepdims=True)
    values = (levels - offset) / divisor
    if info.dtype in ("uint8", "int8"):
        return (info.quant or Quant(1, 0, info.dtype)).encode(values)
    if info.dtype not in ("float32", "float16"):
        raise ConvletError(f"The model's input is {info.dtype}, which cannot hold a photo.")
    return np.asarray(values, info.dtype)


def _channel_count(size: tuple[int, int], layout: str, info: TensorInfo) -> int:
    height, width = size
    sides = [side for side in info.shape if side != 1]
    for count in (3, 1):
        shape = (count, height, width) if layout == "nchw" else (height, width, count)
        if sides in ([side for side in shape if side != 1], [math.prod(shape)]):
            return count
    raise ConvletError(
        f"The model's input has shape {list(info.shape)}, which is not a {height} x {width} photo "
        f"with one or three channels in {layout.upper()} order."
    )
