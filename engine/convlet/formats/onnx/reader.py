"""Walks an ONNX graph, and hands each node to its operator."""

from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from convlet.errors import ConvletError
from convlet.formats.importing import other_task_advice
from convlet.formats.onnx import evaluator, file, legacy
from convlet.formats.onnx.builder import Encoded, MixesBatch, NotANumber, OnnxBuilder
from convlet.formats.onnx.metadata import read_metadata, unzip_outputs
from convlet.formats.onnx.operators import OPERATORS
from convlet.formats.onnx.selection import STANDARD, in_order, key, select
from convlet.graph import Array, Graph, Metadata, Port, Shape, Value

_Scope = MutableMapping[str, Any]
# How Python and NumPy report constants and attributes that do not fit together.
_MALFORMED = (ArithmeticError, IndexError, RuntimeError, TypeError, ValueError)


def read(path: Path, size: tuple[int, int] | None = None) -> Graph:
    """`size` is the height and width, for a graph that leaves them open."""
    model = file.parse(path)
    metadata = read_metadata(model)
    unzip_outputs(model.graph)
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs = [port for port in model.graph.input if port.name not in constants]
    nodes, outputs, missing = select(model.graph, {port.name for port in inputs})
    if missing:
        raise ConvletError(
            f"{path} uses unsupported ONNX operators: {', '.join(missing)}. "
            + _advice(missing, metadata)
        )
    if len(inputs) != 1:
        names = ", ".join(repr(port.name) for port in inputs) or "none"
        raise ConvletError(f"{path} must have one input, the image, but has {names}")
    try:
        shape = _input_shape(inputs[0], nodes, size or metadata.size)
        try:
            reader = _Reader(path, model, shape[0] if len(shape) > 1 else 1)
            graph = reader.read(inputs[0], shape, nodes, outputs)
        except MixesBatch:
            graph = _Reader(path, model, 1).read(inputs[0], shape, nodes, outputs)
    except ConvletError as error:
        raise ConvletError(f"{path}: {error}") from None
    graph.metadata = metadata
    return graph


def _advice(missing: list[str], metadata: Metadata) -> str:
    if any(".nchwc." in name or "Nhwc" in name for name in missing):
        return "ONNX Runtime laid this file out for one CPU. Give the file that it was made from"
    return (
        other_task_advice(metadata)
        or "Export the classifier alone, with no decoding or post-processing"
    )


