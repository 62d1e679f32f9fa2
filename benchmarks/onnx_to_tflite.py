"""Rewrites a plain convolutional ONNX graph for LiteRT, whose converters need a whole framework.

It writes what they would: channels last, with activations and padding inside the operators, so
that XNNPACK takes the whole graph. Any other operator is an error.
"""

from collections import Counter
from typing import Any

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema

from convlet.graph import Array

OPERATORS, ACTIVATIONS = schema.BuiltinOperator, schema.ActivationFunctionType
UNARY = {"Sigmoid": OPERATORS.LOGISTIC, "HardSwish": OPERATORS.HARD_SWISH}


def convert(model: onnx.ModelProto) -> bytes:
    graph = onnx.shape_inference.infer_shapes(model).graph
    writer = Writer(graph)
    for node in graph.node:
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        writer.tensors[node.output[0]] = writer.translate(node, attributes)
    return writer.finish(writer.tensors[graph.output[0].name])


def make(kind: str, **fields: object) -> Any:
    """A table of the schema."""
    table = getattr(schema, f"{kind}T")()
    vars(table).update(fields)
    return table


def channels_last(shape: list[int]) -> list[int]:
    return [shape[0], *shape[2:], shape[1]] if len(shape) == 4 else shape


class Writer:
    def __init__(self, source: onnx.GraphProto) -> None:
        self.constants = {t.name: onnx.numpy_helper.to_array(t) for t in source.initializer}
        self.shapes = {
            value.name: channels_last([size.dim_value for size in value.type.tensor_type.shape.dim])
            for value in (*source.input, *source.value_info, *source.output)
        }
        self.readers = Counter(name for node in source.node for name in node.input)
        self.graph = make("SubGraph", tensors=[], operators=[], inputs=[0])
        self.buffers, self.codes = [make("Buffer")], list[int]()
        self.tensors = {source.input[0].name: self.tensor(self.shapes[source.input[0].name])}

    def translate(self, node: onnx.NodeProto, attributes: dict[str, Any]) -> int:
        """Gives the tensor that holds the node's output."""
        kind, shape = node.op_type, self.shapes[node.output[0]]
        inputs = [self.tensors[name] for name in node.input if name in self.tensors]
        constants = [self.constants[name] for name in node.input if name in self.constants]
        match kind:
            case "Identity":
                return inputs[0]
            case "Conv":
                return self.convolution(inputs[0], shape, attributes, *constants)
            case "Gemm" if attributes.get("transB"):
                inputs += map(self.constant, constants)
                return self.add(OPERATORS.FULLY_CONNECTED, inputs, shape, "FullyConnected")
            case "MaxPool":
                # The zeros of padding do no harm after a ReLU.
                height, width = attributes["kernel_shape"]
                x, window = self.window(inputs[0], shape, (height, width), attributes)
                window |= {"filterHeight": height, "filterWidth": width}
                return self.add(OPERATORS.MAX_POOL_2D, [x], shape, "Pool2D", **window)
            case "GlobalAveragePool" | "ReduceMean" if set(shape[1:-1]) <= {1}:
                inputs.append(self.constant(np.array([1, 2], np.int32)))
                return self.add(OPERATORS.MEAN, inputs, shape, "Reducer", keepDims=len(shape) == 4)
            case "Flatten" | "Reshape" if set(self.shapes[node.input[0]][1:-1]) <= {1}:
                inputs.append(self.constant(np.array(shape, np.int32)))
                return self.add(OPERATORS.RESHAPE, inputs, shape)
            case "Concat" if attributes["axis"] == 1:
                return self.add(OPERATORS.CONCATENATION, inputs, shape, "Concatenation", axis=-1)
            case "Add" | "Mul" if not constants:
                return self.add(getattr(OPERATORS, kind.upper()), inputs, shape, kind)
            case "Relu":
                return self.activate(node, "RELU")
            case "Clip" if constants == [0, 6]:
                return self.activate(node, "RELU6")
            case "HardSigmoid" if np.isclose(attributes.get("alpha", 0.2), 1 / 6):
                three, sixth = (self.constant(np.array([n], np.float32)) for n in (3, 1 / 6))
                relu6 = {"fusedActivationFunction": ACTIVATIONS.RELU6}
                raised = self.add(OPERATORS.ADD, [inputs[0], three], shape, "Add", **relu6)
                return self.add(OPERATORS.MUL, [raised, sixth], shape, "Mul")
            case _ if kind in UNARY:
                return self.add(UNARY[kind], inputs, shape)
        raise RuntimeError(f"this {kind} is not converted for it")

    def convolution(
        self,
        x: int,
        shape: list[int],
        attributes: dict[str, Any],
        weights: Array,
        bias: Array | None = None,
    ) -> int:
        x, window = self.window(x, shape, weights.shape[2:], attributes)
        code, options, order = OPERATORS.CONV_2D, "Conv2D", (0, 2, 3, 1)
        if attributes.get("group", 1) == len(weights) and weights.shape[1] == 1:
            code, options, order = OPERATORS.DEPTHWISE_CONV_2D, "DepthwiseConv2D", (1, 2, 3, 0)
            window["depthMultiplier"] = 1
        bias = np.zeros(len(weights), np.float32) if bias is None else bias
        inputs = [x, self.constant(weights.transpose(order)), self.constant(bias)]
        return self.add(code, inputs, shape, options, **window)

    def window(
        self, x: int, shape: list[int], kernel: tuple[int, ...], attributes: dict[str, Any]
    ) -> tuple[int, dict[str, int]]:
        """The input and the options. Padding that TFLite has no name for becomes an operator."""
        strides, source = np.array(attributes.get("strides", (1, 1))), self.graph.tensors[x].shape
        before = np.array(attributes.get("pads", (0, 0))[:2])
        total = np.maximum((np.array(shape[1:3]) - 1) * strides + kernel - source[1:3], before)
        same = np.all(before == total // 2) and np.all(
            -(-np.array(source[1:3]) // strides) == shape[1:3]
        )
        if total.any() and not same:
            pads = np.array([(0, 0), *zip(before, total - before, strict=True), (0, 0)], np.int32)
            x = self.add(OPERATORS.PAD, [x, self.constant(pads)], list(source + pads.sum(1)))
        padding = schema.Padding.SAME if same else schema.Padding.VALID
        return x, {"padding": padding, "strideH": strides[0], "strideW": strides[1]}

    def activate(self, node: onnx.NodeProto, name: str) -> int:
        x = self.tensors[node.input[0]]
        options = next((op.builtinOptions for op in self.graph.operators if x in op.outputs), None)
        if self.readers[node.input[0]] == 1 and getattr(options, "fusedActivationFunction", 1) == 0:
            vars(options)["fusedActivationFunction"] = getattr(ACTIVATIONS, name)
            return x
        return self.add(getattr(OPERATORS, name), [x], self.shapes[node.output[0]])

    def add(
        self, code: int, inputs: list[int], shape: list[int], options: str = "", **fields: object
    ) -> int:
        if code not in self.codes:
            self.codes.append(code)
        output = self.tensor(shape)
        operator = make(
            "Operator", opcodeIndex=self.codes.index(code), inputs=inputs, outputs=[output]
        )
        if options:
            operator.builtinOptions = make(f"{options}Options", **fields)
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
        self.graph.operators.append(operator)
        return output

    def tensor(self, shape: list[int], **fields: object) -> int:
        index = len(self.graph.tensors)
        self.graph.tensors.append(make("Tensor", name=f"t{index}", shape=shape, **fields))
        return index

    def constant(self, array: Array) -> int:
        self.buffers.append(make("Buffer", data=np.frombuffer(array.tobytes(), np.uint8)))
        kind = getattr(schema.TensorType, array.dtype.name.upper())
        return self.tensor(list(array.shape), type=kind, buffer=len(self.buffers) - 1)

    def finish(self, output: int) -> bytes:
        self.graph.outputs = [output]
        codes = [make("OperatorCode", builtinCode=n, deprecatedBuiltinCode=n) for n in self.codes]
        parts = {"operatorCodes": codes, "subgraphs": [self.graph], "buffers": self.buffers}
        builder = flatbuffers.Builder()
        builder.Finish(make("Model", version=3, **parts).Pack(builder), b"TFL3")
        return bytes(builder.Output())
