"""Resizing, one axis at a time, as picks of neighbours and their weighted sum."""

import math
from collections.abc import Callable

import numpy as np

from convlet.errors import ConvletError
from convlet.formats.onnx.builder import Floats, Ints, OnnxBuilder, Operand
from convlet.formats.onnx.registry import operator
from convlet.graph import Array, Value

# From output positions, the scale, the old size and the new size to positions in the input.
_COORDINATES: dict[str, Callable[[Array, float, int, int], Array]] = {
    "half_pixel": lambda i, scale, old, new: (i + 0.5) / scale - 0.5,
    "half_pixel_symmetric": lambda i, scale, old, new: (i + 0.5 - new / 2) / scale + (old - 1) / 2,
    "pytorch_half_pixel": lambda i, scale, old, new: ((i + 0.5) / scale - 0.5) * (new > 1),
    "tf_half_pixel_for_nn": lambda i, scale, old, new: (i + 0.5) / scale,
    "align_corners": lambda i, scale, old, new: i * (old - 1) / max(new - 1, 1),
    "asymmetric": lambda i, scale, old, new: i / scale,
}
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@operator("Resize")
def resize(
    graph: OnnxBuilder,
    x: Operand,
    roi: Floats = (),
    scales: Floats = (),
    sizes: Ints = (),
    *,
    antialias: int = 0,
    axes: Ints = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    if graph.opset < 11:
        return upsample(graph, x, roi, mode=mode)  # the second input was the scales
    coordinates = coordinate_transformation_mode
    if antialias or coordinates not in _COORDINATES or nearest_mode not in _ROUNDINGS:
        raise ConvletError("resizing with antialiasing or cropping is not supported")
    axes = axes or tuple(range(len(x.shape)))
    olds = [graph.shape(x)[axis] for axis in axes]
    if not sizes:
        sizes = tuple(math.floor(n * np.float32(s)) for n, s in zip(olds, scales, strict=True))
    else:
        scales = tuple(new / old for old, new in zip(olds, sizes, strict=True))
        if keep_aspect_ratio_policy != "stretch":
            scale = min(scales) if keep_aspect_ratio_policy == "not_larger" else max(scales)
            scales, sizes = (scale,) * len(axes), tuple(int(scale * n + 0.5) for n in olds)
    y = source = graph.value(x)
    for axis, scale, old, new in zip(axes, scales, olds, sizes, strict=True):
        if scale != 1:
            graph.spend([new], 128)
            at = _COORDINATES[coordinates](np.arange(new), scale, old, new)
            y = _sample(graph, y, graph.across(y, axis), at, mode, nearest_mode)
    return graph.convert(y, source.tensor.quant)


@operator("Upsample")
def upsample(graph: OnnxBuilder, x: Operand, scales: Floats, *, mode: str = "nearest") -> Value:
    y = source = graph.value(x)
    for axis, (old, scale) in enumerate(zip(graph.shape(x), scales, strict=True)):
        if scale != 1:
            graph.spend([int(old * scale)], 128)
            at = np.arange(int(old * scale)) / scale
            y = _sample(graph, y, graph.across(y, axis), at, mode, "floor" if scale > 1 else "ceil")
    return graph.convert(y, source.tensor.quant)


def _sample(graph: OnnxBuilder, x: Value, axis: int, at: Array, mode: str, rounding: str) -> Value:
    def pick(positions: Array) -> Value:
        return graph.take(x, axis, np.clip(positions, 0, x.shape[axis] - 1).astype(int).tolist())

    if mode == "nearest":
        return pick(_ROUNDINGS[rounding](at))
    if mode not in ("linear", "bilinear"):
        raise ConvletError(f"{mode} resizing is not supported, only nearest and linear")
    below = np.floor(at)
    share = (at - below).reshape(-1, *[1] * (x.rank - 1 - axis))
    parts = graph.binary("mul", pick(below), 1 - share), graph.binary("mul", pick(below + 1), share)
    return graph.binary("add", *parts)
