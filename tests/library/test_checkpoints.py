"""Checkpoints in the hub's form, against what timm and transformers answer."""

import csv
import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import convlet
from convlet import ConvletError
from convlet.loading import source
from convlet.loading.options import LoadOptions
from convlet.loading.prepare import prepare
from tests import tiny
from tests.data import assert_close
from tests.library.checkpoints import LOGITS, NAMES, X, write

CLEAR = {"burger": 933, "pizza": 963, "shuttle": 812, "zebra": 340}


@pytest.mark.parametrize("kind", LOGITS)
def test_logits_are_pytorchs(tmp_path, kind):
    model = convlet.load(write(tmp_path, kind), size=(64, 64))
    assert_close(model.run(X)[:, :3], np.array([LOGITS[kind]]))
    assert model.labels == (None if kind.endswith("headless") else NAMES)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_weights(tmp_path, dtype):
    half, full = write(tmp_path / "half", "timm", dtype), write(tmp_path / "full", "timm")
    tensors = load_file(half / "model.safetensors")
    save_file({k: v.astype(np.float32) for k, v in tensors.items()}, full / "model.safetensors")
    assert np.array_equal(convlet.load(half).run(X), convlet.load(full).run(X))


def test_layers_and_tensors_have_the_checkpoints_names(tmp_path):
    folder = write(tmp_path, "timm")
    tensors = load_file(folder / "model.safetensors")
    weighted = {name.removesuffix(".weight") for name, t in tensors.items() if t.ndim > 1}
    assert weighted <= {layer.name for layer in prepare(folder).layers}
    model = convlet.load(folder)
    assert_close(model.extract(X, "layer4").mean((2, 3)), model.extract(X, "global_pool"))


@pytest.mark.parametrize(
    ("kind", "processor", "size", "expected"),
    [
        ("timm", None, None, ((64, 64), 67, "bicubic", 127.5, 63.75)),
        ("timm", None, (288, 288), ((288, 288), 303, "bicubic", 127.5, 63.75)),
        ("mobilenet_v2", {}, None, ((224, 224), 256, "bilinear", 127.5, 127.5)),
        (
            "resnet",
            {"size": 224, "do_normalize": False},
            None,
            ((224, 224), 256, "bicubic", 0, 255),
        ),
        ("resnet", {"size": 384}, None, ((384, 384), "stretch", "bicubic", 127.5, 127.5)),
        (
            "resnet",
            {"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 48}},
            None,
            ((32, 48), "stretch", "bilinear", 127.5, 127.5),
        ),
    ],
)
def test_preprocessing_is_the_configurations(tmp_path, kind, processor, size, expected):
    write(tmp_path, kind)
    if processor is not None:
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    found = source.read(tmp_path, LoadOptions(size=size))[1].preprocess
    assert (found.size, found.resize, found.interpolation, found.mean[0], found.std[0]) == expected


def test_what_a_checkpoint_does_not_say_is_not_guessed(tmp_path):
    assert convlet.load(write(tmp_path / "a", "timm", label_names=None)).labels is None
    (write(tmp_path / "b", "resnet") / "preprocessor_config.json").unlink()
    with pytest.raises(ConvletError, match="preset"):
        convlet.load(tmp_path / "b").classify(tiny.picture())


def test_a_multi_label_model_scores_each_class_alone(tmp_path):
    folder = write(tmp_path, "resnet", problem_type="multi_label_classification")
    assert_close(convlet.load(folder).run(X), 1 / (1 + np.exp(-np.array([LOGITS["resnet"]]))))
    assert prepare(folder).recipe.activation == "none"


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("timm", {"architecture": "resnet50d"}, "'resnet50d'.*ONNX"),
        ("resnet", {"model_type": "swin"}, "'swin'.*ONNX"),
        ("timm", {"global_pool": "max"}, "global_pool = 'max'"),
        ("timm", {"model_args": {"output_stride": 8}}, "output_stride = 8"),
        ("timm", {"pretrained_cfg": {"input_size": "big"}}, "makes no sense"),
        ("timm", {"pretrained_cfg": {"std": [0, 0, 0]}}, "makes no sense"),
        ("mobilenet_v1", {"model_type": "mobilenet_v2"}, "no tensor"),
        ("mobilenet_v1", {"hidden_act": "mish"}, "'mish'"),
    ],
)
def test_other_architectures_are_refused(tmp_path, kind, changes, message):
    with pytest.raises(ConvletError, match=message):
        convlet.load(write(tmp_path, kind, **changes))


def test_bad_weights_are_refused(tmp_path):
    path = write(tmp_path, "timm") / "model.safetensors"
    save_file(load_file(path) | {"layer1.0.se.fc1.weight": np.ones(1)}, path)
    with pytest.raises(ConvletError, match=r"layer1\.0\.se\.fc1"):
        convlet.load(tmp_path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ConvletError, match="not a whole safetensors file"):
        convlet.load(tmp_path)
    path.unlink()
    with pytest.raises(ConvletError, match=r"no model\.safetensors"):
        convlet.load(tmp_path)


@pytest.mark.parametrize("name", ["conv1.weight", "bn1.running_var", "fc.bias"])
def test_weights_that_are_not_numbers_are_refused(tmp_path, name):
    path = write(tmp_path, "timm") / "model.safetensors"
    tensors = load_file(path)
    tensors[name].flat[0] = np.nan
    save_file(tensors, path)
    with pytest.raises(ConvletError, match=rf"{name.split('.')[0]}.* not a number"):
        convlet.load(tmp_path)


def test_a_size_beyond_the_limits_is_refused(tmp_path):
    with pytest.raises(ConvletError, match="MiB of tensors at once"):
        convlet.load(write(tmp_path, "timm"), size=(3600, 3600))


def test_resnet18_answers_as_timm_does(data):
    """On every tenth photo. The service's tests send them all."""
    with (data / "photos/timm_resnet18.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))[::10]
    model = convlet.load("resnet18", threads=1)
    pairs = [(model.classify(data / "photos" / row["file"])[0], row) for row in rows]
    assert np.mean([p.index == int(row["top1_index"]) for p, row in pairs]) >= 0.99
    assert np.median([abs(p.score - float(row["top1_score"])) for p, row in pairs]) < 0.005


@pytest.mark.parametrize("name", ["resnet50", "hf:microsoft/resnet-50"])
def test_published_resnets_name_the_clear_photos(data, name):
    model = convlet.load(name, threads=1)
    found = {photo: model.classify(data / f"photos/clear/{photo}.jpg")[0] for photo in CLEAR}
    assert {photo: best.index for photo, best in found.items()} == CLEAR
    assert found["zebra"].label == "zebra"
