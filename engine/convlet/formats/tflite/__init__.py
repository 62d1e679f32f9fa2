"""TFLite models: float, float16 weights, dynamic range, and 8-bit throughout."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from convlet.errors import ConvletError
from convlet.formats import side_outputs
from convlet.formats.importing import Choices, image_size, layer_scope, other_task_advice
from convlet.formats.tflite import arithmetic, movement  # noqa: F401 (fills the table)
from convlet.formats.tflite.file import Call, Constant, Declaration, File
from convlet.formats.tflite.metadata import read_metadata
from convlet.formats.tflite.operands import Operand, operator, value
from convlet.graph import Array, Builder, Graph, Metadata, Value

_ACTIVATIONS = Choices("fused activation", {1: "RELU", 2: "RELU_N1_TO_1", 3: "RELU6", 4: "TANH"})
_LEARNED = ("BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
_SMALL = 1 << 16  # elements. A constant that grows beyond this is left to the passes


def read(path: Path, size: tuple[int, int] | None = None) -> Graph:
    file = File(path.read_bytes())
    metadata, (calls, wanted) = read_metadata(file), _without_side_outputs(file)
    _check_operators(calls, metadata)
    if len(file.inputs) != 1:
        raise ConvletError(f"the model has {len(file.inputs)} inputs; a classifier has one image")
    graph, source = Builder(), file.tensor(file.inputs[0])
    x = graph.input(source.name, _input_shape(source, size, metadata), source.dtype, source.quant)
    operands: dict[int, Operand] = {file.inputs[0]: x}
    named: dict[str, Value] = {}

    def operand(index: int) -> Operand:
        if index not in operands:
            tensor = file.tensor(index)
            if tensor.constant is None:
                raise ConvletError(f"tensor {tensor.name!r} has no value")
            operands[index] = tensor.constant
        return operands[index]

    names = _layer_names([file.tensor_name(call.outputs[0]) for call in calls])
    for call, name in zip(calls, names, strict=True):
        call.options["DeclaredBatch"] = source.shape[0]
        with layer_scope(graph, name, call.kind):
            inputs = [operand(index) for index in call.inputs]
            outputs = [file.tensor(index) for index in call.outputs]
            results = _apply(graph, call, inputs, outputs)
        for index, output, result in zip(call.outputs, outputs, results, strict=True):
            operands[index] = result
            if isinstance(result, Value):
                named[output.name] = result
                named.setdefault(name, result)
    results_by_name = {file.tensor_name(i): value(graph, operand(i)) for i in wanted}
    signature = {name: index for name, index in file.signature().items() if index in wanted}
    named = {name: value(graph, operand(index)) for name, index in signature.items()} | named
    if (first := next(iter(signature.values()), wanted[0])) != wanted[0]:
        metadata = metadata.revised(scores=file.tensor_name(first))
    float_type = "float16" if source.dtype == "float16" else "float32"
    return graph.finish(results_by_name, named, metadata, float_type)


def _without_side_outputs(file: File) -> tuple[list[Call], list[int]]:
    steps = [
        side_outputs.Step(call.inputs, call.outputs, call.kind in operator, call.kind in _LEARNED)
        for call in file.calls
    ]
    lost = side_outputs.droppable(steps, file.outputs)
    calls = [call for call in file.calls if lost.isdisjoint(call.outputs)]
    return calls, [index for index in file.outputs if index not in lost]


def _check_operators(calls: Sequence[Call], metadata: Metadata) -> None:
    kinds = {call.kind for call in calls}
    if "edgetpu-custom-op (custom)" in kinds:
        raise ConvletError(
            "the model was compiled for the Edge TPU (operator edgetpu-custom-op) and runs only "
            "there. Use the file that it was compiled from, whose name usually lacks `_edgetpu`"
        )
    if "DENSIFY" in kinds:
        raise ConvletError(
            "the model has sparse weights (operator DENSIFY), which are not supported. "
            "Convert it again without tf.lite.Optimize.EXPERIMENTAL_SPARSITY"
        )
    operator.require(
        kinds, other_task_advice(metadata) or "docs/formats.md lists the supported ones"
    )


def _input_shape(
    source: Declaration, size: tuple[int, int] | None, metadata: Metadata
) -> tuple[int, ...]:
    shape = [1, *source.signature[1:]]
    if len(shape) != 4:
        return (1, *source.shape[1:])
    first = 2 if shape[1] in (1, 3) and shape[3] not in (1, 3) else 1  # PyTorch exports are NCHW
    declared = shape[first : first + 2]
    if size and any(n not in (-1, wanted) for n, wanted in zip(declared, size, strict=True)):
        raise ConvletError(
            f"the input is fixed at {declared[0]} x {declared[1]} and cannot be "
            f"{size[0]} x {size[1]}; leave out the size"
        )
    shape[first : first + 2] = image_size(
        declared, size or (metadata.size if -1 in declared else None)
    )
    return tuple(shape)


def _layer_names(tensors: Sequence[str]) -> list[str]:
    """Short and unique. A converter joins the names of all that it fused, under the model's."""
    paths = [name.partition(";")[0].split("/") for name in tensors]
    roots = Counter(path[0] for path in paths if len(path) > 2)
    noise = {
        "",
        "StatefulPartitionedCall",
        *(root for root, n in roots.items() if 2 * n > len(paths)),
    }
    seen: Counter[str] = Counter()
    names = []
    for path in paths:
        name = "/".join(part for part in path if part not in noise)[-120:] or "layer"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return names


def _apply(
    graph: Builder, call: Call, inputs: Sequence[Operand], outputs: Sequence[Declaration]
) -> list[Operand]:
    first, *rest = inputs
    if isinstance(first, Constant) and call.kind == "DEQUANTIZE":
        return [Constant(first.real())]
    start = len(graph.nodes)
    made = operator[call.kind](graph, call.options, value(graph, first), *rest)
    results: list[Operand] = made if isinstance(made, list) else [made]
    if code := call.options["FusedActivationFunction"]:
        activate = arithmetic.FUNCTIONS[_ACTIVATIONS[code]]
        results = [activate(graph, value(graph, y)) for y in results]
    pairs = list(zip(results, outputs, strict=True))
    largest = max(_SMALL, *(math.prod(x.shape) for x in inputs))
    grows = any(node.output.size > largest for node in graph.nodes[start:])
    if grows or any(isinstance(x, Value) for x in inputs):
        return [y if isinstance(y, Constant) else _encode(graph, y, out) for y, out in pairs]
    folded = iter(graph.fold([y for y in results if isinstance(y, Value)], start))
    return [_as_declared(next(folded) if isinstance(y, Value) else y.data, out) for y, out in pairs]


def _encode(graph: Builder, y: Value, output: Declaration) -> Value:
    wide = output.scaled and output.dtype == "int16"  # which run in float
    if output.quant or wide or output.dtype in ("float16", "float32"):
        return graph.convert(y, output.quant)
    if y.tensor.dtype == output.dtype:  # plain bytes, moved about before their CAST
        return y
    raise ConvletError(f"{output.dtype} activations are not supported; convert to float or int8")


def _as_declared(real: Array, output: Declaration) -> Constant:
    if quant := output.quant:
        return Constant(quant.encode(real), np.array([quant.scale]), np.array([quant.zero]))
    whole = "int" in output.dtype and not (output.scaled and output.dtype == "int16")
    return Constant(real.astype(np.int64 if whole else np.float32))
