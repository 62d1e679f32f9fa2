"""What exports say about themselves, in files written as their tools write them."""

import json
import zipfile
from dataclasses import replace

import onnx
import pytest
import yaml
from onnx import helper

from convlet import ConvletError, formats
from convlet.graph import Metadata
from tests.formats.small import TFLiteModel, ncnn_model
from tests.onnx_format.helpers import save

NAMES = ("ant", "no", "bee's")
KEYS = {"author": "Ultralytics", "task": "classify", "imgsz": [6, 8]}
KEYS["names"] = dict(reversed(list(enumerate(NAMES))))
ULTRALYTICS = Metadata(
    NAMES, (0,), (255,), "fill", "bilinear", "rgb", (6, 8), "classify", "Ultralytics' metadata"
).revised(resize="stretch")


def onnx_file(folder, keys, body="y = GlobalAveragePool(x)", shape="n, 3, h, w"):
    model = onnx.load(path := save(folder / "m.onnx", f"float[{shape}]", body))
    helper.set_model_props(model, {key: str(value) for key, value in keys.items()})
    onnx.save(model, path)
    return path


def tflite_file(folder, keys, name="metadata.json"):
    model = TFLiteModel((1, 1, 1, 3))
    model.graph.tensors[0].shapeSignature = [-1, -1, -1, 3]
    model.add("RELU", 0)
    with zipfile.ZipFile(path := model.save(folder), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, json.dumps(keys) if name.endswith(".json") else str(keys))
    return path


def older_tflite_file(folder, keys):
    return tflite_file(folder, keys, "temp_meta.txt")


def ncnn_file(folder, keys):
    (folder / "metadata.yaml").write_text(yaml.safe_dump(keys))
    return ncnn_model(folder, ["Convolution 0=3 1=1 6=9"], declared="", size=(4, 4))[0]


EXPORTS = pytest.mark.parametrize("export", [onnx_file, tflite_file, older_tflite_file, ncnn_file])


@EXPORTS
def test_ultralytics(export, tmp_path):
    graph = formats.read(path := export(tmp_path, KEYS))
    assert graph.metadata == ULTRALYTICS
    assert sorted(graph.input.tensor.shape) == [1, 3, 6, 8]
    assert sorted(formats.read(path, size=(5, 5)).input.tensor.shape) == [1, 3, 5, 5]


@EXPORTS
def test_ultralytics_crops_only_for_a_square(export, tmp_path):
    assert formats.read(export(tmp_path, KEYS | {"imgsz": [6, 6]})).metadata.resize == "fill"


@EXPORTS
def test_a_detector_says_so(export, tmp_path):
    assert formats.read(export(tmp_path, KEYS | {"task": "detect"})).metadata.task == "detect"


@EXPORTS
@pytest.mark.parametrize("names", ["{0: ", {0: "ant", 2: "fly"}, {0: "ant", 1: [[]]}, None])
def test_names_that_make_no_sense_count_as_absent(export, names, tmp_path):
    graph = formats.read(export(tmp_path, KEYS | {"names": names}))
    assert replace(graph.metadata, format_1=None) == replace(
        ULTRALYTICS, labels=None, format_1=None
    )


def test_names_alone_imply_no_preprocessing(tmp_path):
    path = onnx_file(tmp_path, {"stride": 32, "names": KEYS["names"]}, shape="1, 3, 4, 4")
    assert formats.read(path).metadata == Metadata(NAMES, origin="the model's metadata")


def test_a_segmenter_with_unsupported_operators_is_refused_as_a_segmenter(tmp_path):
    path = onnx_file(tmp_path, KEYS | {"task": "segment"}, "y = ConvTranspose(x, x)")
    with pytest.raises(ConvletError, match="task is 'segment'"):
        formats.read(path)


def test_the_yaml_belongs_to_the_model(tmp_path):
    path = ncnn_file(tmp_path, KEYS)
    assert formats.companions(path) == [tmp_path / "net.bin", tmp_path / "metadata.yaml"]
    (tmp_path / "metadata.yaml").write_text("{ [")
    assert formats.read(path, size=(4, 4)).metadata == Metadata()


@pytest.mark.parametrize(
    ("name", "least", "greatest"),
    [
        ("NominalRange_0_255", 0, 255),
        ("NominalRange_16_235", 16, 235),
        ("Normalized_0_1", 0, 1),
        ("normalized_1_1", -1, 1),
    ],
)
def test_onnx_image_keys(name, least, greatest, tmp_path):
    keys = {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": name}
    metadata = formats.read(onnx_file(tmp_path, keys, shape="1, 3, 4, 4")).metadata
    assert metadata.channels == "bgr"
    ends = [(pixel - metadata.mean[0]) / metadata.std[0] for pixel in (0, 255)]
    assert ends == pytest.approx([least, greatest])
