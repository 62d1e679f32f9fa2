"""`convlet eval`, from the command line to the report."""

import csv
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics

from convlet_cli import main
from tests import tiny


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.write_folder(tmp_path_factory.mktemp("models") / "colours")


@pytest.fixture
def photos(tmp_path):
    """Three right, three wrong and one cut off."""
    for name, colours in {"red": ["red", "blue", "blue"], "green": ["lime", "lime", "red"]}.items():
        (tmp_path / name).mkdir()
        for number, colour in enumerate(colours):
            (tmp_path / name / f"{number}.png").write_bytes(tiny.picture(colour))
    (tmp_path / "red" / "cut.png").write_bytes(tiny.picture()[:50])
    (tmp_path / "red" / ".DS_Store").write_text("junk")
    return tmp_path


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main(["eval", *map(str, arguments)])
        output = capsys.readouterr()
        assert stop.value.code == status, output.err
        return output.err if status else output.out

    return run


def test_json_report(run, model, photos):
    report = json.loads(run(model, "--images", photos, "--json"))
    [unreadable] = report.pop("unreadable")
    assert unreadable["file"] == str(photos / "red" / "cut.png")
    assert "cut off" in unreadable["error"]
    assert {key: report[key] for key in ("model", "images", "top1", "top5", "confusions")} == {
        "model": "colours",
        "images": 6,
        "top1": 0.5,
        "top5": 1.0,
        "confusions": [
            {"actual": "red", "predicted": "blue", "count": 2},
            {"actual": "green", "predicted": "red", "count": 1},
        ],
    }


def test_text_report(run, model, photos):
    text = run(model, "--images", photos)
    for part in ("colours on 6 photos", "top-1  50.0%", "2  red -> blue", "cut.png: The PNG"):
        assert part in text
    assert ["33.3%", "50.0%", "3", "red"] in map(str.split, text.splitlines())
    assert f"{photos}/green/2.png is green, but was called red" in text


def test_the_figures_are_scikit_learns(run, model, tmp_path):
    """Unequal classes, of which green is never the answer and blue has no photos."""
    rng = np.random.default_rng(0)
    actual = np.repeat(["red", "green"], [31, 9])
    predicted = rng.choice(["red", "blue"], len(actual))
    for number, (folder, colour) in enumerate(zip(actual, predicted, strict=True)):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / f"{number}.png").write_bytes(tiny.picture(str(colour)))
    report = json.loads(run(model, "--images", tmp_path, "--json"))
    with pytest.warns(UserWarning, match="not in y_true"):
        balanced = metrics.balanced_accuracy_score(actual, predicted)
    assert report["balanced"] == pytest.approx(balanced)
    assert report["top1"] == metrics.accuracy_score(actual, predicted) != balanced
    precision, recall, _, support = metrics.precision_recall_fscore_support(
        actual, predicted, labels=["red", "green"], zero_division=0
    )
    found = [(c["label"], c["precision"], c["recall"], c["images"]) for c in report["classes"]]
    assert found == list(zip(["red", "green"], precision, recall, support, strict=True))
    assert {(w["file"], w["actual"], w["predicted"]) for w in report["wrong"]} == {
        (str(tmp_path / actual[n] / f"{n}.png"), actual[n], predicted[n])
        for n in np.flatnonzero(actual != predicted)
    }
    assert 0 < report["latency_ms"]["median"] <= report["latency_ms"]["p95"]


def test_folders_of_other_classes_count_as_unknown_if_the_model_has_it(
    run, model, photos, tmp_path_factory
):
    for name, colour in {"sky": "blue", "rose": "red", "greeen": "blue"}.items():
        (photos / name).mkdir()
        (photos / name / "0.png").write_bytes(tiny.picture(colour))
    assert 'no class "greeen"' in run(model, "--images", photos, status=1)
    open_set = tiny.write_folder(tmp_path_factory.mktemp("open_set"))
    (open_set / "labels.txt").write_text("red\ngreen\nunknown\n")
    assert json.loads(run(open_set, "--images", photos, "--json"))["unknown"] == {
        "wanted": {"images": 6, "right": 0.5},
        "strangers": {"images": 3, "right": 2 / 3},
        "names": ["greeen", "rose", "sky"],
        "misspelt": {"greeen": "green"},
    }
    assert '66.7%  of 3 strangers are "unknown"' in run(open_set, "--images", photos)


