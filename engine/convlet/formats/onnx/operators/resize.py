"""Resizing, one axis at a time, as picks of neighbours and their weighted sum."""

import functools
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
    coordinates = _COORDINATES.get(coordinate_transformation_mode)
    if coordinates is None or nearest_mode not in _ROUNDINGS:
        raise ConvletError(f"{coordinate_transformation_mode} with {nearest_mode} is not supported")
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
            at = coordinates(np.arange(new), scale, old, new)
            if mode == "nearest":
                y = _pick(graph, y, axis, _ROUNDINGS[nearest_mode](at))
            else:
                stretch = max(1 / scale, 1) if antialias else 1
                y = _filter(graph, y, axis, at, mode, stretch, cubic_coeff_a, exclude_outside)
    return graph.convert(y, source.tensor.quant)


@operator("Upsample")
def upsample(graph: OnnxBuilder, x: Operand, scales: Floats, *, mode: str = "nearest") -> Value:
    y = source = graph.value(x)
    for axis, (old, scale) in enumerate(zip(graph.shape(x), scales, strict=True)):
        if scale != 1:
            graph.spend([int(old * scale)], 128)
            at = np.arange(int(old * scale)) / scale
            if mode == "nearest":
                y = _pick(graph, y, axis, np.floor(at) if scale > 1 else np.ceil(at))
            else:
                y = _filter(graph, y, axis, at, mode)
    return graph.convert(y, source.tensor.quant)


def _pick(graph: OnnxBuilder, x: Value, axis: int, at: Array) -> Value:
    graph.spend(at.shape, 40)
    positions = np.clip(at, 0, x.shape[axis] - 1).astype(int)
    return graph.take(x, graph.across(x, axis), positions.tolist())


def _filter(
    graph: OnnxBuilder,
    x: Value,
    axis: int,
    at: Array,
    mode: str,
    stretch: float = 1,
    a: float = -0.75,
    exclude_outside: int = 0,
) -> Value:
    """Interpolates at the positions `at`. Antialiasing stretches the filter."""
    if mode not in ("linear", "bilinear", "cubic"):
        raise ConvletError(f"{mode!r} is not a kind of resizing")
    reach = math.ceil(stretch * (2 if mode == "cubic" else 1))
    graph.spend([2 * reach, at.size], 64)
    taps = np.floor(at) + np.arange(1 - reach, reach + 1)[:, None]
    d = np.abs(taps - at) / stretch
    weights = np.maximum(1 - d, 0)
    if mode == "cubic":
        near, far = ((a + 2) * d - a - 3) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
        weights = np.select([d <= 1, d < 2], [near, far])
    if exclude_outside:
        weights *= (taps >= 0) & (taps < x.shape[axis])
    shape = (-1, *[1] * (x.rank - 1 - axis % x.rank))
    terms = (
        graph.binary("mul", _pick(graph, x, axis, tap), weight.reshape(shape))
        for tap, weight in zip(taps, weights / weights.sum(0), strict=True)
    )
    return functools.reduce(functools.partial(graph.binary, "add"), terms)
