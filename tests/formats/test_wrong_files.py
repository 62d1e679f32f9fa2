"""A file that cannot run is named for what it is, with what to do."""

import gzip
import io
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from PIL import Image
from safetensors.numpy import save

import convlet
from convlet import ConvletError, formats
from tests.formats.peers import noise
from tests.formats.small import TFLiteModel, caffe_model, caffe_text, ncnn_model, ncnn_text

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a21\nsize 12345\n"


def archive(*names):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as file:
        for name in names:
            file.writestr(name, "{}")
    return content.getvalue()


def pickled(*modules):
    """As torch.save writes an object that is made of classes from those modules."""
    with zipfile.ZipFile(content := io.BytesIO(), "w") as file:
        file.writestr("best/data.pkl", "".join(f"c{module}\nSome\n" for module in modules))
    return content.getvalue()


def image():
    Image.new("RGB", (4, 4)).save(content := io.BytesIO(), "JPEG")
    return content.getvalue()


MISTAKES = {
    "lfs": (LFS, "Git LFS pointer.*git lfs pull"),
    "html": (b"\n\n<!DOCTYPE html>\n<html><title>404</title>", "HTML page"),
    "pytorch": (archive("model/data.pkl", "model/data/0"), "PyTorch checkpoint.*onnx.export"),
    "old pytorch": (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch checkpoint.*onnx.export"),
    "ultralytics": (
        pickled("ultralytics.nn.tasks", "torch.nn.modules.conv"),
        "yolo export model=a",
    ),
    "yolov5": (pickled("models.yolo", "torch.nn.modules.conv"), "export.py --weights a"),
    "fastai": (pickled("fastai.learner", "torch.nn.modules.conv"), "load_learner"),
    "torchscript": (pickled("__torch__.torchvision.models.resnet"), "TorchScript"),
    "whole model": (pickled("torch.nn.modules.conv"), "never opens.*model.state_dict"),
    "openvino": (b'<?xml version="1.0"?>\n<net name="model" version="11">', "OpenVINO"),
    "safetensors": (save({"w": np.zeros(3)}), "safetensors"),
    "zip": (archive("model.tflite", "labels.txt"), "Unpack"),
    "gzip": (gzip.compress(b"model"), "Unpack"),
    "image": (image(), "an image"),
    "empty": (b"", "empty"),
}


@pytest.mark.parametrize("name", ["a.onnx", "a.tflite", "a.prototxt", "a.param", "a.pth", "a"])
@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistakes_are_named_whatever_the_file_is_called(mistake, name, tmp_path):
    content, message = MISTAKES[mistake]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ConvletError, match=f"{name} is .*{message}"):
        convlet.load(tmp_path / name)


@pytest.mark.parametrize(
    ("make", "layer"),
    [(caffe_model, "InnerProduct inner_product_param { num_output: 2 }"), (ncnn_model, "Bias 0=8")],
)
def test_mistakes_with_the_weights(make, layer, tmp_path):
    graph, weights, *_ = make(tmp_path, [layer])
    assert formats.companions(graph) == [weights]
    with pytest.raises(ConvletError, match=rf"[Pp]ass the \{graph.suffix}"):
        convlet.load(weights)
    weights.write_bytes(LFS)
    with pytest.raises(ConvletError, match=f"{weights.name} is a Git LFS pointer"):
        convlet.load(graph)
    weights.unlink()
    with pytest.raises(ConvletError, match=f"{weights.suffix} file.*--weights"):
        convlet.load(graph)


def onnx_model(folder, kinds):
    helper = onnx.helper
    nodes = [helper.make_node(kind, [f"t{i}"], [f"t{i + 1}"]) for i, kind in enumerate(kinds)]
    ports = [[helper.make_tensor_value_info(f"t{i}", 1, [1, 4])] for i in (0, len(kinds))]
    onnx.save(helper.make_model(helper.make_graph(nodes, "net", *ports)), folder / "net.onnx")
    return folder / "net.onnx"


def tflite_model(folder, kinds):
    model = TFLiteModel((1, 4))
    for kind in kinds:
        model.add(kind, model.last)
    return model.save(folder)


def caffe_graph(folder, kinds):
    (folder / "net.prototxt").write_text(caffe_text(kinds, (1, 4, 1, 1)))
    return folder / "net.prototxt"


def ncnn_graph(folder, kinds):
    (folder / "net.param").write_text(ncnn_text(kinds, "0=1 1=1 2=4")[0])
    return folder / "net.param"


FORMATS = [
    (onnx_model, "Abs", ["NonZero", "Det"]),
    (tflite_model, "ABS", ["WHERE", "FlexErf"]),
    (caffe_graph, "AbsVal", ["Deconvolution", "Python"]),
    (ncnn_graph, "AbsVal", ["LSTM", "YoloV5Focus"]),
]


@pytest.mark.parametrize(("make", "known", "unknown"), FORMATS)
def test_one_message_lists_every_unsupported_operator_once(make, known, unknown, tmp_path):
    with pytest.raises(ConvletError) as refusal:
        convlet.load(make(tmp_path, [unknown[0], known, unknown[1], unknown[0]]))
    message = str(refusal.value).replace(str(tmp_path), "")
    assert [message.count(kind) for kind in (*unknown, known)] == [1, 1, 0]


@pytest.mark.parametrize(("make", "known"), [case[:2] for case in FORMATS])
def test_the_content_decides_the_format(make, known, tmp_path):
    model = convlet.load(make(tmp_path, [known]).rename(tmp_path / "download"))
    x = noise(*model.input_shape)
    np.testing.assert_array_equal(model.run(x), np.abs(x))


@pytest.mark.parametrize("weight", [np.nan, np.inf, -np.inf])
def test_weights_that_are_not_numbers(weight, tmp_path):
    model = TFLiteModel((1, 2))
    model.add("FULLY_CONNECTED", model.last, np.float32([[1, weight]]), -1)
    with pytest.raises(ConvletError, match="infinite or not a number"):
        convlet.load(model.save(tmp_path))


def test_edge_tpu(tmp_path):
    with pytest.raises(ConvletError, match="compiled for the Edge TPU"):
        convlet.load(tflite_model(tmp_path, ["edgetpu-custom-op"]))


def test_published_edge_tpu_file(data):
    with pytest.raises(ConvletError, match="compiled for the Edge TPU"):
        convlet.load(data / "models" / "tflite" / "mobilenet_v1_0.25_128_quant_edgetpu.tflite")


@pytest.mark.parametrize(
    ("layer", "message"),
    [("AbsVal", "MiB of tensors"), ("Pooling 1=500", "operations")],
)
def test_an_absurd_size_is_refused_before_anything_runs(layer, message, tmp_path):
    side = 6000 if layer == "AbsVal" else 2000
    param, _, _ = ncnn_model(tmp_path, [layer], f"0={side} 1={side} 2=3")
    with pytest.raises(ConvletError, match=message):
        convlet.load(param)
