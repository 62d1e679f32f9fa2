"""Model folders as each release wrote them, with the answers that it gave. Never edit those.

They were made from `tests/tiny.py`'s model. Their ONNX files are kept as text.
"""

import json
import shutil
import tomllib
from pathlib import Path

import onnx
import pytest
import tomli_w

import convlet
from tests import tiny

RELEASED = Path(__file__).with_name("released")
FOLDERS = {
    "e6ebf3c": "added table pasted_table taught quantised",
    "5a51c04": "added table taught unknown quantised lost_features",
}
NAMES = [f"{release}/{name}" for release, names in FOLDERS.items() for name in names.split()]
TABLE = "blue,2\nred,0\ngreen,1\n"


def unpacked(name, tmp_path):
    folder = shutil.copytree(RELEASED / name, tmp_path / "stored")
    if (text := folder / "model.onnxtxt").exists():
        onnx.save(onnx.parser.parse_model(text.read_text()), folder / "model.onnx")
    else:
        tiny.write_onnx(folder / "tiny.onnx")
    return folder


def assert_answers(folder, name):
    model = convlet.load(folder)
    for colour, expected in json.loads((RELEASED / f"{name}.json").read_text()).items():
        found = {each.label: each.score for each in model.classify(tiny.picture(colour))}
        assert found == pytest.approx(expected, abs=1e-4)


def red(folder):
    return convlet.load(folder).classify(tiny.picture("red"))[0].label


@pytest.mark.parametrize("name", NAMES)
def test_it_gives_the_same_answers(name, tmp_path):
    assert_answers(unpacked(name, tmp_path), name)


@pytest.mark.parametrize("name", NAMES)
def test_the_answers_survive_a_toml_rewrite(name, tmp_path):
    """That drops the comments."""
    file = unpacked(name, tmp_path) / "model.toml"
    file.write_text(tomli_w.dumps(tomllib.loads(file.read_text()) | {"device": "cpu"}))
    assert_answers(file.parent, name)


@pytest.mark.parametrize("name", ["e6ebf3c/taught", "e6ebf3c/table", "5a51c04/table"])
def test_the_answers_survive_sorted_and_missing_keys(name, tmp_path):
    file = unpacked(name, tmp_path) / "model.toml"
    table = tomllib.loads(file.read_text())
    table["preprocess"] = {k: v for k, v in sorted(table["preprocess"].items()) if k != "channels"}
    file.write_text(tomli_w.dumps(table))
    assert_answers(file.parent, name)


@pytest.mark.parametrize("name", [name for name in NAMES if "lost" not in name])
def test_add_brings_it_to_format_2(name, tmp_path, cli):
    assert cli("add", unpacked(name, tmp_path), "--models", tmp_path / "new")[0] == 0
    assert tomllib.loads((tmp_path / "new/stored/model.toml").read_text())["format"] == 2
    assert_answers(tmp_path / "new/stored", name)


def test_features_that_quantize_lost_fail_only_the_embedding(tmp_path):
    model = convlet.load(unpacked("5a51c04/lost_features", tmp_path))
    with pytest.raises(convlet.ConvletError, match=r"cannot embed.*no tensor named 'conv1'"):
        model.embed(tiny.picture())


def test_a_table_in_a_folder_of_the_first_release_is_warned_of(tmp_path, caplog):
    convlet.load(unpacked("e6ebf3c/pasted_table", tmp_path))
    assert "looks like a table" in caplog.text


@pytest.mark.parametrize("format", ["format = 1", "format = 2", ""])
def test_no_other_key_changes_what_labels_mean(colours, format):
    (colours / "labels.txt").write_text(TABLE)
    text = (colours / "model.toml").read_text().replace("format = 1", format)
    for more in ("", "reduced_decode = false\n"):
        (colours / "model.toml").write_text(f'output = "logits"\n{text}{more}')
        assert red(colours) == "red"


def test_format_2_is_read_the_same_whatever_the_order_of_its_keys(tmp_path):
    file = unpacked("e6ebf3c/pasted_table", tmp_path) / "model.toml"
    file.write_text(file.read_text().replace("format = 1", "format = 2"))
    assert red(file.parent) == "red"
