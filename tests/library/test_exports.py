"""Models as people's tools save them: `add` takes what they say, and guesses nothing."""

import hashlib
import json
import shutil

import numpy as np
import pytest
import yaml

import convlet
from convlet import ConvletError
from convlet.labels import imagenet
from convlet.loading import recipe
from tests.formats.small import ncnn_model
from tests.library import checkpoints
from tests.library.exports import NAMES, SOFTMAX, ULTRALYTICS, WHITE, export
from tests.onnx_format.helpers import noise, peer, save


def test_ultralytics_needs_no_option(add, tmp_path):
    printed, keys = add(export(tmp_path / "best.onnx", keys=ULTRALYTICS, shape="n, 3, h, w"))
    assert (keys["size"], keys["resize"], keys["std"]) == ([8, 8], "fill", [255] * 3)
    assert add.model.labels == NAMES
    assert "resize fill Ultralytics' metadata" in printed and "--precision fast" in printed


def test_an_ncnn_folder_from_ultralytics_is_a_model(add, tmp_path):
    (folder := tmp_path / "best_ncnn_model").mkdir()
    ncnn_model(folder, ["Convolution 0=3 1=1 6=9", "Pooling 0=1 4=1"], declared="", size=(8, 8))
    (folder / "metadata.yaml").write_text(yaml.safe_dump(ULTRALYTICS))
    assert add(folder)[1]["resize"] == "fill"
    assert add.model.classify(WHITE) == convlet.load(folder).classify(WHITE)
    assert (tmp_path / "added/metadata.yaml").read_text() == (folder / "metadata.yaml").read_text()


@pytest.mark.parametrize(("task", "word"), [("detect", "detector"), ("segment", "segmenter")])
@pytest.mark.parametrize("options", [(), ("--labels", "index", "--preset", "unit")])
def test_another_task_is_refused_as_what_it_is(add, tmp_path, task, word, options):
    path = export(tmp_path / "m.onnx", keys=ULTRALYTICS | {"task": task})
    printed, keys = add(path, *options)
    assert not keys and printed.count(f"is a {word}") == 1 and "--labels" not in printed
    assert convlet.load(path).run(noise(1, 3, 8, 8)).shape == (1, 3)


@pytest.mark.parametrize("options", [(), ("--labels", "index")])
def test_a_map_of_scores_is_refused_without_metadata(add, tmp_path, options):
    path = save(tmp_path / "m.onnx", "float[1, 3, 8, 8]", "y = Relu(x)")
    printed, keys = add(path, "--preset", "unit", *options)
    assert not keys and "1 x 3 x 8 x 8, as a detector or a segmenter" in printed


def test_add_takes_the_one_label_file_beside_the_model(add, tmp_path):
    path = export(tmp_path / "bugs/model.onnx")
    (path.parent / "README.txt").write_text("Three\nlines\nof prose\n")
    (path.parent / "two.txt").write_text("a\nb\n")
    (path.parent / "labels.txt").write_text("0 ant\n1 bee\n2 fly\n")
    (path.parent / "metadata.json").write_text(json.dumps({"labels": NAMES}))
    with pytest.raises(ConvletError, match=r"labels\.txt beside it fits"):
        convlet.load(path, preset="unit").classify(WHITE)
    assert "which range" in add(path)[0]
    for source in path, path.parent:
        assert "labels.txt, found beside the model" in add(source, "--preset", "teachable")[0]
        assert add.model.labels == NAMES
    (path.parent / "other.txt").write_text("fly\nbee\nant\n")
    assert "labels.txt and other.txt beside it fit" in add(path, "--preset", "unit")[0]


@pytest.mark.parametrize(
    ("file", "given"), [("model.onnx", "."), ("model.onnx", "model.onnx"), ("onnx/m.onnx",) * 2]
)
def test_an_optimum_folder(add, tmp_path, file, given):
    (folder := tmp_path / "optimum").mkdir()
    export(folder / file, "y = Identity(z)", shape="n, c, h, w")
    config = {"model_type": "convnext", "id2label": dict(enumerate(NAMES))}
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 6, "width": 9}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    _, keys = add(folder / given)
    assert (keys["size"], keys["resize"], keys["mean"]) == ([6, 9], "stretch", [127.5] * 3)
    assert add.model.labels == NAMES
    assert add.model.classify(WHITE) == convlet.load(folder / given).classify(WHITE)


def test_another_programs_configuration_is_ignored(tmp_path):
    (tmp_path / "config.json").write_text("// port: 80")
    assert convlet.load(export(tmp_path / "m.onnx")).labels is None


def test_custom_vision(add, tmp_path):
    keys = {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "NominalRange_0_255"}
    zipped = f"loss = ai.onnx.ml.ZipMap<classlabels_strings = {json.dumps(NAMES)}>(y)"
    path = export(tmp_path / "m.onnx", f"{SOFTMAX} i = ArgMax(y) {zipped}", keys, ("i", "loss"))
    _, keys = add(path)
    assert (keys["channels"], keys["std"], keys["output"]) == ("bgr", [1] * 3, "probabilities")
    assert add.model.labels == NAMES


