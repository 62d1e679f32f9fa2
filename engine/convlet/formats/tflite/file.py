"""The flatbuffer of a TFLite file, as plain objects."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from convlet.errors import ConvletError
from convlet.graph import Array, Quant, Shape
from convlet.graph.layout import MAX_NODES

Options: TypeAlias = defaultdict[str, Any]  # by the schema's names; what is absent is zero


def _names(enum: type) -> dict[int, str]:
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


_OPERATORS = _names(tflite.BuiltinOperator)
_OPTIONS = _names(tflite.BuiltinOptions)
_TYPES = _names(tflite.TensorType)
_BUILTIN_CODE = 10  # that field's slot in an OperatorCode
_READABLE = {"float16", "float32", "float64", "int8", "uint8", "int16", "int32", "int64"}


@dataclass(frozen=True, eq=False)
class Constant:
    """Stored values. Quantised ones have one scale and zero point, or one for each of `axis`."""

    data: Array
    scale: Array | None = None
    zero: Array | None = None
    axis: int = 0

    @property
    def shape(self) -> Shape:
        return self.data.shape

    def real(self) -> Array:
        if self.scale is None or self.zero is None:
            return np.asarray(self.data, np.float32)
        # Old converters give a bias the quantised axis of its weights.
        along = [-1] + [1] * (self.data.ndim - self.axis - 1)
        values = (self.data - self.zero.reshape(along)) * self.scale.reshape(along)
        return np.asarray(values, np.float32).reshape(self.shape)


@dataclass(frozen=True)
class Declaration:
    """What the file says about one tensor."""

    name: str
    shape: Shape
    signature: Shape  # the shape, with -1 where it is open
    dtype: str
    quant: Quant | None
    constant: Constant | None
    scaled: bool  # whether its integers stand for real numbers


@dataclass(frozen=True)
class Call:
    """One use of an operator. Inputs and outputs are tensor numbers."""

    kind: str
    inputs: list[int]
    outputs: list[int]
    options: Options


class File:
    """The first subgraph. Any others serve control flow or training."""

    def __init__(self, content: bytes) -> None:
        if content[4:8] != b"TFL3":
            raise ValueError("no TFLite identifier")
        self.content = content
        self._model = tflite.Model.GetRootAs(content)
        self._graph = _entry(self._model, "Subgraphs", 0)
        self.inputs = _integers(self._graph.InputsAsNumpy())
        self.outputs = _integers(self._graph.OutputsAsNumpy())
        if self._graph.OperatorsLength() > MAX_NODES:
            raise ConvletError(f"the model has more than {MAX_NODES} operations")
        self.calls = [self._call(i) for i in range(self._graph.OperatorsLength())]

    def tensor(self, index: int) -> Declaration:
        tensor = _entry(self._graph, "Tensors", index)
        name, dtype = _text(tensor.Name()), _TYPES[tensor.Type()].lower()
        shape = tuple(_integers(tensor.ShapeAsNumpy()))
        signature = tuple(_integers(tensor.ShapeSignatureAsNumpy())) or shape
        scale = zero = quant = constant = None
        encoding = tensor.Quantization()
        if "int" in dtype and encoding and encoding.ScaleLength():
            scale = encoding.ScaleAsNumpy()
            zero = np.atleast_1d(encoding.ZeroPointAsNumpy()).astype(np.int64)
            if dtype in ("int8", "uint8") and scale.size == 1 and scale[0]:
                quant = Quant(float(scale[0]), int(zero[0]), dtype)
        stored = self._buffer(tensor.Buffer())
        if len(stored) or math.prod(shape) == 0:
            if dtype not in _READABLE or tensor.Sparsity():
                form = "sparse" if tensor.Sparsity() else dtype
                raise ConvletError(f"{form} weights are not supported; convert to float or int8")
            axis = encoding.QuantizedDimension() if encoding else 0
            constant = Constant(np.frombuffer(stored, dtype).reshape(shape), scale, zero, axis)
        return Declaration(name, shape, signature, dtype, quant, constant, scale is not None)

    def tensor_name(self, index: int) -> str:
        return _text(_entry(self._graph, "Tensors", index).Name())

    def signature(self) -> dict[str, int]:
        """The outputs in the order and with the names that the converter was given."""
        signatures = map(self._model.SignatureDefs, range(self._model.SignatureDefsLength()))
        if not (first := next(signatures, None)) or first.SubgraphIndex():
            return {}
        entries = map(first.Outputs, range(min(first.OutputsLength(), len(self.outputs))))
        return {_text(entry.Name()): entry.TensorIndex() for entry in entries}

    def metadata(self, name: str) -> bytes | None:
        for i in range(self._model.MetadataLength()):
            entry = self._model.Metadata(i)
            if _text(entry.Name()) == name:
                return bytes(self._buffer(entry.Buffer()))
        return None

    def _buffer(self, index: int) -> memoryview:
        if index == 0:  # by convention, no data
            return memoryview(b"")
        buffer = _entry(self._model, "Buffers", index)
        if buffer.Offset() > 1:  # kept after the flatbuffer, as newer converters may
            return memoryview(self.content)[buffer.Offset() :][: buffer.Size()]
        return memoryview(buffer.DataAsNumpy() if buffer.DataLength() else b"")

    def _call(self, index: int) -> Call:
        operator = self._graph.Operators(index)
        code = _entry(self._model, "OperatorCodes", operator.OpcodeIndex())
        # LiteRT takes the larger of two fields. The package's accessor trusts the older one.
        number = max(code.DeprecatedBuiltinCode(), code._tab.GetSlot(_BUILTIN_CODE, 0, Int32Flags))
        kind = _OPERATORS.get(number, f"builtin operator {number}")
        if kind == "CUSTOM":
            kind = f"{_text(code.CustomCode())[:80]} (custom)"
        inputs, outputs = _integers(operator.InputsAsNumpy()), _integers(operator.OutputsAsNumpy())
        if inputs[-1:] == [-1]:  # an optional bias, left out
            inputs.pop()
        return Call(kind, inputs, outputs, _options(operator))


def _entry(table: Any, vector: str, index: int) -> Any:
    """The generated accessors check no bounds."""
    if not 0 <= index < getattr(table, vector + "Length")():
        raise IndexError(f"{vector} has no entry {index}")
    return getattr(table, vector)(index)


def _integers(vector: Array | int) -> list[int]:
    """The generated accessors give 0 for an absent vector."""
    if isinstance(vector, int):
        return []
    if vector.size > MAX_NODES:
        raise ValueError("a shape or a list of tensors is too long")
    return list(vector.tolist())


def _text(string: bytes | None) -> str:
    return (string or b"").decode(errors="replace")


def _options(operator: Any) -> Options:
    options: Options = defaultdict(int)
    kind = getattr(tflite, _OPTIONS.get(operator.BuiltinOptionsType(), ""), None)
    if kind and (table := operator.BuiltinOptions()):
        view = kind()
        view.Init(table.Bytes, table.Pos)
        for name, getter in vars(kind).items():
            if hasattr(getter, "__code__") and getter.__code__.co_argcount == 1:
                options[name.removesuffix("AsNumpy")] = getter(view)
    return options
