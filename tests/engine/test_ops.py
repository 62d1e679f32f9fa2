"""The operator API, against ONNX Runtime and NumPy."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

from convlet import ConvletError, ops
from tests.data import assert_close


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def peer(op, x, *constants, **attributes):
    arrays = {
        str(i): a.transpose(0, 3, 1, 2) if a.ndim == 4 else a for i, a in enumerate((x, *constants))
    }
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in arrays]
    node = helper.make_node(op, list(arrays), ["y"], **attributes)
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph([node], "g", inputs, [output])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, arrays)[0].transpose(0, 2, 3, 1)


@pytest.mark.parametrize("algorithm", ["auto", "indirect", "im2col", "winograd", "fft"])
def test_every_algorithm_on_any_batch_and_size(algorithm):
    weights, bias = normal(10, 3, 3, 7), normal(10)
    conv = ops.Conv2d(weights, bias, padding=1, algorithm=algorithm, threads=2)
    for x in (normal(3, 11, 13, 7), normal(1, 1, 1, 7), normal(1, 40, 9, 14)[..., ::2]):
        assert_close(conv(x), peer("Conv", x, weights, bias, pads=[1] * 4))
    assert conv(np.zeros((0, 5, 5, 7))).shape == (0, 5, 5, 10)


@pytest.mark.parametrize("algorithm", ["auto", "indirect", "im2col"])
@pytest.mark.parametrize(("groups", "outputs"), [(2, 12), (8, 8), (8, 48)])
@pytest.mark.parametrize("kernel", [(1, 1), (2, 3)])
def test_stride_dilation_padding_and_groups(algorithm, groups, outputs, kernel):
    x, weights = normal(2, 12, 11, 8), normal(outputs, *kernel, 8 // groups)
    options = {"stride": (2, 1), "dilation": 2, "padding": (0, 1, 2, 3), "groups": groups}
    attributes = {"strides": (2, 1), "dilations": (2, 2), "pads": (0, 1, 2, 3), "group": groups}
    actual = ops.Conv2d(weights, algorithm=algorithm, **options)(x)
    assert_close(actual, peer("Conv", x, weights, **attributes))


def test_later_changes_to_the_weights_do_not_matter():
    weights = np.ones((1, 1, 1, 1), np.float32)
    conv = ops.Conv2d(weights)
    weights[:] = 0
    assert conv(np.full((1, 1, 1, 1), 3)).item() == 3


@pytest.mark.parametrize("shape", [(33,), (1, 33), (3, 33), (2, 50, 33)])
def test_fully_connected(shape):
    x, weights, bias = normal(*shape), normal(21, 33), normal(21)
    assert_close(ops.FullyConnected(weights, bias)(x), x @ weights.T + bias)


def test_max_pool_and_softmax():
    x = normal(2, 9, 8, 5) - 3
    expected = peer("MaxPool", x, kernel_shape=(3, 3), strides=(2, 2), pads=[1] * 4)
    assert_close(ops.max_pool(x, 3, stride=2, padding=1), expected, 0)
    assert_close(ops.max_pool(x, 2), peer("MaxPool", x, kernel_shape=(2, 2), strides=(2, 2)), 0)
    assert_close(ops.softmax(100 * x), peer("Softmax", 100 * x, axis=1))
    assert_close(ops.softmax(x, 1), peer("Softmax", x, axis=2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.Conv2d(normal(4, 5, 5, 2), algorithm="winograd"), r"3 x 3.*kernel \(5, 5\)"),
        (lambda: ops.Conv2d(normal(4, 3, 3, 2), stride=2, algorithm="fft"), "stride 1"),
        (lambda: ops.Conv2d(normal(4, 3, 3, 2), algorithm="fast"), "no algorithm 'fast'"),
        (lambda: ops.Conv2d(normal(4, 3, 3)), "4 axes"),
        (lambda: ops.Conv2d(normal(4, 3, 3, 2), normal(5)), "bias of 5"),
        (lambda: ops.Conv2d(normal(4, 3, 3, 2), groups=3), "3 group"),
        (lambda: ops.Conv2d(normal(4, 3, 3, 2), padding="same"), "padding must be"),
        (lambda: ops.Conv2d(normal(4, 3, 3, 2), threads=0), "threads must be"),
        (lambda: ops.Conv2d(normal(4, 3, 3, 2))(normal(1, 5, 5, 3)), "3 channels"),
        (lambda: ops.Conv2d(normal(4, 3, 3, 2))(normal(1, 2, 5, 2)), "does not fit"),
        (lambda: ops.FullyConnected(normal(4, 3))(normal(2, 4)), r"not \(..., 3\)"),
        (lambda: ops.softmax(["a"]), "not an array of numbers"),
        (lambda: ops.softmax(normal(3), 1), "no axis 1"),
    ],
)
def test_what_does_not_fit_is_a_clear_error(call, message):
    with pytest.raises(ConvletError, match=message):
        call()
