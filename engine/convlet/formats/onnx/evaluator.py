"""Folds the standard operators that have no function here, with ONNX's own reference code."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from convlet.errors import ConvletError
from convlet.formats.onnx.builder import Encoded, OnnxBuilder
from convlet.graph import Array

# These are random, or have no bound on their time.
_NOT_FOLDABLE = ("Bernoulli", "Loop", "Multinomial", "Random", "Scan", "Sequence", "Optional")


def knows(operator: str) -> bool:
    return bool(onnx.defs.has(operator)) and not operator.startswith(_NOT_FOLDABLE)


def evaluate(graph: OnnxBuilder, node: onnx.NodeProto, inputs: Sequence[Any]) -> list[Array]:
    from onnx.reference import ReferenceEvaluator

    arrays = (x.decode() if isinstance(x, Encoded) else x for x in inputs)
    named = {name: x for name, x in zip(node.input, arrays, strict=True) if name}
    if not all(isinstance(x, np.ndarray) for x in named.values()):
        raise ConvletError("it is supported only on constants")
    for x in named.values():
        graph.spend(x.shape, 32)
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    constants = [numpy_helper.from_array(x, name) for name, x in named.items()]
    model = helper.make_model(
        helper.make_graph([node], "constant", [], outputs, constants),
        opset_imports=[helper.make_opsetid("", graph.opset)],
    )
    try:
        for port in onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.output:
            graph.spend([max(d.dim_value, 1) for d in port.type.tensor_type.shape.dim], 32)
        results = iter(ReferenceEvaluator(model).run(None, {}))
    except (AssertionError, ImportError, onnx.shape_inference.InferenceError) as error:
        raise ConvletError(f"it cannot be worked out at load time: {error}") from None
    return [np.asarray(next(results) if name else ()) for name in node.output]
