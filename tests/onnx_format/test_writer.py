"""A written Graph gives the same outputs in ONNX Runtime, and reads back with no extra layers."""

import math
from collections import Counter
from typing import get_args

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import convlet
from convlet import formats
from convlet.formats.onnx import read
from convlet.formats.onnx.writer import write
from convlet.graph import Builder, Quant, reference
from convlet.graph import operators as ops
from convlet.passes import optimize, simplify
from tests import tiny
from tests.data import assert_close
from tests.onnx_format.helpers import noise, ours, peer

SHAPE = (1, 7, 6, 8)
BYTES = Quant(0.03, 120)


def conv(b, x):
    return b.conv(x, noise(8, 3, 2, 4), noise(8), (2, 1), (1, 0, 2, 1), (1, 2), 2)


def int8_conv(b, x, zero=0):
    values = np.clip(noise(8, 3, 3, 8) * 40, -127, 127).astype(np.int8)
    weights = ops.Weights(values, np.linspace(0.001, 0.002, 8), np.array(zero))
    return b.convert(b.clamp(b.conv(b.convert(x, BYTES), weights, noise(8)), 0), Quant(0.02, 0))


def shuffle(b, x):
    return b.reshape(b.transpose(b.reshape(x, (1, 7, 6, 2, 4)), (0, 1, 2, 4, 3)), SHAPE)


LAYERS = {
    "conv": conv,
    "residual": lambda b, x: b.clamp(b.binary("add", b.conv(x, noise(8, 1, 1, 8)), x), 0),
    "dense": lambda b, x: b.dense(b.reshape(x, (1, math.prod(SHAPE))), noise(5, 336), noise(5)),
    "dense on pixels": lambda b, x: b.dense(x, noise(5, 8)),
    "shuffle": shuffle,
    "softmax": lambda b, x: b.softmax(x, 1),
    "layer norm": lambda b, x: b.layer_norm(x, 1e-3),
    "centred LRN": lambda b, x: b.local_response_norm(x, ops.LocalResponseNorm(2, 2, 0.1, 0.75, 2)),
    "uneven LRN": lambda b, x: b.local_response_norm(
        x, ops.LocalResponseNorm(2, 1, 0.1, 0.75, 2), 1
    ),
    "concat": lambda b, x: b.concat([x, b.constant(noise(1, 7, 6, 2)), x], 3),
    "slice": lambda b, x: b.take(x, 3, [1, 3, 5]),
    "gather": lambda b, x: b.take(x, 1, [2, 0, 0]),
    "pad": lambda b, x: b.pad(x, [(0, 0), (1, 2), (0, 1), (3, 0)], 0.5),
    "no batch": lambda b, x: b.reshape(x, (21, 16)),
    "identity": lambda b, x: x,
    "constant": lambda b, x: b.constant(noise(1, 3)),
    "gate": lambda b, x: b.binary("mul", b.unary(b.reduce(x, "mean", (1, 2)), "sigmoid"), x),
    **{
        f"{kind} of {axes}": lambda b, x, kind=kind, axes=axes: b.reduce(x, kind, axes, False)
        for kind in ("mean", "sum", "max")
        for axes in ((1, 2), (3,), (0, 2))
    },
    **{
        kind: lambda b, x, kind=kind: b.unary(
            b.clamp(x, 0.1 if kind in ("log", "sqrt") else -9), kind, 0.3, 0.6
        )
        for kind in get_args(ops.UnaryKind)
    },
    **{
        kind: lambda b, x, kind=kind: b.binary(
            kind, b.clamp(x, 0.1 if kind == "pow" else -9), noise(8)
        )
        for kind in get_args(ops.BinaryKind)
    },
}
QUANTIZED_LAYERS = {
    "conv": int8_conv,
    "weights with a zero point": lambda b, x: int8_conv(b, x, 3),
    "padded bytes": lambda b, x: b.pad(b.convert(x, BYTES), [(0, 0), (1, 1), (1, 1), (0, 0)], 0.3),
    "shuffled bytes": lambda b, x: b.take(shuffle(b, b.convert(x, BYTES)), 3, [0, 1]),
    "requantised": lambda b, x: b.convert(b.convert(x, BYTES), Quant(0.05, -3, "int8")),
    "add": lambda b, x: b.convert(b.binary("add", b.convert(x, BYTES), noise(8)), Quant(0.05, 9)),
}


def build(layer, nchw=False, dtype="float32", quant=None):
    b = Builder()
    b.layer = "layer"
    x = b.input("image", (1, 8, 7, 6) if nchw else SHAPE, dtype, quant)
    y = layer(b, b.to_nhwc(x) if nchw else x)
    return b.finish({"result": y}, float_type="float32" if quant else dtype)


