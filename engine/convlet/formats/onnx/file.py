"""The container: the protocol buffer, its tensors, and the data that it keeps in other files."""

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import TensorProto, numpy_helper

from convlet.errors import ConvletError
from convlet.graph import Array

MAX_NODES = 200_000  # most of an exporter's nodes can be shape arithmetic, which folds away

_NIBBLES = {"int4": np.int8, "uint4": np.uint8}


def parse(path: Path) -> onnx.ModelProto:
    """The model, with its local functions inlined and its external data still unread."""
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except OSError as error:
        raise ConvletError(f"cannot read {path}: {error.strerror}") from None
    except DecodeError:
        raise ConvletError(f"{path} is cut off or damaged, or is not an ONNX file") from None
    if not model.graph.output or not model.opset_import:
        raise ConvletError(f"{path} has no complete ONNX graph; it may be cut off")
    if _inlined_size(model) > MAX_NODES:
        raise ConvletError(f"{path} has more than {MAX_NODES} nodes")
    try:
        return onnx.inliner.inline_local_functions(model) if model.functions else model
    except (onnx.checker.ValidationError, RuntimeError, ValueError) as error:
        raise ConvletError(f"{path} has damaged local functions: {error}") from None


def companions(path: Path) -> list[Path]:
    """The files that hold the model's external data."""
    return external_files(parse(path).graph, path)


def external_files(graph: onnx.GraphProto, path: Path) -> list[Path]:
    attributes = [a for node in walk(graph.node) for a in node.attribute]
    tensors = [*graph.initializer, *(t for a in attributes for t in (a.t, *a.g.initializer))]
    external = (t for t in tensors if t.data_location == TensorProto.EXTERNAL)
    return sorted({_extent(tensor, path)[0] for tensor in external})


def walk(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes, and those of their branches."""
    for node in nodes:
        for attribute in node.attribute:
            yield from walk(attribute.g.node)
        yield node


def type_name(code: int) -> str:
    """NumPy's name for an ONNX element type."""
    try:
        return str(onnx.helper.tensor_dtype_to_np_dtype(code).name)
    except KeyError:
        raise ConvletError(f"{code} is not an ONNX element type") from None


def dtype_of(code: int) -> np.dtype[np.generic]:
    """The type in which constants of an ONNX element type are held."""
    name = type_name(code)
    dtype = np.dtype("float32" if name == "bfloat16" else name)
    if dtype.kind not in "biuf" or dtype.isbuiltin != 1:
        raise ConvletError(f"tensors of type {name} are not supported")
    return dtype


def to_array(tensor: TensorProto, model: Path) -> Array:
    name = type_name(tensor.data_type)
    dtype = np.dtype(name) if name in _NIBBLES else dtype_of(tensor.data_type)
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError("a dimension is negative")
        if tensor.data_location == TensorProto.EXTERNAL:
            data = _read_external(tensor, model)
            tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
        return np.asarray(numpy_helper.to_array(tensor), dtype)
    except (ValueError, TypeError, OverflowError) as error:
        raise ConvletError(f"tensor {tensor.name!r} is damaged: {error}") from None


def widened(x: Any) -> Any:
    """4-bit weights as bytes. No operator takes them as they are."""
    narrow = isinstance(x, np.ndarray) and x.dtype.name in _NIBBLES
    return x.astype(_NIBBLES[x.dtype.name]) if narrow else x


def _extent(tensor: TensorProto, model: Path) -> tuple[Path, dict[str, str]]:
    fields = {entry.key: str(entry.value) for entry in tensor.external_data}
    location = fields.get("location", "")
    path = model.parent / location
    homes = [model.parent.resolve(), model.resolve().parent, *_hub_blob_folders(model)]
    plain = (
        location.isprintable() and not os.path.isabs(location) and ".." not in location.split("/")
    )
    if not plain or not any(Path(os.path.realpath(path)).is_relative_to(home) for home in homes):
        raise ConvletError(
            f"tensor {tensor.name!r} keeps its data in {location!r}, outside the model's folder; "
            "external data must be beside the model"
        )
    if not os.path.isfile(path):
        raise ConvletError(f"the model keeps weights in {path}, which is missing; copy it there")
    return path, fields


def _hub_blob_folders(model: Path) -> list[Path]:
    """The hub's cache links a snapshot's files to its repository's blobs, or to shared ones."""
    snapshots = [folder for folder in model.absolute().parents if folder.name == "snapshots"]
    repositories = [s.parent for s in snapshots if s.parent.name.startswith("models--")]
    return [(home / "blobs").resolve() for r in repositories for home in (r, r.parent)]


def _read_external(tensor: TensorProto, model: Path) -> bytes:
    path, fields = _extent(tensor, model)
    size = math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    size = (size + 1) // 2 if type_name(tensor.data_type) in _NIBBLES else size
    offset, length = int(fields.get("offset", 0)), int(fields.get("length", size))
    try:
        if length != size:
            raise ValueError(f"{length} bytes do not fit shape {tuple(tensor.dims)}")
        if not 0 <= offset <= path.stat().st_size - length:
            raise ConvletError(f"{path} is cut off: it ends before tensor {tensor.name!r} does")
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)
    except OSError as error:
        raise ConvletError(f"cannot read {path}: {error.strerror}") from None


def _inlined_size(model: onnx.ModelProto) -> int:
    """Counts nodes without expanding them. Stops early, so that recursion ends too."""
    bodies = {(f.domain, f.name, f.overload): f.node for f in model.functions}
    pending, count = [model.graph.node], 0
    while pending and count <= MAX_NODES:
        for node in walk(pending.pop()):
            count += 1
            if body := bodies.get((node.domain, node.op_type, node.overload)):
                pending.append(body)
    return count
