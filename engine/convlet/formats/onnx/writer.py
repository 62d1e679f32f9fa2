"""Writes any Graph as standard ONNX: NCHW, and in QDQ form where it is quantised."""

import dataclasses
import itertools
import math
from pathlib import Path
from typing import Any, assert_never

import numpy as np
import onnx

from convlet.formats.onnx.operators.elementwise import BINARY, UNARY
from convlet.formats.onnx.operators.layers import rounded_up
from convlet.formats.onnx.proto_builder import ProtoBuilder, constant, type_code
from convlet.formats.onnx.saving import save
from convlet.graph import Array, Graph, Node, Quant, Shape, Tensor, Value, reference
from convlet.graph import operators as ops
from convlet.graph.layout import inverse

_UNARY = {kind: name for name, kind in UNARY.items()}
_BINARY = {kind: name for name, kind in BINARY.items()}
_NCHW = (0, 2, 3, 1)  # the axes of an NHWC Value whose tensor is NCHW
_HEADS = (0, 2, 1, 3)  # between (batch, tokens, heads, width) and heads before tokens
_LOWEST = float(np.finfo(np.float32).min)


def write(graph: Graph, path: Path) -> None:
    """Keeps the names of layers, and the names, layouts and types of the input and outputs."""
    writer = _Writer(graph)
    save(writer.finish(), writer.constants, path)


def _opset(graph: Graph) -> int:
    """17 is widely read. GELU and dilated pooling came later."""
    for op in (node.op for node in graph.nodes):
        activation = op.activation if isinstance(op, ops.Conv | ops.Binary) else op
        if isinstance(activation, ops.Unary) and activation.kind in ("gelu", "gelu_tanh"):
            return 20
        if isinstance(op, ops.Pool) and op.window.dilation != (1, 1):
            return 20
    return 17


def _sliding(window: ops.Window) -> dict[str, Any]:
    dilations = {} if window.dilation == (1, 1) else {"dilations": window.dilation}
    return dict(kernel_shape=window.kernel, strides=window.stride, pads=window.padding, **dilations)


def _stored(shape: Shape, axes: Shape) -> Shape:
    return tuple(shape[axis] for axis in inverse(axes))