def test_the_labels_pick_the_output_and_scores_names_it(add, tmp_path):
    path, labels = export(tmp_path / "m.onnx", outputs=("features", "y")), tmp_path / "l.txt"
    assert "no class names" in add(path, "--preset", "unit")[0]
    labels.write_text("\n".join(NAMES))
    expected = peer(path, np.ones((1, 3, 8, 8), np.float32))[1].max()
    for options in ("--labels", labels), ("--labels", "index", "--scores", "y"):
        assert add(path, "--preset", "unit", *options)[1]["scores"] == "y"
        assert add.model.classify(WHITE)[0].score == pytest.approx(expected, abs=1e-5)
    assert convlet.load(path, preset="unit", labels=labels).embed(WHITE).shape == (8,)
    export(path, outputs=("features", "y", "z"))
    assert "'y' and 'z'. Name one with --scores" in add(path, "--labels", labels)[0]
    assert "Its outputs are 'features', 'y', 'z'" in add(path, "--scores", "prob")[0]


@pytest.mark.parametrize(
    ("ending", "output"),
    [
        ("l = LogSoftmax(z) y = Exp(l)", "probabilities"),
        ("s = Softmax(z) y = Clip(s, low, high)", "probabilities"),
        ("e = Exp(z) s = ReduceSum(e) y = Div(e, s)", "probabilities"),
        ("s = Softmax(z) y = MatMul(s, groups)", "probabilities"),
        ("s = Sigmoid(z) y = Clip(s, low, high)", "sigmoid"),
        ("y = LogSoftmax(z)", "logits"),
        ("y = Clip(z, low, high)", "logits"),
        ("s = Sigmoid(z) y = Mul(z, s)", "logits"),
    ],
)
def test_no_second_softmax(add, tmp_path, ending, output):
    groups = np.float32([[1, 0], [0, 1], [0, 1]])
    path = export(tmp_path / "m.onnx", ending, low=1e-7, high=0.9999, groups=groups)
    assert add(path, "--preset", "unit", "--labels", "index")[1]["output"] == output
    if output != "logits":
        expected = peer(path, np.ones((1, 3, 8, 8), np.float32))[0].max()
        assert add.model.classify(WHITE)[0].score == pytest.approx(expected, abs=1e-5)


def test_every_setting_can_be_given_as_a_flag(add, colours):
    flags = "--resize pad --mean 1,2,3 --std 60 --channels bgr --crop 1,2,30,40 --labels index"
    printed, keys = add(colours / "tiny.onnx", *flags.split())
    assert (keys["resize"], keys["mean"], keys["std"]) == ("pad", [1, 2, 3], [60] * 3)
    assert (keys["channels"], keys["crop"]) == ("bgr", [1, 2, 30, 40])
    assert "mean 1,2,3 --mean" in printed and "interpolation bilinear the default" in printed


def test_a_warning_says_that_a_uint8_input_ignores_the_preset(tmp_path, caplog):
    recipe._warn_if_preset_ignored.cache_clear()
    path = save(tmp_path / "m.onnx", "uint8[1, 3, 8, 8]", "y = Cast<to = 1>(x)")
    convlet.load(path, preset="raw")
    assert not caplog.messages
    convlet.load(path, preset="torchvision")
    assert "preset torchvision are not applied" in caplog.messages[0]


def test_a_flat_input_asks_for_a_size(add, tmp_path):
    path = save(tmp_path / "m.onnx", "float[1, 784]", "y = MatMul(x, w)", w=noise(784, 3))
    options = path, "--preset", "unit", "--labels", "index"
    assert "--size, such as 28x28" in add(*options)[0]
    assert add(*options, "--size", "28x28")[1]["channels"] == "gray"


def test_a_model_without_a_head_is_added_to_embed(add, tmp_path):
    printed, keys = add(
        export(tmp_path / "m.onnx", "y = Tanh(z)"), "--preset", "unit", "--features", "y"
    )
    assert "labels" not in keys and "It embeds" in printed
    assert add.model.embed(WHITE).shape == (3,)


def test_imagenet_names_are_those_of_the_first_release():
    digest = hashlib.sha256("\n".join(imagenet.names()).encode()).hexdigest()
    assert digest == "a40d9be82eb4738becd1dd69991b89f87f309975e860a6f3f45395d8c06a7e0d"


def test_copy_needs_no_hub_afterwards(add, tmp_path, monkeypatch):
    commit, hub = "a" * 40, tmp_path / "hub"
    (hub / "models--me--bugs/snapshots").mkdir(parents=True)
    checkpoints.write(hub / "models--me--bugs/snapshots" / commit, "resnet")
    monkeypatch.setenv("HF_HUB_CACHE", str(hub))
    assert add(f"hf:me/bugs@{commit}")[1]["source"] == f"hf:me/bugs@{commit}"
    expected = add.model.classify(WHITE)
    assert add(f"hf:me/bugs@{commit}", "--copy")[1]["source"] == "model.safetensors"
    shutil.rmtree(hub)
    assert convlet.load(tmp_path / "added").classify(WHITE) == expected


@pytest.mark.parametrize("file", ["ultralytics.onnx", "zipmap.onnx", "optimum"])
def test_published_forms(add, data, file):
    add(data / "exports" / file)
    assert add.model.labels == NAMES


@pytest.mark.parametrize("text", ["fly,2\nant,0\nbee,1", "fly: 2\nant: 0\nbee: 1"])
def test_a_table_may_be_pasted_into_a_new_folder(add, colours, tmp_path, text):
    add(colours)
    (tmp_path / "added/labels.txt").write_text(text)
    assert convlet.load(tmp_path / "added").labels == NAMES
