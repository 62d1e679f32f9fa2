"""The TFLite operators that move data, and those that only compute shapes and tables."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from convlet.errors import ConvletError
from convlet.formats import composite
from convlet.formats.tflite.file import Constant, Options
from convlet.formats.tflite.operands import Operand, constant, integer, integers, operator, value
from convlet.graph import Array, Builder, Value
from convlet.graph.layout import check_shape
from convlet.graph.operators import Pair


@operator("RESHAPE")
def reshape(graph: Builder, options: Options, x: Value, shape: Operand | None = None) -> Value:
    if shape is not None and len(shape.shape) == 1:
        sizes = integers(shape)
    else:
        sizes = options["NewShape"].tolist() if options["NewShapeLength"] else []
    if sizes[:1] == [
        options["DeclaredBatch"]
    ]:  # the graph is for one image, whatever the file says
        sizes[0] = 1
    return composite.reshape(graph, x, sizes)


@operator("SQUEEZE")
def squeeze(graph: Builder, options: Options, x: Value) -> Value:
    axes = options["SqueezeDims"].tolist() if options["SqueezeDimsLength"] else range(x.rank)
    return composite.squeeze(graph, x, axes)


@operator("EXPAND_DIMS")
def expand_dims(graph: Builder, _: Options, x: Value, axis: Operand) -> Value:
    return composite.expand_dims(graph, x, integer(axis))


@operator("TRANSPOSE")
def transpose(graph: Builder, _: Options, x: Value, order: Operand) -> Value:
    return graph.transpose(x, integers(order))


@operator("CONCATENATION")
def concatenation(graph: Builder, options: Options, *parts: Operand) -> Value:
    return graph.concat([value(graph, part) for part in parts], options["Axis"])


@operator("PACK")
def pack(graph: Builder, options: Options, *parts: Operand) -> Value:
    axis = options["Axis"]
    return graph.concat([composite.expand_dims(graph, value(graph, p), axis) for p in parts], axis)


@operator("UNPACK")
def unpack(graph: Builder, options: Options, x: Value) -> list[Value]:
    parts = composite.split_evenly(graph, x, options["Axis"], options["Num"])
    return [composite.squeeze(graph, part, [options["Axis"]]) for part in parts]


@operator("SPLIT")
def split(graph: Builder, options: Options, axis: Value, x: Operand) -> list[Value]:
    along = integer(_known(axis))
    return composite.split_evenly(graph, value(graph, x), along, options["NumSplits"])


@operator("SPLIT_V")
def split_v(graph: Builder, _: Options, x: Value, sizes: Operand, axis: Operand) -> list[Value]:
    along, given = graph.axis(x, integer(axis)), integers(sizes)
    rest = x.shape[along] - sum(n for n in given if n != -1)
    return composite.split(graph, x, along, [rest if n == -1 else n for n in given])


@operator("GATHER")
def gather(graph: Builder, options: Options, x: Value, indices: Operand) -> Value:
    if options["BatchDims"]:
        raise ConvletError("batch dimensions are not supported")
    axis = graph.axis(x, options["Axis"])
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return graph.reshape(graph.take(x, axis, integers(indices)), shape)


@operator("SLICE")
def slice_(graph: Builder, _: Options, x: Value, begin: Operand, size: Operand) -> Value:
    for axis, (start, count) in enumerate(zip(integers(begin), integers(size), strict=True)):
        x = composite.slice_axis(graph, x, axis, slice(start, None if count < 0 else start + count))
    return x


@operator("STRIDED_SLICE")
def strided_slice(
    graph: Builder, options: Options, x: Value, begin: Operand, end: Operand, strides: Operand
) -> Value:
    if options["Offset"]:
        raise ConvletError("ends given as offsets are not supported")
    entries = list(zip(integers(begin), integers(end), integers(strides), strict=True))
    axis = 0
    for i, (start, stop, step) in enumerate(entries):
        if options["EllipsisMask"] >> i & 1:
            later = range(i + 1, len(entries))
            axis = x.rank - sum(not options["NewAxisMask"] >> j & 1 for j in later)
        elif options["NewAxisMask"] >> i & 1:
            x = composite.expand_dims(graph, x, axis)
            axis += 1
        elif options["ShrinkAxisMask"] >> i & 1:
            index = 0 if options["BeginMask"] >> i & 1 else start
            x = composite.squeeze(graph, graph.take(x, axis, [index]), [axis])
        else:
            first = None if options["BeginMask"] >> i & 1 else start
            last = None if options["EndMask"] >> i & 1 else stop
            x = composite.slice_axis(graph, x, axis, slice(first, last, step))
            axis += 1
    return x


@operator("PAD", "PADV2")
def pad(
    graph: Builder, _: Options, x: Value, widths: Operand, fill: Operand | None = None
) -> Value:
    return graph.pad(x, _pairs(widths), 0.0 if fill is None else constant(fill).real().item())


@operator("MIRROR_PAD")
def mirror_pad(graph: Builder, options: Options, x: Value, widths: Operand) -> Value:
    pairs = _pairs(widths)
    return composite.pad_from_edges(graph, x, pairs, "symmetric" if options["Mode"] else "reflect")


@operator("SPACE_TO_DEPTH")
def space_to_depth(graph: Builder, options: Options, x: Value) -> Value:
    block, (batch, height, width, channels) = options["BlockSize"], x.shape
    rows, columns = height // block, width // block
    x = graph.reshape(x, (batch, rows, block, columns, block * channels))
    return composite.reshape(graph, graph.transpose(x, (0, 1, 3, 2, 4)), (batch, rows, columns, -1))


@operator("SPACE_TO_BATCH_ND")
def space_to_batch(graph: Builder, _: Options, x: Value, block: Operand, widths: Operand) -> Value:
    """With BATCH_TO_SPACE_ND after it, this is how Keras dilates a convolution."""
    x = graph.pad(x, [(0, 0), *_pairs(widths), (0, 0)])
    (down, across), (_batch, height, width, channels) = integers(block), x.shape
    x = graph.reshape(x, (height // down, down, width // across, across, channels))
    x = graph.transpose(x, (1, 3, 0, 2, 4))
    return graph.reshape(x, (down * across, *x.shape[2:]))


@operator("BATCH_TO_SPACE_ND")
def batch_to_space(graph: Builder, _: Options, x: Value, block: Operand, crops: Operand) -> Value:
    (down, across), (_batch, height, width, channels) = integers(block), x.shape
    x = graph.transpose(graph.reshape(x, (down, across, *x.shape[1:])), (2, 0, 3, 1, 4))
    x = graph.reshape(x, (1, height * down, width * across, channels))
    for axis, (before, after) in enumerate(_pairs(crops), 1):
        x = graph.take(x, axis, range(before, x.shape[axis] - after))
    return x


@operator("RESIZE_BILINEAR")
def resize_bilinear(graph: Builder, options: Options, x: Value, size: Operand) -> Value:
    corners, centred = options["AlignCorners"], options["HalfPixelCenters"]
    for axis, new in zip((1, 2), integers(size), strict=True):
        positions = composite.resize_positions(x.shape[axis], new, corners, centred)
        x = composite.resample(graph, x, axis, positions)
    return x


@operator("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(graph: Builder, options: Options, x: Value, size: Operand) -> Value:
    corners, centred = options["AlignCorners"], options["HalfPixelCenters"]
    for axis, new in zip((1, 2), integers(size), strict=True):
        positions = composite.resize_positions(x.shape[axis], new, corners, centred)
        x = composite.resample(graph, x, axis, np.floor(positions + (corners + centred) / 2))
    return x


@operator("BROADCAST_TO")
def broadcast_to(graph: Builder, _: Options, x: Value, shape: Operand) -> Value:
    sizes = integers(shape)
    x = graph.reshape(x, (1,) * (len(sizes) - x.rank) + x.shape)
    for axis, (old, new) in enumerate(zip(x.shape, sizes, strict=True)):
        if old == 1:
            x = graph.take(x, axis, [0] * min(new, 1 << 21))  # `take` refuses as many as that
    return graph.reshape(x, sizes)


@operator("TILE")
def tile(graph: Builder, _: Options, x: Value, multiples: Operand) -> Value:
    for axis, (size, count) in enumerate(zip(x.shape, integers(multiples), strict=True)):
        x = graph.take(x, axis, [i % size for i in range(min(size * count, 1 << 21))])
    return x


@operator("FILL")
def fill(graph: Builder, options: Options, shape: Value, x: Operand) -> Value:
    return broadcast_to(graph, options, value(graph, x), _known(shape))


@operator("SHAPE")
def shape_of(graph: Builder, _: Options, x: Value) -> Constant:
    return Constant(np.array(x.shape, np.int64))


@operator("REDUCE_PROD")
def reduce_prod(graph: Builder, options: Options, x: Value, axes: Operand) -> Constant:
    data = _known(x).data
    return Constant(np.asarray(data.prod(tuple(integers(axes)), keepdims=options["KeepDims"])))


@operator("FLOOR_DIV")
def floor_div(graph: Builder, _: Options, a: Value, b: Operand) -> Constant:
    return Constant(np.asarray(_known(a).data // integer(b)))


@operator("RANGE")
def range_(graph: Builder, _: Options, start: Value, limit: Operand, delta: Operand) -> Constant:
    first, stop, step = (_data(value(graph, x)).item() for x in (start, limit, delta))
    [count] = check_shape([math.ceil((stop - first) / step)])
    if count > composite.MAX_LISTED:
        raise ConvletError(f"a range of {count} numbers is too long")
    return Constant(first + step * np.arange(count))


@operator("CUMSUM")
def cumsum(graph: Builder, options: Options, x: Value, axis: Operand) -> Constant:
    along, data = integer(axis), _data(x)
    flip = partial(np.flip, axis=along if options["Reverse"] else ())
    return Constant(flip(flip(data).cumsum(along)) - data * options["Exclusive"])


def _on_constants(
    function: Callable[[Array], Array], _: Builder, __: Options, x: Value
) -> Constant:
    return Constant(np.asarray(function(_data(x))))


operator.update(
    {
        function.__name__.upper(): partial(_on_constants, function)
        for function in (np.ceil, np.cos, np.floor, np.round, np.sign, np.sin)
    }
)


def _data(x: Value) -> Array:
    if x.tensor.data is None:
        raise ConvletError("it is supported only on constants, such as a table of positions")
    return x.tensor.data


def _known(x: Value) -> Constant:
    """Returns a first input that is a shape or an axis as the constant that it is."""
    if x.tensor.data is None or np.any(x.tensor.data % 1):
        raise ConvletError("it is supported only on shapes and axes, which are known at load time")
    return Constant(x.tensor.data.astype(np.int64))


def _pairs(widths: Operand) -> list[Pair]:
    flat = integers(widths)
    return list(zip(flat[::2], flat[1::2], strict=True))
