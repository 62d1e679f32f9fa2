"""Operators that move data. They serve images, raw bytes and shape arithmetic alike."""

import itertools
import math

import numpy as np

from convlet.errors import ConvletError
from convlet.formats.onnx.builder import Encoded, Ints, OnnxBuilder, Operand
from convlet.formats.onnx.registry import operator
from convlet.graph import Array, Value


@operator("Reshape")
def reshape(graph: OnnxBuilder, x: Operand, shape: Ints, *, allowzero: int = 0) -> Operand:
    old = graph.shape(x)
    new = [old[axis] if n == 0 and not allowzero else n for axis, n in enumerate(shape)]
    if new.count(-1) == 1:
        new[new.index(-1)] = math.prod(old) // -math.prod(new)
    if math.prod(new) != math.prod(old):
        raise ConvletError(f"a tensor of shape {old} cannot be reshaped to {shape}")
    return graph.shaped(x, new)


@operator("Flatten")
def flatten(graph: OnnxBuilder, x: Operand, *, axis: int = 1) -> Operand:
    shape = graph.shape(x)
    return graph.shaped(x, (math.prod(shape[:axis]), math.prod(shape[axis:])))


@operator("Squeeze")
def squeeze(graph: OnnxBuilder, x: Operand, axes: Ints = ()) -> Operand:
    shape = graph.shape(x)
    dropped = [graph.across(x, a) for a in axes] or [a for a, n in enumerate(shape) if n == 1]
    return graph.shaped(x, [n for axis, n in enumerate(shape) if axis not in dropped])


@operator("Unsqueeze")
def unsqueeze(graph: OnnxBuilder, x: Operand, axes: Ints) -> Operand:
    return graph.shaped(x, np.expand_dims(np.broadcast_to(0, graph.shape(x)), axes).shape)


@operator("Transpose")
def transpose(graph: OnnxBuilder, x: Operand | Encoded, *, perm: Ints = ()) -> Operand | Encoded:
    perm = perm or tuple(reversed(range(len(x.shape))))
    if not isinstance(x, Value):
        return x.transpose(perm)
    return graph.transpose(x, [*perm[:1], *(graph.across(x, axis) for axis in perm[1:])])


@operator("Concat")
def concat(graph: OnnxBuilder, *parts: Operand, axis: int) -> Operand:
    images = [part for part in parts if isinstance(part, Value)]
    if not images:
        return np.concatenate([np.asarray(part) for part in parts], axis)
    if len(images) < len(parts):
        graph.across(images[0], 0)  # the constant spans the batch
    quant = images[0].tensor.quant
    if any(image.tensor.quant != quant for image in images):
        raise ConvletError("its inputs are encoded differently; use QLinearConcat")
    values = [
        part if isinstance(part, Value) else graph.constant(quant.decode(part) if quant else part)
        for part in parts
        if all(part.shape)
    ]
    if len(values) == 1:
        return values[0]
    return graph.convert(graph.concat(values, graph.across(images[0], axis)), quant)


@operator("Split")
def split(
    graph: OnnxBuilder, x: Operand, split: Ints = (), *, axis: int = 0, num_outputs: int = 0
) -> list[Operand]:
    size = graph.shape(x)[axis]
    step = -(-size // graph.results)
    split = split or (*[step] * (graph.results - 1), size - step * (graph.results - 1))
    if sum(split) != size or min(split) < 0:
        raise ConvletError(f"an axis of {size} elements cannot be split into {split}")
    edges = itertools.pairwise([0, *itertools.accumulate(split)])
    return [graph.picked(x, axis, range(start, stop)) for start, stop in edges]


@operator("Slice")
def slice_(
    graph: OnnxBuilder, x: Operand, starts: Ints, ends: Ints, axes: Ints = (), steps: Ints = ()
) -> Operand:
    count = len(starts)
    for axis, start, end, step in zip(
        axes or range(count), starts, ends, steps or [1] * count, strict=True
    ):
        size = graph.shape(x)[axis]
        x = graph.picked(x, axis, range(size)[max(start, -size) : end : step])
    return x


@operator("Gather")
def gather(graph: OnnxBuilder, x: Operand, indices: Array, *, axis: int = 0) -> Operand:
    shape = graph.shape(x)
    axis = range(len(shape))[axis]
    graph.spend(indices.shape, 40)
    picked = graph.picked(x, axis, indices.astype(np.int64).ravel().tolist())
    return graph.shaped(picked, (*shape[:axis], *indices.shape, *shape[axis + 1 :]))


@operator("Pad")
def pad(
    graph: OnnxBuilder,
    x: Operand,
    pads: Ints,
    value: float = 0.0,
    axes: Ints = (),
    *,
    mode: str = "constant",
) -> Operand:
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise ConvletError(f"{mode!r} is not a kind of padding")
    widths = [(0, 0)] * len(x.shape)
    axes = axes or tuple(range(len(x.shape)))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if not before and not after:
            continue
        size = x.shape[graph.across(x, axis)]
        kept = range(max(-before, 0), size + min(after, 0))
        widths[axis] = (
            max(before + min(size + after, 0), 0),
            max(after + min(size + before, 0), 0),
        )
        graph.spend([size + sum(widths[axis])], 48)
        indices = kept if mode == "constant" else np.pad(kept, widths[axis], mode).tolist()  # type: ignore[call-overload]
        x = graph.picked(x, axis, indices)
    if mode != "constant":
        return x
    if isinstance(x, Value):
        quant = x.tensor.quant
        return graph.pad(x, widths, float(quant.decode(np.array(value))) if quant else value)
    graph.spend([n + sum(pair) for n, pair in zip(x.shape, widths, strict=True)], x.itemsize)
    return np.pad(x, widths, constant_values=value)


@operator("Tile")
def tile(graph: OnnxBuilder, x: Operand, repeats: Ints) -> Operand:
    for axis, (size, count) in enumerate(zip(graph.shape(x), repeats, strict=True)):
        if count != 1:
            graph.spend([size, count], 40)
            x = graph.picked(x, axis, list(range(size)) * count)
    return x


@operator("Expand")
def expand(graph: OnnxBuilder, x: Operand, shape: Ints) -> Operand:
    old = graph.shape(x)
    new = np.broadcast_shapes(old, shape)
    if not isinstance(x, Value):
        return np.broadcast_to(x, new)
    old = (1,) * (len(new) - len(old)) + old
    return tile(graph, graph.shaped(x, old), tuple(n // m for n, m in zip(new, old, strict=True)))


@operator("SpaceToDepth")
def space_to_depth(graph: OnnxBuilder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    n, c, h, w = x.shape
    b = blocksize
    blocks = graph.reshape(x, (n, c, h // b, b, w // b, b))
    order = (0, 1, 3, 5, 2, 4) if mode == "CRD" else (0, 3, 5, 1, 2, 4)
    return graph.reshape(graph.transpose(blocks, order), (n, c * b * b, h // b, w // b))


@operator("DepthToSpace")
def depth_to_space(graph: OnnxBuilder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    n, c, h, w = x.shape
    b, depth = blocksize, c // blocksize**2
    if mode == "CRD":
        blocks = graph.transpose(graph.reshape(x, (n, depth, b, b, h, w)), (0, 1, 4, 2, 5, 3))
    else:
        blocks = graph.transpose(graph.reshape(x, (n, b, b, depth, h, w)), (0, 3, 4, 1, 5, 2))
    return graph.reshape(blocks, (n, depth, h * b, w * b))
