"""Small ONNX files from ONNX's text syntax, and both runtimes to run them."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import numpy_helper

import convlet
from tests.data import assert_close

onnxruntime.set_default_logger_severity(3)


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def save(path, x, body, opset=17, y="float[]", functions="", **constants):
    """`x` is the type of the input x, and `body` computes y from it and the constants."""
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
        f"test ({x} x) => ({y} y) {{ {body} }} {functions}"
    )
    for name, value in constants.items():
        array = np.float32(value) if isinstance(value, float) else value
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    onnx.save(model, path)
    return path


def peer(path, x, optimized=False):
    """ONNX Runtime's outputs. Its optimiser changes the meaning of some of these graphs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(str(path), options)
    return session.run(None, {session.get_inputs()[0].name: x})


def ours(path, x, **options):
    return convlet.load(path, threads=1, **options).run(x)


def assert_matches(path, x, tolerance=1e-4, **options):
    actual, expected = ours(path, x, **options), peer(path, x)[0]
    assert actual.dtype == expected.dtype
    assert_close(actual, expected, tolerance)
