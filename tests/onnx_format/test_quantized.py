"""Quantised layers are within one step of ONNX's reference evaluator."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from convlet.loading.prepare import prepare
from tests.data import assert_close
from tests.onnx_format.helpers import assert_matches, noise, ours, peer, save


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape, dtype)


def encodings(dtype):
    """For an input (xs, xz) and an output (ys, yz)."""
    middle = 128 if dtype == "uint8" else 0
    zeros = np.array([middle - 9, middle + 5], dtype)
    return {"xs": 0.02, "xz": zeros[0], "ys": 0.05, "yz": zeros[1]}


def assert_within_a_step(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert len(np.unique(expected)) > 3
    assert np.abs(actual.astype(int) - expected).max() <= 1


def evaluated(path, x):
    return ReferenceEvaluator(str(path)).run(None, {"x": x})[0]


QDQ_CONV = """
    a = DequantizeLinear(x, xs, xz)
    k = DequantizeLinear <axis=0> (w, ws, wz)
    s = Mul(ws, xs)
    d = DequantizeLinear <axis=0> (b, s)
    c = Conv <{}> (a, k, d)
    y = QuantizeLinear(c, ys, yz)"""
QLINEAR_CONV = "y = QLinearConv <{}> (x, xs, xz, w, ws, wz, ys, yz, b)"


@pytest.mark.parametrize("form", [QDQ_CONV, QLINEAR_CONV], ids=["QDQ", "QLinear"])
@pytest.mark.parametrize(
    ("dtype", "weight_type"), [("uint8", "int8"), ("uint8", "uint8"), ("int8", "int8")]
)
@pytest.mark.parametrize(("outputs", "groups"), [(12, 1), (12, 2), (8, 8)])
def test_convolution(form, dtype, weight_type, outputs, groups, tmp_path):
    attributes = f"group={groups}, pads=[1, 0, 1, 2], strides=[2, 1]"
    constants = encodings(dtype) | {
        "w": codes(weight_type, outputs, 8 // groups, 3, 3),
        "ws": np.linspace(0.001, 0.003, outputs, dtype=np.float32),
        "wz": np.full(outputs, 120 if weight_type == "uint8" else 0, weight_type),
        "b": np.int32(noise(outputs) * 5000),
    }
    shape, x = f"{dtype}[1, 8, 7, 6]", codes(dtype, 1, 8, 7, 6)
    path = save(tmp_path / "m.onnx", shape, form.format(attributes), 21, f"{dtype}[]", **constants)
    assert_within_a_step(ours(path, x), evaluated(path, x))
    assert prepare(path).precision == "int8"


def test_inputs_of_255_against_weights_of_127(tmp_path):
    """AVX2's byte multiplication saturates on pairs of these."""
    constants = {"xs": 1.0, "xz": np.uint8(0), "ws": 1.0, "wz": np.int8(0), "ys": 10000.0}
    weights = np.full((16, 64, 1, 1), 127, np.int8)
    body = "y = QLinearConv(x, xs, xz, w, ws, wz, ys, xz)"
    path = save(
        tmp_path / "m.onnx", "uint8[1, 64, 4, 4]", body, y="uint8[]", w=weights, **constants
    )
    assert np.all(
        ours(path, np.full((1, 64, 4, 4), 255, np.uint8)) == round(64 * 255 * 127 / 10000)
    )


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize(
    "layer",
    [
        "c = AveragePool <kernel_shape=[3, 3], pads=[1, 1, 1, 1]> (a)",
        "c = MaxPool <kernel_shape=[2, 2], strides=[2, 2]> (a)",
        "c = GlobalAveragePool(a)",
        "t = Transpose <perm=[0, 1, 3, 2]> (a) s = Add(a, t) c = Relu(s)",
        "c = HardSwish(a)",
        "k = DequantizeLinear <axis=1> (w, ws) f = Flatten(a) c = MatMul(f, k)",
        # Quantisation-aware training leaves float weights in the file.
        "q = QuantizeLinear <axis=0> (v, ws, wz) k = DequantizeLinear <axis=0> (q, ws, wz) "
        "t = Transpose(k) f = Flatten(a) c = MatMul(f, t)",
        # The bytes are read in another encoding than they were made in.
        "q = QuantizeLinear(a, ys, yz) c = DequantizeLinear(q, xs, xz)",
    ],
)
def test_qdq_layer(layer, dtype, tmp_path):
    body = f"a = DequantizeLinear(x, xs, xz) {layer} y = QuantizeLinear(c, ys, yz)"
    weights = {"w": codes("int8", 256, 10), "v": noise(10, 256) / 20, "wz": np.zeros(10, np.int8)}
    constants = encodings(dtype) | weights | {"ws": np.linspace(0.001, 0.002, 10, dtype="f")}
    path = save(tmp_path / "m.onnx", f"{dtype}[1, 16, 4, 4]", body, 21, f"{dtype}[]", **constants)
    x = codes(dtype, 1, 16, 4, 4)
    assert_within_a_step(ours(path, x), evaluated(path, x))


