"""Builds the ONNX `ModelProto` for the writer, node by node.

The Builder's lazy transposes work in this direction too. Here the stored tensors are the file's,
and a `Value` is one of them as our Graph sees it, so an NHWC Graph ends up NCHW throughout.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper

from convlet.graph import Array, Quant, Shape, Tensor, Value
from convlet.graph import operators as ops
from convlet.graph.layout import LayoutBuilder

# These never take a layer's name away from the node that does its work.
_AUXILIARY = {"Cast", "DequantizeLinear", "Identity", "QuantizeLinear", "Reshape", "Transpose"}


@dataclass(frozen=True)
class _Step:
    op_type: str
    layer: str
    inputs: tuple[Tensor, ...]
    output: Tensor
    attributes: Mapping[str, Any]


def constant(data: ArrayLike, dtype: Any = np.float32) -> Tensor:
    """Unlike a Graph's, the file's constants can be of any type."""
    array = np.asarray(data, dtype)
    return Tensor(array.shape, data=array)


def type_code(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class ProtoBuilder(LayoutBuilder):
    def __init__(self, opset: int) -> None:
        super().__init__()
        self.opset = opset
        self.batched = True  # so far, axis 0 of every tensor can count images
        self.names: dict[Tensor, str] = {}  # chosen by the caller; the others follow the layer
        self.main_outputs: dict[str, Tensor] = {}  # by layer: its node gets the layer's name
        self.constants: dict[str, Array] = {}  # the initializers, which `model` leaves out
        self._steps: dict[Tensor, _Step] = {}
        self._decoded: dict[Tensor, Tensor] = {}

    def add(
        self,
        op_type: str,
        inputs: Sequence[Tensor],
        shape: Shape | None = None,
        quant: Quant | None = None,
        **attributes: Any,
    ) -> Tensor:
        """Appends an ONNX node. By default its output has the shape of its first input."""
        output = Tensor(inputs[0].shape if shape is None else shape, quant)
        self._steps[output] = _Step(op_type, self.layer, tuple(inputs), output, attributes)
        return output

    def emit(
        self, op: ops.Operator, inputs: Sequence[Tensor], shape: Shape, quant: Quant | None = None
    ) -> Tensor:
        """Writes the transposes and reshapes that turn out to be needed."""
        [x] = inputs
        if x.data is not None:
            moved = x.data.transpose(op.axes) if isinstance(op, ops.Transpose) else x.data
            return constant(moved.reshape(shape))
        if isinstance(op, ops.Transpose):
            perm = list(op.axes)
            if x.shape[0] == shape[0] == 1:  # axes of size one are alike, so the batch can stay
                perm[perm.index(0)], perm[0] = perm[0], 0
            return self.add("Transpose", [x], shape, quant, perm=perm)
        if x in self._steps and self._steps[x].op_type == "Reshape":
            x = self._steps[x].inputs[0]
        if x.shape == shape:
            return x
        target = (-1, *shape[1:]) if shape else ()
        return self.add("Reshape", [x, constant(target, np.int64)], shape, quant)

    def decode(self, x: Tensor) -> Tensor:
        """Bytes are decoded only where they are read, which keeps QDQ groups together."""
        if x.quant and x not in self._decoded:
            self._decoded[x] = self.add("DequantizeLinear", [x, *_parameters(x.quant)])
        return self._decoded.get(x, x)

    def encode(self, x: Value, quant: Quant | None) -> Value:
        if quant is None or quant == x.tensor.quant:
            return x
        inputs = [self.decode(x.tensor), *_parameters(quant)]
        return Value(self.add("QuantizeLinear", inputs, quant=quant), x.axes)

    def model(self, image: tuple[Tensor, str], outputs: Mapping[Tensor, str]) -> onnx.ModelProto:
        """The input and the outputs are given with their types, and are already in `names`."""
        steps, needed = [], set(outputs)
        for step in reversed(self._steps.values()):
            if step.output in needed:
                steps.append(step)
                needed.update(step.inputs)
        steps.reverse()
        varying = {image[0]}
        for step in steps:
            if not varying.isdisjoint(step.inputs):
                varying.add(step.output)
        batched = (
            self.batched and varying >= outputs.keys() and all(t.shape[:1] == (1,) for t in varying)
        )

        def port(tensor: Tensor, dtype: str) -> onnx.ValueInfoProto:
            shape: Sequence[str | int] = ["batch", *tensor.shape[1:]] if batched else tensor.shape
            return helper.make_tensor_value_info(self.names[tensor], type_code(dtype), shape)

        graph = helper.make_graph(
            [], "convlet", [port(*image)], [port(*p) for p in outputs.items()]
        )
        opsets = [helper.make_opsetid("", self.opset)]
        version = helper.find_min_ir_version_for(opsets)
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=version, producer_name="convlet"
        )
        self._fill(model.graph, steps)  # only now, as make_model copies the graph
        return model

    def _fill(self, graph: onnx.GraphProto, steps: Sequence[_Step]) -> None:
        names, taken = dict(self.names), set(self.names.values())
        layers: set[str] = set()
        for step in steps:
            own = step.layer and step.op_type not in _AUXILIARY and step.layer not in layers
            own = own and self.main_outputs.get(step.layer, step.output) is step.output
            name = _unique(step.layer if own else f"{step.layer}/{step.op_type}", layers)
            for index, tensor in enumerate(step.inputs):
                if tensor not in names and tensor.data is not None:
                    names[tensor] = _unique(f"{name}:in{index}", taken)
                    self.constants[names[tensor]] = tensor.data
            if step.output not in names:
                names[step.output] = _unique(f"{name}:out", taken)
            inputs, output = [names[tensor] for tensor in step.inputs], names[step.output]
            graph.node.append(
                helper.make_node(step.op_type, inputs, [output], name, **step.attributes)
            )


def _parameters(quant: Quant) -> list[Tensor]:
    return [constant(quant.scale), constant(quant.zero, quant.dtype)]


def _unique(name: str, taken: set[str]) -> str:
    candidates = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(2)))
    chosen = next(candidate for candidate in candidates if candidate not in taken)
    taken.add(chosen)
    return chosen
