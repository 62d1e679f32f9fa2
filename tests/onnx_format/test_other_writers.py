"""Files from ONNX Runtime's optimiser and from before opset 7, and operators that only fold."""

import numpy as np
import onnx
import onnxruntime
import pytest

from convlet import ConvletError, formats
from tests.data import assert_close
from tests.onnx_format.helpers import assert_matches, noise, ours, peer, save

SHAPE = (1, 4, 6, 6)
TYPE = f"float{list(SHAPE)}"
CONSTANTS = {
    "w": noise(4, 4, 1, 1),
    "m": noise(6, 6),
    "g": noise(144, 5),
    "row": noise(6),
    "four": noise(4),
    "low": -0.5,
    "high": 0.7,
    "tokens": [1, 24, 6],
    "one": 1,
    "bytes": (noise(6, 6) * 40).astype(np.int8),
    "step": 0.01,
}
FUSED = {
    "FusedConv, clip": 'y = com.microsoft.FusedConv<activation="Clip", '
    "activation_params=[-0.5, 0.7], strides=[2, 1]>(x, w, four)",
    "FusedConv, sum": 'y = com.microsoft.FusedConv<activation="HardSigmoid", '
    "activation_params=[0.3, 0.4]>(x, w, four, x)",
    "FusedGemm": 'f = Flatten(x) y = com.microsoft.FusedGemm<activation="LeakyRelu", '
    "activation_alpha=0.3, alpha=0.5>(f, g)",
    "FusedMatMul": "y = com.microsoft.FusedMatMul<alpha=0.5, transA=1, transB=1>(x, x)",
    "FusedMatMul, batch": "t = Transpose<perm=[2, 0, 1, 3]>(x) "
    "y = com.microsoft.FusedMatMul<transBatchA=1, transBatchB=1, transB=1>(t, t)",
    "BiasGelu": "y = com.microsoft.BiasGelu(x, row)",
    "FastGelu": "y = com.microsoft.FastGelu(x, row)",
    "QuickGelu": "y = com.microsoft.QuickGelu<alpha=1.5>(x)",
    "SkipLayerNormalization": "t = Reshape(x, tokens) r = Relu(t) n, , , s = "
    "com.microsoft.SkipLayerNormalization<epsilon=0.01>(t, r, row, row, row) y = Mul(n, s)",
    "DynamicQuantizeMatMul": "y = com.microsoft.DynamicQuantizeMatMul(x, bytes, step, , row)",
    "MatMulIntegerToFloat": "q, s, z = DynamicQuantizeLinear(x) "
    "y = com.microsoft.MatMulIntegerToFloat(q, bytes, s, step, z)",
}


@pytest.mark.parametrize("case", FUSED)
def test_fused_operator(case, tmp_path):
    assert_matches(save(tmp_path / "m.onnx", TYPE, FUSED[case], **CONSTANTS), noise(*SHAPE))


def saved_by_the_optimiser(folder, name):
    body = "c = Conv(x, w) r = Relu(c) f = Flatten(r) d = Gemm(f, g) y = Tanh(d)"
    path, options = save(folder / "m.onnx", TYPE, body, **CONSTANTS), onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / name)
    onnxruntime.InferenceSession(str(path), options)
    return path, folder / name


def test_what_the_optimiser_saves(tmp_path):
    path, saved = saved_by_the_optimiser(tmp_path, "saved.onnx")
    assert {"FusedConv", "FusedGemm"} <= {node.op_type for node in onnx.load(saved).graph.node}
    assert_close(ours(saved, noise(*SHAPE)), peer(path, noise(*SHAPE))[0])


def test_files_that_only_onnx_runtime_can_use_are_named(tmp_path):
    _, saved = saved_by_the_optimiser(tmp_path, "saved.ort")
    with pytest.raises(ConvletError, match="ONNX Runtime's own format"):
        formats.read(saved.rename(tmp_path / "renamed.onnx"))
    with pytest.raises(ConvletError, match="for one CPU"):
        formats.read(save(tmp_path / "m.onnx", TYPE, "y = com.microsoft.nchwc.ReorderInput(x)"))


def test_opset_6(tmp_path):
    body = """n = BatchNormalization<is_test=1, consumed_inputs=[0, 0, 0, 1, 1], epsilon=0.0>(
            x, four, four, four, ones)
        a = Add<broadcast=1, axis=1>(n, four) p = PRelu(a, four) m = Mul<broadcast=1>(p, row)
        f = Flatten(m) d = Dropout<is_test=1, ratio=0.5>(f) y = Gemm<broadcast=1>(d, g, low)"""
    ones, x, c = np.ones(4, np.float32), noise(*SHAPE), noise(4).reshape(4, 1, 1)
    constants = {name: value for name, value in CONSTANTS.items() if name != "m"}
    path = save(tmp_path / "m.onnx", TYPE, body, 6, ones=ones, **constants)
    a = (x - c) * c + c + c
    expected = (np.where(a < 0, a * c, a) * noise(6)).reshape(1, -1) @ noise(144, 5) - 0.5
    assert_close(ours(path, x), expected)


def test_any_operator_folds_on_constants(tmp_path):
    body = """c = CumSum(m, one) s = Sin(c) k = Cos(row) t = Trilu<upper=0>(s) a = Atan(t)
        p = Mul(a, k) y = Add(x, p)"""
    assert_matches(save(tmp_path / "m.onnx", TYPE, body, **CONSTANTS), noise(*SHAPE))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("c = OneHot(tokens, huge, pair)", "far larger"),
        ("c = RandomUniformLike(row)", "unsupported ONNX operators: RandomUniformLike"),
        ("c = CumSum(row)", "CumSum 'c'"),
    ],
)
def test_what_cannot_fold_is_refused(body, message, tmp_path):
    constants = CONSTANTS | {"huge": 10**11, "pair": noise(2)}
    with pytest.raises(ConvletError, match=message):
        formats.read(save(tmp_path / "m.onnx", TYPE, f"{body} y = Add(x, c)", **constants))