@pytest.mark.parametrize(
    "body",
    [
        "y = com.microsoft.QLinearAdd(x, xs, xz, c, ys, yz, ys, yz)",
        "y = com.microsoft.QLinearAdd(x, xs, xz, x, ys, yz, ys, yz)",
        "y = com.microsoft.QLinearMul(x, xs, xz, x, xs, xz, ys, yz)",
        "y = com.microsoft.QLinearConcat <axis=1> (ys, yz, x, xs, xz, x, ys, xz)",
        "y = com.microsoft.QLinearGlobalAveragePool(x, xs, xz, xs, yz)",
        "y = com.microsoft.QLinearGlobalAveragePool <channels_last=1> (x, xs, xz, xs, yz)",
        "y = com.microsoft.QLinearAveragePool <kernel_shape=[3, 2]> (x, xs, xz, ys, yz)",
        "y = com.microsoft.QLinearSigmoid(x, xs, xz, xs, yz)",
        "y = com.microsoft.QLinearLeakyRelu <alpha=0.2> (x, xs, xz, ys, yz)",
        "y = com.microsoft.QLinearSoftmax <axis=1, opset=13> (x, xs, xz, unit, zero)",
        "f = Flatten(x) y = com.microsoft.QGemm <transB=1> (f, xs, xz, w, ws, xz, b, ys, yz)",
        "d = com.microsoft.DequantizeLinear(x, xs, xz) y = com.microsoft.QuantizeLinear(d, ys, yz)",
        "p = Pad(x, pads, xz) m = MaxPool <kernel_shape=[2, 2]> (p) j = Concat <axis=1> (m, m) "
        "d = DequantizeLinear(j, xs, xz) y = QuantizeLinear(d, ys, yz)",
    ],
)
def test_onnx_runtimes_own_forms(body, tmp_path):
    constants = encodings("uint8") | {
        "unit": 1 / 256,
        "zero": np.uint8(0),
        "pads": [0, 0, 1, 1] * 2,
    }
    constants |= {"c": codes("uint8", 8, 1, 1), "w": codes("uint8", 9, 160), "ws": 0.002}
    constants["b"] = np.int32(noise(9) * 5000)
    path = save(tmp_path / "m.onnx", "uint8[1, 8, 4, 5]", body, y="uint8[]", **constants)
    x = codes("uint8", 1, 8, 4, 5)
    assert_within_a_step(ours(path, x), peer(path, x)[0])


def test_dynamic_quantisation(tmp_path):
    body = """
        q, s, z = DynamicQuantizeLinear(x)
        i = ConvInteger <pads=[1, 1, 1, 1]> (q, w, z, wz)
        f = Cast <to=1> (i)
        y = Mul(f, s)"""
    constants = {"w": codes("uint8", 4, 3, 3, 3), "wz": np.uint8(120)}
    assert_matches(
        save(tmp_path / "m.onnx", "float[1, 3, 5, 5]", body, **constants), noise(1, 3, 5, 5)
    )


def test_weights_with_a_scale_for_each_input_run_in_float(tmp_path):
    body = "k = DequantizeLinear <axis=1> (w, ws) y = Conv(x, k)"
    constants = {"w": codes("int8", 3, 3, 1, 1), "ws": np.float32([1, 2, 3])}
    path, x = (
        save(tmp_path / "m.onnx", "float[1, 3, 4, 4]", body, 21, **constants),
        noise(1, 3, 4, 4),
    )
    assert_close(ours(path, x), evaluated(path, x))
