"""The NumPy definitions of the product and of attention, and their written forms, against ONNX
Runtime's own operators."""

import numpy as np
import pytest

from convlet import ConvletError
from convlet.formats.onnx.writer import write
from convlet.graph import Builder, reference
from tests.data import assert_close
from tests.onnx_format.helpers import noise, peer, save

MASK = np.where(np.tri(5, 5, -1, bool), 0, -np.inf).astype(np.float32)  # all of the first row


def check(b, y, x, expected, path):
    graph = b.finish({"y": y})
    assert_close(reference.run(graph, x)[0], expected)
    write(graph, path)
    assert_close(peer(path, x)[0], expected)


@pytest.mark.parametrize("bias", [None, noise(1, 3, 5, 5), noise(2, 1, 1, 5), MASK])
def test_attention(bias, tmp_path):
    x, b = noise(2, 5, 30), Builder()
    body = f"""q, k, v = Split<axis=2>(x, sizes)
        y = Attention<q_num_heads=3, kv_num_heads=3>(q, k, v {"" if bias is None else ", bias"})"""
    full = np.broadcast_to(0.0 if bias is None else bias, (2, 3, 5, 5)).astype(np.float32)
    path = save(tmp_path / "m.onnx", "float[2,5,30]", body, 23, sizes=[12, 12, 6], bias=full)
    source = b.input("x", x.shape)
    q, k, v = (b.take(source, 2, range(*ends)) for ends in ((0, 12), (12, 24), (24, 30)))
    check(b, b.attention(q, k, v, 3, bias=bias), x, peer(path, x)[0], path)


@pytest.mark.parametrize("transpose_b", [False, True])
def test_product(transpose_b, tmp_path):
    x, b = noise(2, 3, 4, 4), Builder()
    source = b.input("x", x.shape)
    y = b.matmul(source, b.transpose(b.take(source, 1, [2]), (0, 1, 3, 2)), transpose_b)
    expected = x @ (x[:, 2:] if transpose_b else x[:, 2:].swapaxes(2, 3))
    check(b, y, x, expected, tmp_path / "m.onnx")


def test_shapes_that_do_not_fit_are_refused():
    b = Builder()
    x = b.input("x", (2, 5, 6))
    with pytest.raises(ConvletError, match="cannot be multiplied"):
        b.matmul(x, x)
    with pytest.raises(ConvletError, match="do not fit 4 head"):
        b.attention(x, x, x, 4)
    with pytest.raises(ConvletError, match="bias of shape"):
        b.attention(x, x, x, 1, bias=noise(2, 5, 5))
