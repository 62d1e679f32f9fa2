"""The values that a back end and the rest of the engine exchange, whatever the device."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convlet.errors import ConvletError
from convlet.graph.core import Node, Port
from convlet.graph.operators import Attention, Conv, MatMul
from convlet.graph.tensor import Array, Quant, Shape

_SIGN_BIT = np.array(128, np.uint8)


@dataclass(frozen=True)
class TensorInfo:
    """An input or output for one image, in the source model's own layout and type."""

    name: str
    shape: Shape
    dtype: str
    quant: Quant | None = None

    @classmethod
    def of(cls, port: Port) -> "TensorInfo":
        return cls(port.name, port.tensor.shape, port.dtype, port.tensor.quant)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "TensorInfo":
        """The inverse of `dataclasses.asdict`, also after a trip through JSON."""
        quant = Quant(**fields["quant"]) if fields["quant"] else None
        return cls(fields["name"], tuple(fields["shape"]), fields["dtype"], quant)

    def stored(self, x: Array) -> Array:
        """Converts an input to the form that kernels take: flat, and float32 or uint8."""
        if x.shape != self.shape:
            raise ConvletError(f"The model takes shape {self.shape}, not {x.shape}.")
        flat = np.asarray(x, self.quant.dtype if self.quant else np.float32).ravel()
        if flat.dtype == np.int8:
            return flat.view(np.uint8) ^ _SIGN_BIT
        return flat if flat.flags.aligned else flat.copy()

    def restored(self, memory: Array) -> Array:
        """The inverse of `stored`: copies the tensor from the start of some raw bytes."""
        size = math.prod(self.shape)
        if not self.quant:
            return memory[: 4 * size].view(np.float32).reshape(self.shape).astype(self.dtype)
        stored = memory[:size].reshape(self.shape)
        return (stored ^ _SIGN_BIT).view(np.int8) if self.quant.dtype == "int8" else stored.copy()


@dataclass(frozen=True)
class Layer:
    """One timed part of a model. Names are unique within the model."""

    name: str
    op: str
    algorithm: str
    shape: Shape  # of the output, NHWC
    flops: int  # as a direct computation counts them: two per multiply-add
    precision: str  # what really runs: "f32", "int16", "fp16" or "int8"
    multiplies: int = 0  # the number that the chosen algorithm performs
    schedule: str = ""  # tiles and strips, for people to read

    @classmethod
    def of(cls, node: Node, algorithm: str, schedule: str = "", multiplies: int = -1) -> "Layer":
        """By default the algorithm multiplies as often as a direct computation."""
        direct, integer = 0, bool(node.inputs[0].quant)
        if isinstance(node.op, Conv):
            direct = node.output.size * node.op.weights.values[0].size
            integer &= node.op.weights.scale is not None
        elif isinstance(node.op, MatMul):
            direct = node.output.size * node.inputs[0].shape[-1]
        elif isinstance(node.op, Attention):
            direct = (node.inputs[0].size + node.output.size) * node.inputs[1].shape[1]
        multiplies = direct if multiplies < 0 else multiplies
        shape, precision = node.output.shape, "int8" if integer else "f32"
        if node.output.dtype == "float16":
            precision = "fp16"
        return cls(
            node.name, node.kind, algorithm, shape, 2 * direct, precision, multiplies, schedule
        )

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Layer":
        """The inverse of `dataclasses.asdict`, also after a trip through JSON."""
        return replace(cls(**fields), shape=tuple(fields["shape"]))


def unique_names(layers: Sequence[Layer]) -> tuple[Layer, ...]:
    """Where layers share a name, a convolution keeps it and the others add their operator."""
    renamed, taken = list(layers), set()
    for index in sorted(range(len(layers)), key=lambda index: not layers[index].flops):
        layer = layers[index]
        stem = layer.name or layer.op
        numbered = (f"{stem}:{layer.op}{index}{'+' * n}" for n in itertools.count())
        names = itertools.chain((stem, f"{stem}:{layer.op}"), numbered)
        taken.add(name := next(name for name in names if name not in taken))
        renamed[index] = replace(layer, name=name)
    return tuple(renamed)


@dataclass(frozen=True)
class Seal:
    """A record that a plan's file passed its checksum, so other processes need not hash it."""

    checksum: str
    stamp: str | None  # the file's identity, size and times; None if a change might not show there


@dataclass(frozen=True)
class Result:
    outputs: list[Array]
    layer_seconds: Array  # float64, for each of the plan's layers; empty if the device has no clock
