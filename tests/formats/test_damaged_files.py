"""Truncated and mutated files of every format give a ConvletError, or load and run.

Set CONVLET_TEST_DAMAGE_ROUNDS=5000 to try more of them.
"""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnx.parser
import pytest
from ai_edge_litert import schema_py_generated as s

from tests.data import ROOT
from tests.formats import keras_files
from tests.formats.peers import noise
from tests.formats.small import TFLiteModel, caffe_model, ncnn_model

MEMORY_LIMIT = 2 << 30  # as docs/formats.md states it
ROUNDS = int(os.environ.get("CONVLET_TEST_DAMAGE_ROUNDS", "200"))


def check(rounds, target, *files):
    command = [sys.executable, "-m", "tests.formats.damage", str(rounds), "0", target, *files]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, f"{target}:\n{done.stderr[-3000:]}"
    report = json.loads(done.stdout)
    print(target.name, report)
    assert report["refused"] > 0
    assert report["peak_bytes"] < MEMORY_LIMIT


def small_onnx(folder):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 13]>
        net (float[1, 3, 8, 8] x) => (float[1, 2] y) <int64[2] flat = {1, -1}> {
            a = Conv <pads = [1, 1, 1, 1], strides = [1, 1], dilations = [1, 1]> (x, w, b)
            r = Relu (a)
            d = Conv <group = 2, auto_pad = "SAME_UPPER"> (r, k)
            e = Add (d, r)
            c = Concat <axis = 1> (e, r)
            m = MaxPool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1> (c)
            g = GlobalAveragePool (m)
            f = Reshape (g, flat)
            l = Gemm <transB = 1> (f, v)
            y = Softmax <axis = 1> (l)
        }""")
    shapes = {"w": (2, 3, 3, 3), "b": (2,), "k": (2, 1, 3, 3), "v": (2, 4)}
    arrays = (onnx.numpy_helper.from_array(noise(*shape), name) for name, shape in shapes.items())
    model.graph.initializer.extend(arrays)
    onnx.save(model, folder / "net.onnx")
    return [folder / "net.onnx"]


def small_tflite(folder):
    model = TFLiteModel((1, 8, 8, 3))
    eight_bit = {"dtype": np.int8, "quant": (0.1, -3)}
    weights = model.constant(noise(4, 3, 3, 3, dtype=np.int8), ([0.01] * 4, 0))
    model.add("PAD", 0, [[0, 0], [1, 1], [1, 1], [0, 0]])
    x = model.add("QUANTIZE", model.last, **eight_bit)
    x = model.add("CONV_2D", x, weights, [1] * 4, options=s.Conv2DOptionsT(1, 1, 1, 3), **eight_bit)
    x = model.add("ADD", x, x, options=s.AddOptionsT(), **eight_bit)
    x = model.add("MAX_POOL_2D", x, options=s.Pool2DOptionsT(0, 2, 2, 3, 3), **eight_bit)
    x = model.add("DEQUANTIZE", x)
    options = s.DepthwiseConv2DOptionsT(0, 1, 1, 1)
    x = model.add("DEPTHWISE_CONV_2D", x, noise(1, 3, 3, 4), noise(4), options=options)
    x = model.add("MEAN", x, [1, 2], options=s.ReducerOptionsT(True))
    x = model.add("FULLY_CONNECTED", model.add("RESHAPE", x, [1, -1]), noise(2, 4), -1)
    model.add("SOFTMAX", x, options=s.SoftmaxOptionsT(1.0))
    return [model.save(folder)]


def small_caffe(folder):
    layers = [
        "Convolution convolution_param { num_output: 4 kernel_size: 3 pad: 1 stride: 1 group: 2 }",
        "BatchNorm batch_norm_param { eps: 0.001 }",
        "Scale scale_param { axis: 1 bias_term: true }",
        'Eltwise bottom: "l0" bottom: "l3"',
        "LRN lrn_param { local_size: 3 alpha: 0.1 beta: 0.75 }",
        "Pooling pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 }",
        "Pooling pooling_param { global_pooling: true }",
        "InnerProduct inner_product_param { num_output: 2 axis: 1 }",
        "Softmax",
    ]
    return caffe_model(folder, layers)


def small_ncnn(folder):
    layers = [
        "Convolution 0=4 1=3 2=1 3=1 4=1 5=1 6=288 9=3 -23310=2,0.0,6.0",
        "Slice b0 > a b : -23300=2,2,-233 1=0",
        "ConvolutionDepthWise 0=2 1=3 4=-233 6=18 7=2",
        "Concat a b2 > c : 0=0",
        "ShuffleChannel 0=2",
        "Padding 0=1 1=1 2=1 3=1 4=2",
        "Pooling 0=1 1=3 2=2 3=1 5=0",
        "Pooling 4=1",
        "InnerProduct 0=2 1=1 2=8",
        "Softmax 0=0 1=1",
    ]
    return ncnn_model(folder, layers, encoding="float16")[:2]


@pytest.mark.parametrize(
    ("make", "target"),
    [
        (small_onnx, 0),
        (small_tflite, 0),
        (small_caffe, 0),
        (small_caffe, 1),
        (small_ncnn, 0),
        (small_ncnn, 1),
    ],
)
def test_small_model(make, target, tmp_path):
    files = make(tmp_path)
    check(ROUNDS, files[target], *files)


@pytest.mark.parametrize(
    ("write", "share"), [(keras_files.h5, 5), (keras_files.archive, 10), (keras_files.tfjs, 1)]
)
def test_small_keras_model(write, share, tmp_path):
    """Reading HDF5 starts a process, so it gets a share of the rounds."""
    path = write(tmp_path, keras_files.functional(keras_files.SMALL), keras_files.WEIGHTS)
    check(ROUNDS // share, path, path)


@pytest.mark.parametrize(
    "names",
    [
        ["onnx/mnist.onnx"],
        ["tflite/model_fp16.tflite"],
        ["tflite/mobilenet_v1_0.25_128_quant.tflite"],
        ["caffe/cifar10_full.prototxt", "caffe/cifar10_full_iter_70000.caffemodel"],
        ["ncnn/graphs/squeezenet_v1.1.param.bin", "ncnn/squeezenet_v1.1.bin"],
    ],
    ids=lambda names: names[0],
)
def test_published_model(data, names, tmp_path):
    files = [tmp_path / name.rpartition("/")[2] for name in names]
    for name, file in zip(names, files, strict=True):
        shutil.copyfile(data / "models" / name, file)
    check(ROUNDS // 4, files[0], *files)
