"""The ncnn layers that move data."""

from collections.abc import Sequence
from itertools import pairwise, permutations

import numpy as np

from convlet.errors import ConvletError
from convlet.formats import channels_first, composite
from convlet.formats.importing import Choices
from convlet.formats.ncnn import expression
from convlet.formats.ncnn.layer import Layer, operator
from convlet.formats.ncnn.param import UNSET
from convlet.graph import Builder, Value

_SHAPE_KEYS = (2, 11, 1, 0)  # channels, depth, height and width, in most layers
_NO_BATCH = 233

operator.update(
    Concat=lambda graph, layer, *parts: graph.concat(parts, layer.axis(0)),
    Flatten=lambda graph, layer, x: channels_first.flatten(graph, x),
    Noop=lambda graph, layer, *parts: parts,
    Split=lambda graph, layer, x: [x] * len(layer.outputs),
)


@operator("MemoryData")
def memory_data(graph: Builder, layer: Layer) -> Value:
    shape = [n for key in _SHAPE_KEYS if (n := layer.integer(key))] or [1]
    load = layer.weights.plain if layer.integer(21, 1) else layer.weights.tagged
    return graph.constant(load(1, *shape))


@operator("Reshape")
def reshape(graph: Builder, layer: Layer, x: Value, *references: Value) -> Value:
    """A size of 0 keeps that of the axis with the same name."""
    layer.refuse(3, "a reshape in channels-last order")
    old, given = _by_key(x, x.shape), ((key, layer.integer(key, UNSET)) for key in _SHAPE_KEYS)
    sizes = _computed(layer, 6, x, *references)[::-1]
    sizes = sizes or [n or old.get(key, 1) for key, n in given if n != UNSET]
    batch = layer.integer(13, _NO_BATCH)  # newer files may list the batch among the sizes
    if batch != _NO_BATCH and sizes.pop(batch) not in (1, -1):
        raise ConvletError("it moves data into the batch axis")
    return composite.reshape(graph, x, [1, *sizes])


@operator("Squeeze")
def squeeze(graph: Builder, layer: Layer, x: Value) -> Value:
    flagged = [axis for key, axis in _by_key(x, range(x.rank)).items() if layer.integer(key)]
    y = composite.squeeze(graph, x, layer.axes(3) or flagged)
    return graph.reshape(y, (1, 1)) if y.rank == 1 else y


@operator("ExpandDims")
def expand_dims(graph: Builder, layer: Layer, x: Value) -> Value:
    if not (axes := layer.axes(3)):
        raise ConvletError("it lists no axes; convert the model again")
    rank = x.rank + len(axes)
    for axis in sorted(range(rank)[axis] for axis in axes):
        x = composite.expand_dims(graph, x, axis)
    return x


@operator("Permute")
def permute(graph: Builder, layer: Layer, x: Value) -> Value:
    orders = Choices("order", dict(enumerate(permutations(range(1, x.rank)))))
    return x if x.rank == 2 else graph.transpose(x, (0, *orders[layer.integer(0)]))


@operator("ShuffleChannel")
def shuffle_channel(graph: Builder, layer: Layer, x: Value) -> Value:
    groups, reverse = layer.integer(0, 1), layer.integer(1)
    return channels_first.shuffle_channels(graph, x, x.shape[1] // groups if reverse else groups)


@operator("Slice")
def slice_(graph: Builder, layer: Layer, x: Value) -> list[Value]:
    axis = graph.axis(x, layer.axis(1))
    total = x.shape[axis]
    if points := layer.integers(2):
        edges = pairwise([0, *(point + total * (point < 0) for point in points), total])
        return composite.split(graph, x, axis, [stop - start for start, stop in edges])
    sizes = layer.integers(0)
    for i, size in enumerate(sizes):
        if size == UNSET:  # an equal share of what is left
            sizes[i] = (total - sum(sizes[:i])) // (len(sizes) - i)
    return composite.split(graph, x, axis, sizes)


@operator("Crop")
def crop(graph: Builder, layer: Layer, x: Value, *references: Value) -> Value:
    starts, stops, axes = layer.integers(9), layer.integers(10), layer.axes(11)
    if layer.text(19):
        starts, stops, axes = (_computed(layer, key, x, *references) for key in (19, 20, 21))
        axes = [axis + (axis >= 0) for axis in axes]
    elif references:
        raise ConvletError("cropping to the size of another blob is not supported")
    if starts:
        for axis, start, stop in zip(axes or range(1, x.rank), starts, stops, strict=False):
            part = slice(None if start == UNSET else start, None if stop == UNSET else stop)
            x = composite.slice_axis(graph, x, axis, part)
        return x
    keys = {0: (0, 3, 6), 1: (1, 4, 7), 2: (2, 5, 8), 11: (13, 14, 15)}
    for key, axis in _by_key(x, range(x.rank)).items():
        start, size, margin = map(layer.integer, keys[key])
        kept = range(x.shape[axis] - margin)[start:]
        x = graph.take(x, axis, kept[:size] if size > 0 else kept)
    return x


@operator("Padding")
def padding(graph: Builder, layer: Layer, x: Value) -> Value:
    layer.refuse(6, "a padding value for each channel")
    channels_first.image_shape(x)
    widths = [(0, 0), *((layer.integer(key), layer.integer(key + 1)) for key in (7, 0, 2))]
    if Choices("padding type", {0: True, 1: False, 2: False})[mode := layer.integer(4)]:
        return graph.pad(x, widths, layer.real(5))
    return composite.pad_from_edges(graph, x, widths, "edge" if mode == 1 else "reflect")


@operator("Interp")
def interp(graph: Builder, layer: Layer, x: Value, *references: Value) -> Value:
    computed = _computed(layer, 9, x, *references)[::-1]
    sizes = computed or (references[0].shape[2:] if references else map(layer.integer, (3, 4)))
    nearest = Choices("resize type", {1: True, 2: False})[layer.integer(0)]
    corners = bool(layer.integer(6)) and not nearest
    x = graph.reshape(x, (*x.shape, 1, 1)) if x.rank == 2 else x
    for axis, old, size in zip((2, 3), channels_first.image_shape(x)[1:], sizes, strict=True):
        scale = layer.real(axis - 1, 1)
        new = size or int(np.float32(old) * np.float32(scale))
        positions = composite.resize_positions(old, new, corners, not (nearest or corners))
        if nearest and not size:
            positions = np.arange(new, dtype=np.float32) * (1 / np.float32(scale))
        x = composite.resample(graph, x, axis, np.floor(positions) if nearest else positions)
    return x


def _computed(layer: Layer, key: int, *inputs: Value) -> list[int]:
    letters = dict(zip(_SHAPE_KEYS, "cdhw", strict=True))
    sizes = [{letters[k]: n for k, n in _by_key(x, x.shape).items()} for x in inputs]
    return expression.evaluate(layer.text(key), sizes)


def _by_key(x: Value, values: Sequence[int]) -> dict[int, int]:
    """One value for each axis of `x`, under the parameter key that ncnn has for that axis."""
    keys = {2: (0,), 3: (1, 0), 4: (2, 1, 0), 5: _SHAPE_KEYS}[x.rank]
    return dict(zip(keys, values[1:], strict=True))
