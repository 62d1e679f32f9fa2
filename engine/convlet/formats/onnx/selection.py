"""Which of a graph's nodes and outputs are built, and in what order."""

import graphlib
from collections.abc import Sequence

import onnx

from convlet.errors import ConvletError
from convlet.formats import side_outputs
from convlet.formats.onnx import evaluator, file
from convlet.formats.onnx.operators import OPERATORS

STANDARD = ("", "ai.onnx")
_LEARNED = ("Conv", "Gemm", "MatMul", "Einsum")  # parts of the names of layers with weights


def key(node: onnx.NodeProto) -> str:
    """The operator's name in the table."""
    return str(node.op_type) if node.domain in STANDARD else f"{node.domain}.{node.op_type}"


def in_order(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """The standard asks for running order, but ONNX Runtime does not, so some files lack it."""
    made_by = {name: index for index, node in enumerate(nodes) for name in node.output}
    needs = {i: {made_by[n] for n in _reads(node) if n in made_by} for i, node in enumerate(nodes)}
    if all(earlier < index for index, before in needs.items() for earlier in before):
        return list(nodes)
    try:
        return [nodes[index] for index in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError:
        raise ConvletError("the ONNX graph is damaged: a node depends on its own output") from None


def select(
    graph: onnx.GraphProto, inputs: set[str]
) -> tuple[list[onnx.NodeProto], list[onnx.ValueInfoProto], list[str]]:
    """The nodes and outputs without side outputs, and the operators that those still lack."""
    nodes, varying = in_order(graph.node), set(inputs)
    lacking = [_unsupported(node, varying) for node in nodes]
    steps = [
        side_outputs.Step(
            _reads(node), node.output, not names, any(part in key(node) for part in _LEARNED)
        )
        for node, names in zip(nodes, lacking, strict=True)
    ]
    lost = side_outputs.droppable(steps, [port.name for port in graph.output]) - {""}
    kept = [index for index, node in enumerate(nodes) if lost.isdisjoint(node.output)]
    outputs = [port for port in graph.output if port.name not in lost]
    if lost:  # and so are their constants, which may be of any type
        read = {port.name for port in outputs}.union(*(steps[index].reads for index in kept))
        kept = [i for i in kept if nodes[i].input or not read.isdisjoint(nodes[i].output)]
    return [nodes[i] for i in kept], outputs, sorted({name for i in kept for name in lacking[i]})


def _unsupported(outer: onnx.NodeProto, varying: set[str]) -> set[str]:
    """Finds the unsupported operators in a node and its branches.

    Tensors that depend on the image are added to `varying`.
    """
    missing = set()
    for node in file.walk([outer]):
        name = key(node)
        varies = name not in ("Shape", "Size") and not varying.isdisjoint(node.input)
        varying.update(output for output in node.output if output and varies)
        if name != "If" and name not in OPERATORS:
            if varies or not evaluator.knows(name):
                missing.add(name)
        elif varies and (name == "If" or OPERATORS[name].constants_only):
            missing.add(f"{name} (except on constants)")
    return missing


def _reads(node: onnx.NodeProto) -> set[str]:
    return {name for inner in file.walk([node]) for name in inner.input if name}
