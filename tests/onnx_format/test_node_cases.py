"""ONNX's own test cases for every operator that we list, with all inputs but one frozen."""

import pkgutil
import re
import warnings
from importlib import import_module

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case import node as node_cases

import convlet
from convlet.formats.onnx.operators import OPERATORS
from tests.data import ROOT

LISTED = {*OPERATORS, "If"}
IMAGE_TYPES = ("float16", "float32", "float64", "uint8", "int8")
COMPUTED_TYPES = (*IMAGE_TYPES, "bool", "int16", "int32", "int64", "uint16", "uint32", "uint64")
OUT_OF_SCOPE = {
    "one that ONNX Runtime fails by as much": r"3d_dilations_large.*is_1_ceil_mode_is_True",
    "random dropout": r"training_dropout(_default)?(_mask)?$",
    "wrapping 8-bit arithmetic": r"(add|div|max|min|mul|sub)_u?int8",
    "16-bit activations": r"_quantizelinear_(u?int16|blocked_symmetric)",
    "MaxPool's indices": r"maxpool_with_argmax",
    "a logarithm within 1e-7 of zero": r"logsoftmax_small_log_probability",
    "Attention for language models": r"attention.*(past|nonpad|padded_kv|qk_matmul|window)",
    "Einsum of a diagonal": r"einsum_batch_diagonal",
    "Resize that crops": r"tf_crop_and_resize",
}


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def exclusion(case):
    arrays = [as_array(value) for values in case.data_sets[0] for value in values]
    if not all(isinstance(a, np.ndarray | np.generic) for a in arrays):
        return "sequences and optionals"
    if any(a.dtype.name not in COMPUTED_TYPES for a in arrays):
        return "other element types"
    if any(a.size == 0 for a in (*arrays[:1], *map(as_array, case.data_sets[0][1]))):
        return "empty tensors"
    return next((why for why, names in OUT_OF_SCOPE.items() if re.search(names, case.name)), None)


@pytest.fixture(scope="module")
def cases():
    """Collecting them takes seconds, so the tests below are one for each operator.

    Importing a module computes its cases, so those named after other operators are left out.
    """
    others = {s.name.lower() for s in onnx.defs.get_all_schemas() if s.name not in LISTED}
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.iter_modules(node_cases.__path__):
            if module.name.replace("_", "") not in others:
                import_module(f"{node_cases.__name__}.{module.name}")
    every = node_cases._NodeTestCases
    single = (c for c in every if len(c.model.graph.node) == 1 and "_expanded" not in c.name)
    return [c for c in single if c.model.graph.node[0].op_type in LISTED]


def check(case, path):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    graph = model.graph
    inputs, outputs = ([np.asarray(as_array(v)) for v in values] for values in case.data_sets[0])
    operator = OPERATORS.get(graph.node[0].op_type)
    live = bool(operator and not operator.constants_only and inputs[0].dtype.name in IMAGE_TYPES)
    live &= outputs[0].dtype != bool
    for port, array in list(zip(graph.input, inputs, strict=True))[live:]:
        graph.initializer.append(numpy_helper.from_array(array, port.name))
    if not live:  # shape arithmetic, which is folded
        graph.input.append(helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1]))
    x = inputs[0] if live else np.zeros(1, np.float32)
    onnx.save(model, path)
    loaded = convlet.load(path, threads=1)
    first = loaded.run(x)
    assert first.dtype == outputs[0].dtype, case.name
    others = [loaded.extract(x, port.name) for port in graph.output[1:]]
    for actual, expected in zip([first, *others], outputs, strict=True):
        assert actual.shape == expected.shape, case.name
        # ONNX's own tolerance, but one step for a quantised layer.
        quantised = re.match("test_(qlinear|dynamicquantize)", case.name)
        atol = 1 if quantised and expected.itemsize == 1 else case.atol
        np.testing.assert_allclose(1.0 * actual, 1.0 * expected, case.rtol, atol, err_msg=case.name)


@pytest.mark.parametrize("operator", sorted(n for n in LISTED if onnx.defs.has(n)))
def test_operator(operator, cases, tmp_path):
    chosen = [c for c in cases if c.model.graph.node[0].op_type == operator and not exclusion(c)]
    assert chosen
    for case in chosen:
        check(case, tmp_path / f"{case.name}.onnx")


def test_the_manual_lists_the_operators_and_counts_the_cases(cases):
    manual = (ROOT / "docs" / "onnx.md").read_text()
    table = manual.split("## Operators")[1].split("\n## ")[0]
    rows = [line.split("|")[2] for line in table.splitlines() if line.startswith("|")][2:]
    assert set(re.findall(r"\w+", " ".join(rows))) == {name.split(".")[-1] for name in LISTED}
    passing, total, version = re.search(r"(\d+) of the (\d+) .*? ONNX ([\d.]*\d)", manual).groups()
    counts = sum(not exclusion(case) for case in cases), len(cases)
    if onnx.__version__.startswith(version):
        assert (int(passing), int(total)) == counts
    else:  # releases add cases
        assert counts[0] >= 0.9 * int(passing)
