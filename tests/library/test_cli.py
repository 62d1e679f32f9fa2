"""The command line's help and errors, and classify, add and inspect."""

import json
import shutil
import subprocess
import sys
import tomllib

import onnx
import pytest

import convlet
from convlet.loading.options import LoadOptions
from convlet.loading.prepare import prepare
from convlet_cli import COMMANDS
from tests import tiny
from tests.library import checkpoints

BARE = ("--preset", "unit", "--labels", "index")


@pytest.fixture
def red(tmp_path):
    (tmp_path / "red.png").write_bytes(tiny.picture("red"))
    return tmp_path / "red.png"


def test_help_lists_every_command_and_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "convlet_service", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(f"  {name} " in result.stdout for name in COMMANDS)
    imported = {line.split()[-1] for line in result.stderr.splitlines()}
    assert not {"numpy", "PIL", "onnx", "fastapi", "pydantic", "cffi"} & imported


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["clasify"], "classify"),
        (["classify"], "IMAGE"),
        (["classify", "a.jpg", "--top-k", "0"], "--top-k"),
        (["inspect", "absent.onnx"], "absent.onnx"),
        (["inspect", "resnet18", "--size", "big"], "224x224"),
        (["add", "resnet18"], "--models"),
    ],
)
def test_an_error_is_one_line(cli, arguments, message):
    status, out, err = cli(*arguments)
    assert status != 0 and not out
    assert err.startswith("error: ") and err.count("\n") == 1 and message in err


def test_classify(cli, colours, red):
    status, out, _ = cli("classify", red, "--model", colours, "--top-k", 2)
    assert (status, out.split()) == (0, [str(red), "99.93%", "red", "0.03%", "green"])


def test_a_bad_image_fails_alone(cli, colours, red):
    status, out, err = cli("classify", colours / "labels.txt", red, "--model", colours, "--json")
    bad, good = json.loads(out)
    assert status == 1 and "labels.txt" in err and bad["error"]
    assert good["image"] == str(red)
    assert good["predictions"][0] == {"index": 0, "label": "red", "score": pytest.approx(1, 1e-3)}


def test_inspect_shows_the_steps_and_what_is_missing(cli, colours):
    status, out, _ = cli("inspect", colours / "tiny.onnx")
    assert status == 0
    assert all(text in out for text in ("float32 1x3x16x16", "--preset", "\nconv1 ", "\nconv2 "))


def test_add_spells_out_every_choice(cli, tmp_path, red):
    file = tiny.write_onnx(tmp_path / "my net.onnx", size="side")
    assert cli("add", file, "--models", tmp_path / "models", "--size", "8x12", *BARE)[0] == 0
    version = prepare(file, LoadOptions(preset="unit", labels="index", size=(8, 12))).version
    file.unlink()
    folder = tmp_path / "models/my_net"
    written = tomllib.loads((folder / "model.toml").read_text())
    assert written.pop("made").keys() == {"by", "date"}
    assert written == {
        "format": 2,
        "source": "my net.onnx",
        "labels": "labels.txt",
        "output": "logits",
        "preprocess": {
            "size": [8, 12],
            "resize": "stretch",
            "interpolation": "bilinear",
            "channels": "rgb",
            "mean": [0, 0, 0],
            "std": [255, 255, 255],
            "reduced_decode": True,
        },
    }
    assert prepare(folder).version == version
    assert convlet.load(folder).classify(red)[0].label == "0"


def test_add_brings_external_data_along(cli, colours, tmp_path, red):
    (colours / "parts").mkdir()
    options = {"save_as_external_data": True, "location": "parts/data", "size_threshold": 0}
    onnx.save(onnx.load(colours / "tiny.onnx"), colours / "tiny.onnx", **options)
    assert cli("add", colours, "--models", tmp_path / "models", "--id", "v2")[0] == 0
    shutil.rmtree(colours)
    assert convlet.load(tmp_path / "models/v2").classify(red)[0].label == "red"


def test_add_copies_a_local_checkpoint(cli, tmp_path, red):
    original = checkpoints.write(tmp_path / "bugs", "resnet")
    expected = convlet.load(original).classify(red)
    assert cli("add", original, "--models", tmp_path / "models")[0] == 0
    shutil.rmtree(original)
    assert convlet.load(tmp_path / "models/bugs").classify(red) == expected


@pytest.mark.parametrize(
    ("file", "options", "label"),
    [
        ("tflite/mobilenet_v1_0.25_224_1_metadata_1.tflite", [], "zebra"),
        ("tflite/mobilenet_v2_1.0_224_quant.tflite", ["--labels", "imagenet"], "zebra"),
        (
            "ncnn/squeezenet_v1.1.param",
            ["--preset", "caffe", "--size", "227", "--labels", "labels/synset_words_1000.txt"],
            "zebra",
        ),
    ],
)
def test_add_published_files(cli, data, tmp_path, monkeypatch, file, options, label):
    monkeypatch.chdir(data / "models")
    assert cli("add", file, "--models", tmp_path, "--id", "net", *options)[0] == 0
    assert convlet.load(tmp_path / "net").classify("../photos/clear/zebra.jpg")[0].label == label


def test_add_never_overwrites_and_leaves_nothing_after_a_failure(cli, colours, tmp_path):
    models, file = tmp_path / "models", colours / "tiny.onnx"
    assert cli("add", colours, "--models", models)[0] == 0
    before = {path: path.stat().st_mtime_ns for path in models.glob("*/*")}
    assert "already exists" in cli("add", file, "--models", models, "--id", "colours", *BARE)[2]
    assert "--preset" in cli("add", file, "--models", models)[2]
    assert "cannot be an id" in cli("add", colours, "--models", models, "--id", "../up")[2]
    assert "cannot write" in cli("add", colours, "--models", file)[2]
    assert [path.name for path in models.iterdir()] == ["colours"]
    assert before == {path: path.stat().st_mtime_ns for path in models.glob("*/*")}