def test_several_models_make_one_table(run, model, photos, tmp_path_factory):
    shifted = tiny.write_folder(tmp_path_factory.mktemp("models") / "colours", shift=1)
    heading, first, second = run(model, shifted, "--images", photos).splitlines()[:3]
    assert heading.split()[:4] == ["Model", "Photos", "Top-1", "Top-5"] and "Median" in heading
    assert first.split()[:3] == [str(model), "6", "50.0%"]
    assert second.split()[0] == str(shifted)
    reports = json.loads(run(model, shifted, "--images", photos, "--json", "--precision", "fast"))
    assert [report["top1"] for report in reports] == [3 / 6, 3 / 6]
    assert reports[0]["wrong"] != reports[1]["wrong"]
    assert "absent" in run(model, "absent", "--images", photos, status=1)


def test_a_table_wins_over_folders_and_its_missing_files_are_listed(run, model, photos):
    (photos / "labels.csv").write_text("file,class_index\nred/1.png,2\ngone.png,0\n")
    report = json.loads(run(model, "--images", photos, "--json"))
    assert (report["images"], report["top1"]) == (1, 1)
    assert "No such file" in report["unreadable"][0]["error"]


def test_a_table_with_accents_in_an_ascii_locale(model, tmp_path):
    (tmp_path / "été.png").write_bytes(tiny.picture("red"))
    (tmp_path / "labels.csv").write_text("été.png,0\ngoné.png,1\n", encoding="utf-8")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "convlet_service", "eval", model, "--images", tmp_path]
    output = subprocess.check_output(command, env=ascii_only, text=True)
    assert "colours on 1 photo" in output and "not counted: 1" in output


def test_no_readable_photo_is_an_error(run, model, photos):
    (photos / "labels.csv").write_text("gone.png,0\n")
    assert "None of the 1 photos" in run(model, "--images", photos, status=1)


def test_a_bare_file_needs_its_options(run, model, photos):
    bare = (model / "tiny.onnx", "--images", photos)
    assert "--preset" in run(*bare, status=1)
    assert "top-1  50.0%" in run(*bare, "--preset", "unit", "--labels", model / "labels.txt")


def test_a_published_model_with_a_background_class(run, data, tmp_path):
    source = data / "photos" / "imagenet"
    heading, *rows = (source / "labels.csv").read_text().splitlines()
    (tmp_path / "labels.csv").write_text(
        "\n".join([heading, *(f"{source}/{r}" for r in rows[::10])])
    )
    model = data / "models" / "tflite" / "mobilenet_v1_0.25_224_1_metadata_1.tflite"
    report = json.loads(run(model, "--images", tmp_path, "--json"))
    assert report["images"] == 75
    assert 0.3 < report["top1"] < report["top5"]  # one class off, it would get next to none


def test_thresholds_and_every_answer_as_csv(run, model, photos, tmp_path):
    (photos / "red" / "=unsure.png").write_bytes(tiny.picture((100, 110, 100)))
    report = json.loads(run(model, "--images", photos, "--json", "--csv", tmp_path / "all.csv"))
    shares = {
        each["threshold"]: (each["answered"], each["errors"]) for each in report["thresholds"]
    }
    assert shares[0] == (1, 4 / 7) and shares[0.9] == (6 / 7, 0.5)
    assert "0.90     85.7%   50.0%" in run(model, "--images", photos)
    with (tmp_path / "all.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert sorted(row["right"] for row in rows) == ["", *"0000111"]
    assert [row["file"] for row in rows if row["error"]] == [str(photos / "red" / "cut.png")]
    assert "another name" in run(
        model, "--images", photos, "--csv", photos / "labels.csv", status=1
    )


@pytest.mark.parametrize(
    "table",
    [
        'file,label,crop\nflag.png,red,"0,0,20,20"\nflag.png,blue,"[20, 0, 20, 20]"\n',
        "file,crop,label\nflag.png,0,0,20,20,red\nflag.png,20,0,20,20,blue\n",
        "File;Crop;Label\nflag.png;0,0,20,20;red\nflag.png;20 0 20 20;blue\n",
        'file,label,crop\nflag.png,red,"0,0,20,20"\nflag.png,blue,\n',
    ],
)
def test_a_crop_column_gives_several_examples_from_one_photo(run, model, tmp_path, table):
    flag = Image.new("RGB", (60, 20), "blue")
    flag.paste("red", (0, 0, 20, 20))
    flag.save(tmp_path / "flag.png")
    (tmp_path / "labels.csv").write_text(table)
    report = json.loads(run(model, "--images", tmp_path, "--json"))
    assert (report["images"], report["top1"]) == (2, 1)


def test_a_crop_column_of_plants_is_ignored_and_a_bad_box_is_named(run, model, photos):
    (photos / "labels.csv").write_text("file,crop,label\nred/0.png,wheat,red\n")
    assert "on 1 photo" in run(model, "--images", photos)
    (photos / "labels.csv").write_text('file,crop,label\nred/0.png,"1,2,3",red\n')
    assert "line 2: crop is '1,2,3'" in run(model, "--images", photos, status=1)