class _Writer(ProtoBuilder):
    def __init__(self, graph: Graph) -> None:
        super().__init__(_opset(graph))
        self.graph = graph
        self.values: dict[Tensor, Value] = {}
        self.head: set[Node] = set()  # the fully connected layers that no convolution follows
        for node in reversed([n for n in graph.nodes if isinstance(n.op, ops.Conv)]):
            if node.kind != "fully_connected":
                break
            self.head.add(node)

    def finish(self) -> onnx.ModelProto:
        port = self.graph.input
        image = source = Tensor(port.tensor.shape, port.tensor.quant)
        self.names[image] = self.layer = port.name
        if port.dtype != image.dtype:
            source = self.add("Cast", [image], to=type_code(image.dtype))
        self.values[port.tensor] = Value.of(source)
        for node in self.graph.nodes:
            self.layer = node.name
            result = self.node(node, [self.value(tensor) for tensor in node.inputs])
            self.values[node.output] = self.encode(result, node.output.quant)
        outputs = {}
        for output in self.graph.outputs:
            self.layer = output.name
            y = self.store(self.value(output.tensor))
            y = y if output.tensor.quant else self.decode(y)
            if output.dtype != y.dtype:
                y = self.add("Cast", [y], to=type_code(output.dtype))
            if y.data is not None or self.names.get(y, output.name) != output.name:
                y = self.add("Identity", [y])
            self.names[y], outputs[y] = output.name, output.dtype
        self.keep_names()
        return self.model((image, port.dtype), outputs)

    def keep_names(self) -> None:
        """A tensor keeps the source's name if it has the source's layout, for `extract`."""
        taken = set(self.names.values())
        for name, source in self.graph.named.items():
            if name not in taken and source.tensor in self.values:
                x = self.transpose(self.values[source.tensor], source.axes)
                if x == Value.of(x.tensor) and x.tensor.data is None:
                    self.names.setdefault(x.tensor, name)

    def value(self, tensor: Tensor) -> Value:
        return self.values[tensor] if tensor.data is None else Value.of(constant(tensor.data))

    def real(self, x: Value, axes: Shape) -> Tensor:
        return self.decode(self.store_like(x, axes))

    def node(self, node: Node, inputs: list[Value]) -> Value:
        x, op, quant = inputs[0], node.op, node.output.quant
        axes = max(inputs, key=lambda v: (v.tensor.data is None, v.tensor.size)).axes
        shape = _stored(node.output.shape, axes) if len(axes) == len(node.output.shape) else ()
        match op:
            case ops.Convert():
                return x  # the caller encodes, and readers decode
            case ops.Transpose():
                return self.transpose(x, op.axes)
            case ops.Reshape():
                return self.reshape(x, node.output.shape)
            case ops.Conv():
                return self.conv(node, op, inputs)
            case ops.Pool():
                return Value(self.pool(op, self.real(x, _NCHW), node.output.shape), _NCHW)
            case ops.MatMul():
                return Value.of(self.matmul(x, inputs[1], op.transpose_b, node.output.shape))
            case ops.Attention():
                return self.attention(op, *inputs)
            case ops.LayerNorm(epsilon, scale, bias):
                scale = np.ones(x.shape[-1]) if scale is None else scale
                operands = [self.decode(self.store(x)), constant(scale)]
                operands += [] if bias is None else [constant(bias)]
                self.batched &= x.rank > 1
                return Value.of(self.add("LayerNormalization", operands, epsilon=epsilon))
            case ops.LocalResponseNorm():
                return self.local_response_norm(op, x)
            case ops.Take():
                y = self.take(x.tensor, axes[op.axis], op.indices, shape)
            case ops.Pad():
                y = self.pad(op, x, quant, shape)
            case ops.Reduce():
                y = self.reduce(op.kind, self.decode(x.tensor), axes[op.start : op.stop], shape)
            case ops.Unary():
                y = self.activate(op, self.decode(x.tensor))
            case ops.Binary():
                y = self.add(_BINARY[op.kind], [self.real(v, axes) for v in inputs], shape)
                y = self.activate(op.activation, y, quant)
            case ops.Softmax():
                self.batched &= axes[-1] > 0
                y = self.add("Softmax", [self.decode(x.tensor)], axis=axes[-1])
            case ops.Concat():
                self.batched &= all(v.tensor.data is None for v in inputs)
                y = self.add(
                    "Concat", [self.real(v, axes) for v in inputs], shape, axis=axes[op.axis]
                )
            case _:
                assert_never(op)
        return Value(y, axes)

    def conv(self, node: Node, op: ops.Conv, inputs: list[Value]) -> Value:
        x, size = inputs[0], node.output.shape
        if x.rank != 4 or (node in self.head and len(inputs) == 1):
            return self.linear(node, op, inputs)
        image = self.real(x, _NCHW)
        operands = self.parameters(op, op.weights.values.transpose(0, 3, 1, 2), x.tensor.quant)
        attributes = _sliding(op.window)
        y = self.add(
            "Conv", [image, *operands], _stored(size, _NCHW), group=op.groups, **attributes
        )
        for residual in inputs[1:]:
            y = self.add("Add", [y, self.real(residual, _NCHW)])
        return Value(self.activate(op.activation, y, node.output.quant), _NCHW)

    def linear(self, node: Node, op: ops.Conv, inputs: list[Value]) -> Value:
        """A pointwise layer on something other than an image, as a product of rows."""
        x, shape, quant = inputs[0], node.output.shape, node.output.quant
        flat = (math.prod(shape[:-1]), shape[-1])
        rows = self.decode(self.store(self.reshape(x, (flat[0], x.shape[-1]))))
        operands = self.parameters(op, op.weights.values[:, 0, 0], x.tensor.quant)
        y = self.add("Gemm", [rows, *operands], flat, transB=1)
        for residual in inputs[1:]:
            y = self.add("Add", [y, self.decode(self.store(self.reshape(residual, flat)))])
        y = self.activate(op.activation, y, quant)
        return self.reshape(self.encode(Value.of(y), quant), shape)

    def matmul(self, a: Value, b: Value, transpose_b: bool, shape: Shape) -> Tensor:
        b = self.swap_last(b) if transpose_b else b
        self.batched &= b.rank > 2
        return self.add("MatMul", [self.decode(self.store(x)) for x in (a, b)], shape)

    def attention(self, op: ops.Attention, *inputs: Value) -> Value:
        """Spelled out, as few runtimes have ONNX's own Attention."""
        split = (self.reshape(x, (*x.shape[:2], op.heads, x.shape[2] // op.heads)) for x in inputs)
        q, k, v = (self.transpose(x, _HEADS) for x in itertools.islice(split, 3))
        y = self.matmul(q, k, True, (*q.shape[:3], k.shape[2]))
        y = self.add("Mul", [y, constant(op.scale)])
        masks = [self.decode(self.store(bias)) for bias in inputs[3:]]
        y = self.add("Softmax", [self.add("Add", [y, *masks]) if masks else y], axis=-1)
        self.main_outputs[self.layer] = y  # a reader names attention after its Softmax
        if any(m.data is None or np.isneginf(m.data).all(-1).any() for m in masks):
            y = self.add("Where", [self.add("IsNaN", [y]), constant(0), y])
        y = self.matmul(Value.of(y), v, False, (*q.shape[:3], v.shape[3]))
        joined = self.transpose(Value.of(y), _HEADS)
        return self.reshape(joined, (*joined.shape[:2], op.heads * v.shape[3]))

    def parameters(self, op: ops.Conv, values: Array, quant: Quant | None) -> list[Tensor]:
        """The weights, as `values` lays them out, and the bias for an input encoded by `quant`."""
        scale, zero = op.weights.scale, op.weights.zero
        if scale is None or zero is None:
            return [constant(values), constant(op.bias)]
        if np.all(scale == scale[0]) and np.all(zero == zero[0]):
            scale, zero = scale[0], zero[0]
        encoded = [constant(values, values.dtype), constant(scale), constant(zero, values.dtype)]
        weights = self.add("DequantizeLinear", encoded, axis=0)
        # Other runtimes use their integer kernels only if the bias is in the accumulator's steps.
        step = np.float32(quant.scale if quant else 0) * np.asarray(scale, np.float32)
        if np.any(np.abs(op.bias) >= step * 2.0**31):
            return [weights, constant(op.bias)]
        steps = constant(np.rint(op.bias.astype(np.float64) / step), np.int32)
        encoded = [steps, constant(step), constant(np.zeros_like(step), np.int32)]
        return [weights, self.add("DequantizeLinear", encoded, axis=0)]

    def activate(self, op: ops.Unary, x: Tensor, quant: Quant | None = None) -> Tensor:
        """A clamp is left out where saturating to `quant` does the same."""
        match op.kind:
            case "clamp":
                bounds = np.array([op.alpha, op.beta])
                if op == ops.IDENTITY or (quant and tuple(quant.encode(bounds)) == quant.limits):
                    return x
                if (op.alpha, op.beta) == (0, math.inf):
                    return self.add("Relu", [x])
                return self.add("Clip", [x, *map(constant, bounds)])
            case "leaky_relu" | "elu":
                return self.add(
                    "Elu" if op.kind == "elu" else "LeakyRelu", [x], alpha=float(op.alpha)
                )
            case "hard_sigmoid":
                return self.add("HardSigmoid", [x], alpha=float(op.alpha), beta=float(op.beta))
            case "gelu" | "gelu_tanh":
                return self.add("Gelu", [x], approximate="none" if op.kind == "gelu" else "tanh")
            case "silu":
                return self.add("Mul", [x, self.add("Sigmoid", [x])])
        return self.add("Abs" if op.kind == "abs" else _UNARY[op.kind], [x])

    def pool(self, op: ops.Pool, x: Tensor, size: Shape) -> Tensor:
        window, shape, (height, width) = op.window, _stored(size, _NCHW), x.shape[2:]
        name = "MaxPool" if op.kind == "max" else "AveragePool"
        counts = reference.pool_counts(op, height, width)
        top, left, bottom, right = map(min, op.counted, window.padding)
        inner = dataclasses.replace(window, padding=(top, left, bottom, right))
        # ONNX Runtime refuses padding that is as wide as the kernel.
        if counts.all() and all(
            p < k for p, k in zip(window.padding, window.kernel * 2, strict=True)
        ):
            if op.kind == "max" or inner.padding == ops.NO_PADDING:
                return self.add(name, [x], shape, **_sliding(window))
            if window in (inner, rounded_up((height, width), inner)):
                ceil = int(window != inner)
                return self.add(
                    name, [x], shape, ceil_mode=ceil, count_include_pad=1, **_sliding(inner)
                )
        top, left, bottom, right = window.padding
        pads = constant([0, 0, top, left, 0, 0, bottom, right], np.int64)
        padded = self.add("Pad", [x, pads, constant(_LOWEST if op.kind == "max" else 0)])
        y = self.add(
            name, [padded], shape, **_sliding(dataclasses.replace(window, padding=ops.NO_PADDING))
        )
        share = 1 if op.kind == "max" else math.prod(window.kernel) / np.maximum(counts, 1)
        return self.add("Mul", [y, constant((counts > 0) * share)])

    def reduce(self, kind: str, x: Tensor, axes: Shape, shape: Shape) -> Tensor:
        if kind != "sum" and len(shape) == 4 and sorted(axes) == [2, 3]:
            return self.add("GlobalMaxPool" if kind == "max" else "GlobalAveragePool", [x], shape)
        chosen = [axis for axis in axes if x.shape[axis] > 1]
        if not chosen:
            return x
        if kind == "sum" or self.opset >= 18:
            return self.add(f"Reduce{kind.title()}", [x, constant(chosen, np.int64)], shape)
        return self.add(f"Reduce{kind.title()}", [x], shape, axes=chosen)

    def take(self, x: Tensor, axis: int, indices: Shape, shape: Shape) -> Tensor:
        first, stop = indices[0], indices[-1] + 1
        step = indices[1] - first if len(indices) > 1 else 1
        if step > 0 and indices == tuple(range(first, stop, step)):
            bounds = [constant([n], np.int64) for n in (first, stop, axis, step)]
            return self.add("Slice", [x, *bounds], shape, x.quant)
        return self.add("Gather", [x, constant(indices, np.int64)], shape, x.quant, axis=axis)

    def pad(self, op: ops.Pad, x: Value, quant: Quant | None, shape: Shape) -> Tensor:
        pads = constant(np.array(op.widths)[list(inverse(x.axes))].T.ravel(), np.int64)
        if quant and quant == x.tensor.quant:
            fill = constant(quant.encode(np.array(op.value)), quant.dtype)
            return self.add("Pad", [x.tensor, pads, fill], shape, quant)
        return self.add("Pad", [self.decode(x.tensor), pads, constant(op.value)], shape)

    def local_response_norm(self, op: ops.LocalResponseNorm, x: Value) -> Value:
        size = op.before + op.after + 1
        image = x if x.rank == 4 else self.reshape(x, (1, math.prod(x.shape[:-1]), 1, x.shape[-1]))
        if op.before == op.after and min(op.alpha, op.beta) > 0:
            alpha, beta, bias = map(float, (op.alpha * size, op.beta, op.bias))
            source = self.real(image, _NCHW)
            y = self.add("LRN", [source], size=size, alpha=alpha, beta=beta, bias=bias)
            return self.reshape(Value(y, _NCHW), x.shape)
        # ONNX Runtime's LRN has only centred windows, so the squares are pooled along the channels.
        source = self.decode(self.store(image))
        window = _sliding(ops.Window((1, size), padding=(0, op.before, 0, op.after)))
        y = self.add(
            "AveragePool", [self.add("Mul", [source, source])], count_include_pad=1, **window
        )
        for name, operand in (("Mul", op.alpha * size), ("Add", op.bias), ("Pow", op.beta)):
            y = self.add(name, [y, constant(operand)])
        return self.reshape(Value.of(self.add("Div", [source, y])), x.shape)
