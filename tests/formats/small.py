"""Small models of each format, written from a few lines."""

import copy

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.formats.seeded import write_caffemodel, write_ncnn_weights


def caffe_text(layers, shape):
    """Each layer is "Type the rest". Without a bottom of its own it reads the one before."""
    declared = f"input_param {{ shape {{ dim: {list(shape)} }} }}"
    lines = [f'layer {{ name: "l0" type: "Input" top: "l0" {declared} }}']
    for i, layer in enumerate(layers, 1):
        kind, _, rest = layer.partition(" ")
        rest += "" if "bottom:" in rest else f' bottom: "l{i - 1}"'
        rest += "" if "top:" in rest else f' top: "l{i}"'
        lines.append(f'layer {{ name: "l{i}" type: "{kind}" {rest} }}')
    return "\n".join(lines)


def caffe_model(folder, layers, shape=(1, 4, 9, 10)):
    prototxt = folder / "net.prototxt"
    prototxt.write_text(caffe_text(layers, shape))
    return prototxt, write_caffemodel(prototxt, folder / "net.caffemodel")


def ncnn_text(layers, declared):
    """Each layer is "Type parameters", or "Type inputs > outputs : parameters"."""
    lines, last, count = [f"Input in 0 1 in {declared}"], "in", 1
    for i, layer in enumerate(layers):
        kind, _, rest = layer.partition(" ")
        wiring, _, params = rest.rpartition(":")
        inputs, outputs = (side.split() for side in (wiring or f"{last} > b{i}").split(">"))
        blobs = " ".join(inputs + outputs)
        lines.append(f"{kind} l{i} {len(inputs)} {len(outputs)} {blobs} {params}")
        last, count = outputs[-1], count + len(outputs)
    return "\n".join(["7767517", f"{len(lines)} {count}", *lines, ""]), last


def ncnn_model(folder, layers, declared="0=10 1=9 2=8", **options):
    """The two files, and the name of the last blob."""
    text, last = ncnn_text(layers, declared)
    param = folder / "net.param"
    param.write_text(text)
    return param, write_ncnn_weights(param, folder / "net.bin", **options), last


class TFLiteModel:
    """Tensors are numbers. The last operator's output is the model's."""

    def __init__(self, shape, dtype=np.float32, quant=None):
        graph = schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[graph])
        self.graph, self.model.buffers = graph, [schema.BufferT()]
        self.last = self.tensor(shape, dtype, quant)
        graph.inputs = [self.last]

    def tensor(self, shape, dtype, quant=None):
        """`quant` is (scale, zero point), with an axis after them where they are lists."""
        tensor = schema.TensorT(shape=list(shape), name=f"t{len(self.graph.tensors)}")
        tensor.type = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        if quant:
            scale, zero, axis = (*quant, 0)[:3]
            tensor.quantization = schema.QuantizationParametersT(
                scale=np.float32(scale).reshape(-1),
                zeroPoint=np.resize(np.int64(zero), np.size(scale)),
                quantizedDimension=axis,
            )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, data, quant=None):
        """A list is int32."""
        data = data if isinstance(data, np.ndarray | np.generic) else np.int32(data)
        index = self.tensor(data.shape, data.dtype, quant)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(data.tobytes(), np.uint8)))
        return index

    def add(self, kind, *inputs, options=None, dtype=np.float32, quant=None, outputs=1):
        """LiteRT works out the shapes of the outputs. A name in lower case is a custom operator."""
        number = getattr(schema.BuiltinOperator, kind if kind.isupper() else "CUSTOM")
        code = schema.OperatorCodeT(deprecatedBuiltinCode=min(number, 127), builtinCode=number)
        code.version = 2 if kind == "BROADCAST_TO" else 1  # the oldest that LiteRT runs
        code.customCode = None if kind.isupper() else kind
        made = [self.tensor([], dtype, quant) for _ in range(outputs)]
        call = schema.OperatorT(opcodeIndex=len(self.model.operatorCodes), outputs=made)
        call.inputs = [x if type(x) is int else self.constant(x) for x in inputs]
        if options:
            call.builtinOptions = options
            call.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
        self.model.operatorCodes.append(code)
        self.graph.operators.append(call)
        self.last = made[-1]
        return self.last

    def save(self, folder):
        self.graph.outputs = [self.last]
        return save_tflite(self.model, folder / "net.tflite")


def save_tflite(model, path):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


def single_layers(path):
    """Each operator of a file as a model of its own, with the tensors that it reads and writes.

    A second input that is computed becomes a constant, which the caller fills through `buffers`.
    """
    whole = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    for call in whole.subgraphs[0].operators:
        used = [int(i) for i in (*call.inputs, *call.outputs) if i >= 0]
        tensors = [copy.copy(whole.subgraphs[0].tensors[i]) for i in used]
        buffers = [schema.BufferT(), *(copy.copy(whole.buffers[t.buffer]) for t in tensors)]
        for number, tensor in enumerate(tensors, 1):
            tensor.buffer = number
        alone = copy.copy(call)
        alone.inputs, alone.outputs = list(range(len(used) - 1)), [len(used) - 1]
        graph = schema.SubGraphT(tensors, [0], alone.outputs, [alone])
        yield schema.ModelT(3, whole.operatorCodes, [graph], buffers=buffers), used
