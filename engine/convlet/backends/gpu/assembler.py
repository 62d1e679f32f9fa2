"""Collects a GPU plan's buffers, shaders and steps while a graph is lowered."""

import functools
import math
import struct
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import resources
from typing import Any, BinaryIO, get_args

import numpy as np

from convlet.backends.gpu.adapter import LIMITS
from convlet.backends.interface import Layer, TensorInfo, unique_names
from convlet.backends.planfile import Description, PlanWriter
from convlet.errors import ConvletError
from convlet.graph import Array, Graph, Node, Tensor
from convlet.graph import operators as ops

_LARGEST = float(np.finfo(np.float32).max)  # WGSL does not guarantee infinities


def channels(tensor: Tensor) -> int:
    return math.prod(tensor.shape[-1:])


def quads(tensor: Tensor) -> int:
    return -(-channels(tensor) // 4)


def rows(tensor: Tensor) -> int:
    return math.prod(tensor.shape[:-1])


def padded(array: Array, *axes: int) -> Array:
    """Pads with zeros to whole quads along `axes`."""
    return np.pad(array, [(0, -n % 4 * (axis in axes)) for axis, n in enumerate(array.shape)])


@dataclass
class Dispatch:
    """One run of a shader. The keys of its mappings are the names in the shader's source.

    Sizes are parameters and not constants, so that a model needs only a few shaders compiled.
    """

    files: tuple[str, ...]
    groups: tuple[int, int]
    inputs: Mapping[str, Tensor]
    tables: Mapping[str, tuple[str, Array]] = field(default_factory=dict)  # with the element type
    constants: Mapping[str, int | bool] = field(default_factory=dict)
    parameters: Mapping[str, int | float] = field(default_factory=dict)
    activation: ops.Unary = ops.IDENTITY


class Assembler:
    def __init__(self, graph: Graph, file: BinaryIO) -> None:
        self._graph, self._writer = graph, PlanWriter(file)
        self._buffers: list[tuple[int, int | None]] = []  # size, and offset of a constant
        self._places: dict[Tensor, int] = {}
        self._readers = graph.readers()
        self._reads: Counter[int] = Counter()  # still to come, for each buffer
        self._free: defaultdict[int, list[int]] = defaultdict(list)  # by size
        self._shaders: dict[str, int] = {}
        self._steps: list[dict[str, Any]] = []
        self._layers: list[Layer] = []
        self._place(graph.input.tensor)

    def alias(self, node: Node) -> None:
        self._places[node.output] = index = self._place(node.inputs[0])
        self._reads[index] += len(self._readers[node.output]) - 1

    def layer(self, node: Node, algorithm: str, dispatches: list[Dispatch]) -> None:
        for dispatch in dispatches:
            self._step(node.output, dispatch)
        self._layers.append(Layer.of(node, algorithm))
        for index in map(self._place, node.inputs):
            self._reads[index] -= 1
            size, offset = self._buffers[index]
            if not self._reads[index] and offset is None:
                self._free[size].append(index)

    def finish(self, extra: dict[str, Any]) -> None:
        graph = self._graph
        program = {
            "outputs": [(self._place(port.tensor), _size(port.tensor)) for port in graph.outputs],
            "buffers": self._buffers,
            "shaders": list(self._shaders),
            "steps": self._steps,
        }
        working = sum(size for size, offset in self._buffers if offset is None)
        ports = TensorInfo.of(graph.input), tuple(map(TensorInfo.of, graph.outputs))
        layers = unique_names(self._layers)
        self._writer.finish(Description("wgsl", *ports, layers, working, program, extra))

    def _step(self, output: Tensor, dispatch: Dispatch) -> None:
        if max(dispatch.groups) > LIMITS["max-compute-workgroups-per-dimension"]:
            raise ConvletError(f"a tensor of shape {output.shape} is too large for the GPU device.")
        tensors = {"out": output, **dispatch.inputs}
        activation = dispatch.activation
        parameters = {"alpha": float(activation.alpha), "beta": float(activation.beta)}
        parameters |= {"rows": rows(output), "channels": channels(output), **dispatch.parameters}
        for name, tensor in tensors.items():
            quant = tensor.quant
            parameters[f"{name}_quads"] = quads(tensor)
            parameters[f"{name}_scale"] = float(quant.scale) if quant else 1.0
            parameters[f"{name}_zero"] = quant.unsigned_zero if quant else 0
        buffers = [self._constant(_uniform(parameters)), *map(self._place, tensors.values())]
        buffers += [self._constant(array) for _, array in dispatch.tables.values()]
        source = _source(dispatch, tensors, parameters)
        shader = self._shaders.setdefault(source, len(self._shaders))
        step = {"shader": shader, "buffers": buffers, "groups": dispatch.groups}
        self._steps.append(step | {"layer": len(self._layers)})

    def _place(self, tensor: Tensor) -> int:
        if tensor not in self._places:
            if tensor.data is not None:
                index = self._constant(padded(tensor.data.reshape(rows(tensor), -1), 1))
            elif free := self._free[_size(tensor)]:
                index = free.pop()
            else:
                index = self._add(_size(tensor), None)
            self._places[tensor], self._reads[index] = index, len(self._readers[tensor])
        return self._places[tensor]

    def _constant(self, array: Array) -> int:
        return self._add(array.nbytes, self._writer.add(array))

    def _add(self, size: int, offset: int | None) -> int:
        if size > (most := LIMITS["max-storage-buffer-binding-size"]):
            raise ConvletError(
                f"a layer needs a buffer of {size >> 20} MiB, and the GPU device takes at most "
                f"{most >> 20}. Use the CPU for this model."
            )
        self._buffers.append((size, offset))
        return len(self._buffers) - 1


def _size(tensor: Tensor) -> int:
    return rows(tensor) * quads(tensor) * (4 if tensor.quant else 16)


def _uniform(parameters: Mapping[str, int | float]) -> Array:
    words = b"".join(
        struct.pack("<f", min(max(value, -_LARGEST), _LARGEST))
        if isinstance(value, float)
        else struct.pack("<i", value)
        for value in parameters.values()
    )
    return padded(np.frombuffer(words, np.int32), 0)


@functools.cache
def _text(name: str) -> str:
    return (resources.files("convlet.backends.gpu") / "shaders" / f"{name}.wgsl").read_text("utf-8")


def _source(
    dispatch: Dispatch, tensors: Mapping[str, Tensor], parameters: Mapping[str, int | float]
) -> str:
    """Declares the constants, the parameters `p` and the buffers, ahead of the shader's files."""
    kinds = {kind.upper(): index for index, kind in enumerate(get_args(ops.UnaryKind))}
    constants = {
        **kinds,
        "ACTIVATION": kinds[dispatch.activation.kind.upper()],
        **dispatch.constants,
    }
    members = (f"{k}: {'f32' if isinstance(v, float) else 'i32'}" for k, v in parameters.items())
    lines = [f"const {name} = {str(value).lower()};" for name, value in constants.items()]
    lines.append(f"struct Parameters {{ {', '.join(members)} }}")
    lines.append("@group(0) @binding(0) var<uniform> p: Parameters;")
    elements = {name: "u32" if tensor.quant else "vec4f" for name, tensor in tensors.items()}
    elements |= {name: element for name, (element, _) in dispatch.tables.items()}
    for slot, (name, element) in enumerate(elements.items(), 1):
        access = "read_write" if name == "out" else "read"
        lines.append(f"@group(0) @binding({slot}) var<storage, {access}> {name}: array<{element}>;")
    for name, tensor in tensors.items():
        kind = "bytes" if tensor.quant else "floats"
        lines.append(_text("tensor").replace("TENSOR", name).replace("KIND", kind))
    lines.append(_text("output").replace("KIND", "bytes" if tensors["out"].quant else "floats"))
    return "\n".join([*lines, *map(_text, ("common", *dispatch.files))])
