"""`add` on Keras's and Teachable Machine's files, and on archives."""

import json
import shlex
import sys
import zipfile

import pytest

import convlet
from tests.formats import keras_files
from tests.formats.keras_files import SMALL, WEIGHTS, layer, sequential
from tests.formats.small import TFLiteModel
from tests.formats.test_wrong_files import pickled
from tests.library.exports import NAMES, WHITE
from tests.onnx_format.helpers import noise

TEACHABLE = ("fill", [127.5] * 3, [127.5] * 3)


def as_keras(folder):
    (folder / "labels.txt").write_text("0 ant\n1 bee\n2 fly\n")
    return keras_files.h5(folder, *keras_files.teachable(), name="keras_model.h5")


def as_tfjs(folder):
    (folder / "metadata.json").write_text(json.dumps({"labels": NAMES}))
    return keras_files.tfjs(folder, *keras_files.teachable())


def as_tflite(folder):
    (folder / "labels.txt").write_text("0 ant\n1 bee\n2 fly\n")
    model = TFLiteModel((1, 4, 4, 3))
    model.add("FULLY_CONNECTED", 0, noise(3, 48), -1)
    model.graph.tensors[0].name = "sequential_1_input"
    model.graph.tensors[model.last].name = "sequential_3/dense_Dense2/MatMul"
    return model.save(folder)


def zipped(folder, inside=""):
    with zipfile.ZipFile(path := folder.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        for file in folder.iterdir():
            archive.write(file, inside + file.name)
            archive.writestr(f"__MACOSX/._{file.name}", b"\0\5\26\7")
    return path


@pytest.mark.parametrize("save", [as_keras, as_tfjs, as_tflite])
def test_teachable_machine_needs_no_option(add, save, tmp_path):
    (folder := tmp_path / "converted").mkdir()
    file = save(folder)
    for form in (
        lambda: file,
        lambda: folder,
        lambda: zipped(folder),
        lambda: zipped(folder, "a/"),
    ):
        printed, keys = add(form())
        assert (keys["resize"], keys["mean"], keys["std"]) == TEACHABLE
        assert add.model.labels == NAMES and add.model.classify(WHITE)
        assert "guess" not in printed


@pytest.mark.parametrize(
    ("name", "first"), [("teachable-h5", "cardboard"), ("teachable-tfjs-new", "epi_completo")]
)
def test_teachable_machines_own_downloads(add, data, name, first):
    _, keys = add(data / "keras" / name)
    assert (keys["resize"], keys["mean"], keys["std"]) == TEACHABLE
    assert (add.model.labels[0], len(add.model.labels)) == (first, 4)


def test_an_archive_names_the_model_and_is_named_in_errors(cli, tmp_path):
    (folder := tmp_path / "my bugs").mkdir()
    file = as_tfjs(folder)
    assert cli("add", zipped(folder), "--models", tmp_path / "all")[0] == 0
    assert convlet.load(tmp_path / "all/my_bugs").labels == NAMES
    (folder / "group1-shard1of2").unlink()
    assert "my bugs.zip/model.json: it keeps" in cli("add", zipped(folder), "--models", tmp_path)[2]
    file.unlink()
    assert "must hold one model" in cli("add", zipped(folder), "--models", tmp_path)[2]


def test_an_export_wins_over_the_keras_file_beside_it(add, tmp_path):
    (folder := tmp_path / "both").mkdir()
    as_keras(folder)
    assert add(as_tflite(folder).parent)[1]["source"] == "net.tflite"


def test_a_keras_model_that_rescales_needs_only_labels(add, tmp_path):
    model = sequential([layer("Rescaling", "rescaling", scale=1 / 255), *SMALL])
    _, keys = add(keras_files.tfjs(tmp_path, model, WEIGHTS), "--labels", "index")
    assert (keys["resize"], keys["mean"], keys["std"]) == ("stretch", [0] * 3, [1] * 3)


def test_an_unknown_range_gives_commands_that_work(cli, tmp_path):
    mobilenet = [*SMALL[:2], layer("ReLU", "bn_Conv1"), *SMALL[3:]]
    path = keras_files.tfjs(tmp_path, sequential(mobilenet), WEIGHTS)
    given = "--models", tmp_path / "my models", "--labels", "index", "--size", "9x12", "--force"
    status, _, printed = cli("add", path, *given)
    commands = [shlex.split(line) for line in printed.splitlines() if line.startswith("  convlet")]
    assert (status, len(commands)) == (1, 3)
    for command, white in zip(commands, (1, 1, 255), strict=True):
        assert cli(*command[1:])[0] == 0
        x = convlet.load(tmp_path / "my models/model").preprocess(WHITE)
        assert (x.shape, x.max()) == ((1, 9, 12, 3), pytest.approx(white))
    assert commands[0][-1] == "127.5"


def test_a_preset_without_a_resize_rule_keeps_that_of_keras(add, tmp_path):
    path = keras_files.tfjs(tmp_path, sequential(SMALL), WEIGHTS)
    assert add(path, "--labels", "index", "--preset", "inception")[1]["resize"] == "stretch"
    printed, keys = add(path, "--labels", "index", "--preset", "teachable")
    assert keys["resize"] == "fill" and "add it with --resize stretch" in printed


def test_a_state_dict_needs_the_extra_and_a_whole_model_its_tool(add, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    (path := tmp_path / "best.pt").write_bytes(pickled("collections", "torch._utils"))
    assert "pip install 'convlet[export]'" in add(path, "--arch", "resnet18")[0]
    for name in "config.json", "pytorch_model.bin", "tf_model.h5":
        (tmp_path / name).write_bytes(path.read_bytes())
    assert "pytorch_model.bin is a PyTorch checkpoint" in add(tmp_path)[0]
    path.write_bytes(pickled("ultralytics.nn.tasks"))
    assert "yolo export model=best.pt" in add(path)[0]
    assert "--arch is for a PyTorch state dict" in add(as_tflite(tmp_path), "--arch", "vgg16")[0]