def check(graph, path, x):
    expected = reference.run(graph, x)[0]
    write(graph, path)
    onnx.checker.check_model(path, full_check=True)
    for actual in (peer(path, x)[0], ours(path, x)):
        assert actual.dtype == expected.dtype
        if expected.itemsize == 1:
            assert np.abs(actual.astype(int) - expected).max() <= 1
        else:
            assert_close(actual, expected, 1e-4 if expected.itemsize > 2 else 1e-3)


@pytest.mark.parametrize("nchw", [False, True])
@pytest.mark.parametrize(
    "layer",
    [*LAYERS.values(), *QUANTIZED_LAYERS.values()],
    ids=[*LAYERS, *(f"int8 {name}" for name in QUANTIZED_LAYERS)],
)
def test_operator(layer, nchw, tmp_path):
    graph = build(layer, nchw)
    x = noise(*graph.input.tensor.shape)
    check(graph, tmp_path / "m.onnx", x)
    if onnx.load(tmp_path / "m.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_param:
        pair = peer(tmp_path / "m.onnx", np.concatenate([-x, x]))[0]
        assert_close(pair[1:], peer(tmp_path / "m.onnx", x)[0])
    check(optimize(graph), tmp_path / "optimized.onnx", x)


@given(
    st.sampled_from(["max", "average"]),
    st.tuples(*[st.tuples(st.integers(1, 3), st.integers(1, 3))] * 3),
    st.tuples(*[st.integers(0, 3)] * 4),
    st.tuples(*[st.integers(0, 3)] * 4),
)
def test_any_pool(tmp_path_factory, kind, sizes, padding, counted):
    window = ops.Window(*sizes[:2], (sizes[2][0], 1), padding)
    graph = build(lambda b, x: b.pool(x, kind, window, counted if kind == "average" else (0,) * 4))
    check(graph, tmp_path_factory.mktemp("pool") / "m.onnx", noise(*SHAPE))


def test_input_types_are_kept(tmp_path):
    check(build(conv, dtype="float16"), tmp_path / "half.onnx", noise(*SHAPE).astype(np.float16))
    padded = QUANTIZED_LAYERS["padded bytes"]
    graph = build(lambda b, x: int8_conv(b, padded(b, x)), dtype="uint8", quant=BYTES)
    check(graph, tmp_path / "bytes.onnx", BYTES.encode(noise(*SHAPE)))
    assert read(tmp_path / "bytes.onnx").input.tensor.quant == graph.input.tensor.quant


def test_a_classifier_is_written_as_an_exporter_would(tmp_path):
    source, path = tiny.write_onnx(tmp_path / "tiny.onnx"), tmp_path / "m.onnx"
    write(read(source), path)
    written = onnx.load(path).graph
    assert [(node.op_type, node.name) for node in written.node if node.op_type != "Reshape"] == [
        (node.op_type, node.name) for node in onnx.load(source).graph.node if node.name != "flatten"
    ]
    x = noise(3, 3, tiny.SIZE, tiny.SIZE)
    assert_close(peer(path, x)[0], peer(source, x)[0])
    assert_close(convlet.load(path).extract(x, "relu"), convlet.load(source).extract(x, "relu"))


def work(graph):
    nodes = [node for node in optimize(graph).nodes if node.kind != "reshape"]
    return Counter((node.kind, node.output.size, node.output.dtype) for node in nodes)


@pytest.mark.parametrize(
    "name",
    [
        "convnext_atto",
        "efficientnet_b0",
        "shufflenet_v2",
        "googlenet",
        "onnx/mobilenetv2-12-int8.onnx",
        "tflite/mobilenet_v1_0.25_128_quant.tflite",
        "tflite/pretrainedResnet_quant.tflite",
        "caffe/lenet.prototxt",
    ],
)
def test_writing_and_reading_a_model_adds_no_layers(name, data, zoo, tmp_path):
    source = data / "models" / name if "/" in name else zoo(name)
    weights = source.with_name("lenet_iter_10000.caffemodel") if "caffe" in name else None
    path = tmp_path / "m.onnx"
    write(simplify(formats.read(source, weights)), path)
    assert not work(read(path)) - work(formats.read(source, weights))
    model = convlet.load(source, weights=weights)
    x = (np.abs(noise(*model.input_shape)) * (1 if model.input_dtype == "float32" else 20)).astype(
        model.input_dtype
    )
    assert_close(ours(path, x), model.run(x))
    assert peer(path, x, optimized=True)[0].shape == model.run(x).shape
