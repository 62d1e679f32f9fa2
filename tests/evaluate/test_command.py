"""`convlet eval`, from the command line to the report."""

import json

import pytest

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
    assert report == {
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


def test_a_table_wins_over_folders_and_its_missing_files_are_listed(run, model, photos):
    (photos / "labels.csv").write_text("file,class_index\nred/1.png,2\ngone.png,0\n")
    report = json.loads(run(model, "--images", photos, "--json"))
    assert (report["images"], report["top1"]) == (1, 1)
    assert "No such file" in report["unreadable"][0]["error"]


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
