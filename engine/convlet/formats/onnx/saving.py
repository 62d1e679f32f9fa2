"""Saves a model one tensor at a time. Protobuf's own way would hold three copies of the weights.

A message is its fields one after another, so the weights can follow the rest as further fields.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, TensorProto

from convlet.errors import ConvletError
from convlet.formats.onnx.proto_builder import type_code
from convlet.graph import Array

_WITH_LENGTH = 2  # the wire type of bytes and messages


def save(model: ModelProto, initializers: Mapping[str, Array], path: Path) -> None:
    """`model` has no initializers of its own. It is consumed."""
    nodes = model.graph.SerializeToString()
    model.ClearField("graph")
    tensors = [(_before_data(name, array), array) for name, array in initializers.items()]
    size = len(nodes) + sum(len(before) + array.nbytes for before, array in tensors)
    if size > onnx.checker.MAXIMUM_PROTOBUF:
        raise ConvletError("the model is larger than the 2 GB that one ONNX file can hold")
    with path.open("wb") as file:
        file.write(model.SerializeToString() + _field(ModelProto.GRAPH_FIELD_NUMBER, size) + nodes)
        for before, array in tensors:
            file.write(before)
            file.write(np.ascontiguousarray(array).data)


def _before_data(name: str, array: Array) -> bytes:
    tensor = TensorProto(name=name, dims=array.shape, data_type=type_code(array.dtype.name))
    start = tensor.SerializeToString() + _field(TensorProto.RAW_DATA_FIELD_NUMBER, array.nbytes)
    return _field(GraphProto.INITIALIZER_FIELD_NUMBER, len(start) + array.nbytes) + start


def _field(number: int, length: int) -> bytes:
    """What stands before a field of so many bytes: its tag, and the length in seven-bit groups."""
    encoded = bytearray([number << 3 | _WITH_LENGTH])
    while length >= 0x80:
        encoded.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*encoded, length])
