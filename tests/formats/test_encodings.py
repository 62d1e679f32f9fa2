"""Encodings that have no kernels: they run in float, or are refused by name."""

import ml_dtypes
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as s

import convlet
from convlet import ConvletError
from tests.data import assert_close
from tests.formats.peers import LiteRT, noise
from tests.formats.small import TFLiteModel
from tests.onnx_format.helpers import assert_matches, save

X = noise(1, 48)


def test_onnx_activations_of_16_bits(tmp_path):
    """The second quantiser's range stands for a ReLU, and its integers are moved about."""
    body = """q = QuantizeLinear(x, step, middle) d = DequantizeLinear(q, step, middle)
        m = MatMul(d, w) r = QuantizeLinear(m, step, zero) t = Transpose(r)
        y = DequantizeLinear(t, step, zero)"""
    constants = {"step": 5e-4, "middle": np.int16(3), "zero": np.uint16(0), "w": noise(48, 9)}
    assert_matches(save(tmp_path / "m.onnx", "float[1, 48]", body, 21, **constants), X, 1e-3)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
def test_onnx_weights_of_4_bits(dtype, tmp_path):
    weights = (noise(48, 9, dtype=np.uint8) % 16).astype(dtype)
    constants = {"w": weights, "step": noise(9) ** 2, "zero": weights[0]}
    body = "d = DequantizeLinear(w, step, zero) y = MatMul(x, d)"
    assert_matches(save(tmp_path / "m.onnx", "float[1, 48]", body, 21, **constants), X)
    body = "q = QuantizeLinear(x, step, zero) y = DequantizeLinear(q, step, zero)"
    path = save(tmp_path / "a.onnx", "float[1, 48]", body, 21, step=0.1, zero=weights[0, 0])
    with pytest.raises(ConvletError, match="int4"):
        convlet.load(path)


@pytest.mark.parametrize(("bits", "rest"), [(4, ""), (4, ', zeros, "", bias'), (8, "")])
def test_onnx_matmul_n_bits(bits, rest, tmp_path):
    attributes = f"K = 40, N = 9, bits = {bits}, block_size = 16"
    body = f"y = com.microsoft.MatMulNBits <{attributes}> (x, w, scales{rest})"
    constants = {"w": noise(9, 3, 2 * bits, dtype=np.uint8), "scales": noise(27)}
    constants |= {"zeros": noise(18, dtype=np.uint8), "bias": noise(9)}
    assert_matches(save(tmp_path / "m.onnx", "float[1, 40]", body, **constants), X[:, :40])


def test_tflite_activations_of_16_bits(tmp_path):
    model = TFLiteModel(X.shape)
    x = model.add("QUANTIZE", 0, dtype=np.int16, quant=(2e-4, 0))
    weights = model.constant(noise(9, 48, dtype=np.int8), (0.01, 0))
    bias = model.constant(np.int64(1e6 * noise(9)), (2e-6, 0))
    wide = {"dtype": np.int16, "quant": (1e-3, 0), "options": s.FullyConnectedOptionsT()}
    x = model.add("FULLY_CONNECTED", x, weights, bias, **wide)
    model.add("DEQUANTIZE", x)
    path = model.save(tmp_path)
    assert_close(convlet.load(path).run(X), LiteRT(path).run(X), 1e-3)


def test_tflite_sparse_weights(tmp_path):
    model = TFLiteModel(X.shape)
    model.add("FULLY_CONNECTED", 0, model.add("DENSIFY", noise(9, 48)), -1)
    model.graph.tensors[1].sparsity = s.SparsityParametersT()
    with pytest.raises(ConvletError, match=r"sparse weights.*EXPERIMENTAL_SPARSITY"):
        convlet.load(model.save(tmp_path))


@pytest.mark.parametrize("name", ["activations_16_bits", "weights_4_bits", "q4_matmul"])
def test_from_onnx_runtimes_quantiser(name, data):
    path = data / "reported" / f"{name}.onnx"
    x = np.abs(noise(*convlet.load(path).input_shape)) / 3
    assert_matches(path, x, {"activations_16_bits": 1e-3}.get(name, 1e-4))


def test_from_tensorflows_converter(data):
    path = data / "reported" / "int16_activations.tflite"
    x = noise(1, 64, 64, 3, dtype=np.uint8) / np.float32(255)
    assert_close(convlet.load(path).run(x), LiteRT(path).run(x), 1e-3)