class _Reader:
    def __init__(self, path: Path, model: onnx.ModelProto, batch: int) -> None:
        versions = [entry.version for entry in model.opset_import if entry.domain in STANDARD]
        opset = max(versions, default=onnx.defs.onnx_opset_version())
        stored = sum(p.stat().st_size for p in (path, *file.external_files(model.graph, path)))
        self.graph = OnnxBuilder(opset, batch, stored)
        self.batch = batch
        self.path = path
        self.source = model.graph

    def read(
        self,
        port: onnx.ValueInfoProto,
        shape: Shape,
        nodes: Sequence[onnx.NodeProto],
        ports: Sequence[onnx.ValueInfoProto],
    ) -> Graph:
        shape = (shape[0] // self.batch, *shape[1:]) if shape else ()
        dtype = file.type_name(port.type.tensor_type.elem_type)
        scope: _Scope = {port.name: self.graph.input(str(port.name), shape, dtype)}
        self.run(self.source, nodes, scope)
        outputs, dtypes = {}, {}
        for output in ports:
            x = _find(scope, output.name)
            if self.batch > 1 and not (isinstance(x, Value) and x.shape[:1] == (1,)):
                raise MixesBatch
            if isinstance(x, NotANumber):
                raise ConvletError("only Where can read the result of IsNaN")
            name, code = str(output.name), output.type.tensor_type.elem_type
            outputs[name] = self.graph.value(x.decode() if isinstance(x, Encoded) else x)
            dtypes[name] = file.dtype_of(code or onnx.TensorProto.FLOAT).name
        named = {str(name): x for name, x in scope.items() if isinstance(x, Value)}
        graph = self.graph.finish(outputs, named)
        graph.outputs = tuple(
            p if p.tensor.quant else Port(p.name, p.tensor, dtypes[p.name]) for p in graph.outputs
        )
        return graph

    def run(self, source: onnx.GraphProto, nodes: Sequence[onnx.NodeProto], scope: _Scope) -> None:
        """Builds those nodes of a graph or a branch."""
        numbers = (t for t in source.initializer if t.data_type != onnx.TensorProto.STRING)
        scope.update({tensor.name: self.array(tensor) for tensor in numbers})
        for node in nodes:
            layer = str(node.name or next(iter(node.output), "") or node.op_type)
            try:
                results = self.apply(node, layer, scope)
            except (ConvletError, *_MALFORMED) as error:
                raise ConvletError(f"{node.op_type} {layer!r}: {error}") from None
            scope.update((name, x) for name, x in zip(node.output, results, strict=False) if name)

    def apply(self, node: onnx.NodeProto, layer: str, scope: _Scope) -> list[Any]:
        inputs = [_find(scope, name) if name else None for name in node.input]
        if key(node) == "If":
            if len(inputs) != 1 or not isinstance(inputs[0], np.ndarray):
                raise ConvletError("the condition must be a constant, but depends on the image")
            taken = "then_branch" if inputs[0].item() else "else_branch"
            [branch] = [attribute.g for attribute in node.attribute if attribute.name == taken]
            self.run(branch, in_order(branch.node), inner := ChainMap({}, scope))
            return [_find(inner, port.name) for port in branch.output]
        if key(node) not in OPERATORS:
            return evaluator.evaluate(self.graph, node, inputs)
        if node.op_type == "DequantizeLinear" and not isinstance(inputs[0], Value):
            inputs = [*map(file.widened, inputs)]
        while inputs and inputs[-1] is None:
            inputs.pop()
        attributes = {
            str(a.name): self.array(a.t) if a.HasField("t") else onnx.helper.get_attribute_value(a)
            for a in node.attribute
        }
        self.graph.layer, self.graph.results = layer, len(node.output)
        self.graph.batch = self.batch if any(isinstance(x, Value) for x in inputs) else 1
        if self.graph.opset < 7:
            legacy.update(self.graph, key(node), inputs, attributes)
        with np.errstate(all="ignore"):
            return OPERATORS[key(node)].apply(self.graph, inputs, attributes)

    def array(self, tensor: onnx.TensorProto) -> Array:
        array = file.to_array(tensor, self.path)
        self.graph.spend(array.shape, array.itemsize)  # tensors can share their external data
        return array


def _find(scope: _Scope, name: str) -> Any:
    if name not in scope:
        raise ConvletError(f"tensor {name!r} is missing, or is an output that is not supported")
    return scope[name]


def _input_shape(
    port: onnx.ValueInfoProto, nodes: list[onnx.NodeProto], size: tuple[int, int] | None
) -> Shape:
    """The declared shape, with a batch of one and `size` where it is open."""
    declared = port.type.tensor_type
    dims = (
        [max(d.dim_value, 0) for d in declared.shape.dim] if declared.HasField("shape") else [0] * 4
    )
    if dims and not (len(dims) == 3 and dims[2] in (1, 3) and not dims[0] and not dims[1]):
        dims[0] = dims[0] or 1
    if len(dims) in (3, 4) and not all(dims):
        first, last = dims[-3], dims[-1]
        transposed = any(n.op_type == "Transpose" and port.name in n.input for n in nodes)
        channels_last = last in (1, 3, 4) or (transposed and first not in (1, 3, 4))
        rows, channels = (-3, -1) if channels_last else (-2, -3)
        dims[channels] = dims[channels] or 3
        if size is None and not all(dims):
            raise ConvletError(
                f"input {port.name!r} leaves its height or width open; give them with --size, "
                "or as `size` in model.toml or convlet.load"
            )
        for axis, n in enumerate(size or (), rows):
            dims[axis] = dims[axis] or n
    if not all(dims):
        raise ConvletError(f"input {port.name!r} has open dimensions that are not an image's")
    return tuple(dims)
