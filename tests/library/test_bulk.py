"""`classify` and `embed` on folders."""

import csv
import io
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import convlet
from tests import tiny
from tests.image.samples import huge_jpeg
from tests.service.harness import wait_for

NAMES = ["=1+1.png", "a/deep/b.jpg", "a/z, é.png", "broken.png", "no suffix"]
EXPECTED = ["red", "green", "blue", None, "green"]


@pytest.fixture
def photos(tmp_path, monkeypatch):
    for name, colour in zip(NAMES, EXPECTED, strict=True):
        (path := tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(tiny.picture(colour) if colour else b"\x89PNG\r\n\x1a\n")
    for junk in ("notes.txt", ".DS_Store", "._a.png"):
        (tmp_path / "photos" / junk).write_text("junk")
    monkeypatch.chdir(tmp_path / "photos")


@pytest.mark.parametrize("form", ["--json", "--jsonl"])
def test_a_folder_as_json(cli, colours, photos, form):
    status, out, err = cli("classify", ".", "--model", colours, form)
    records = json.loads(out) if form == "--json" else list(map(json.loads, out.splitlines()))
    assert [record["image"] for record in records] == NAMES
    assert [r["predictions"][0]["label"] if "error" not in r else None for r in records] == EXPECTED
    assert (status, err.count("\n"), err.count("broken.png")) == (1, 1, 1)


def test_csv_cells_stay_text(cli, colours, photos):
    (colours / "labels.txt").write_text('=HYPERLINK("x")\ngreen, light\n@blue\n')
    _, out, _ = cli("classify", ".", "--model", colours, "--csv", "--top-k", 2)
    rows = list(csv.DictReader(io.StringIO(out)))
    assert list(rows[0]) == ["image", "label", "score", "label_2", "score_2", "error"]
    assert [row["image"] for row in rows] == ["'=1+1.png", *NAMES[1:]]
    labels = ['\'=HYPERLINK("x")', "green, light", "'@blue", "", "green, light"]
    assert [row["label"] for row in rows] == labels
    assert float(rows[0]["score"]) > 0.99 and "cut off" in rows[3]["error"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("classify . --csv out.csv", "> out.csv"),
        ("classify . --csv --json", "only one"),
        ("classify ../empty", "no photos"),
        ("embed . --out =1+1.png", ".npz"),
    ],
)
def test_mistakes(cli, colours, photos, arguments, words):
    os.mkdir("../empty")
    status, out, err = cli(*arguments.split(), "--model", colours)
    assert (status, out) == (1, "") and words in err


def test_a_model_without_labels_only_embeds(cli, colours, photos):
    model = "--model", colours / "tiny.onnx", "--preset", "unit"
    status, out, err = cli("classify", ".", "--csv", *model)
    assert (status, out) == (1, "") and "no class names" in err
    status, _, err = cli("embed", ".", "--out", "../new/found.npz", *model)
    assert status == 1 and "broken.png" in err
    with np.load("../new/found.npz") as saved:
        assert list(saved["files"]) == [name for name in NAMES if name != "broken.png"]
        expected = list(map(convlet.load(colours).embed, saved["files"]))
        assert saved["embeddings"].dtype == np.float32
        assert np.array_equal(saved["embeddings"], expected)
    assert os.listdir("../new") == ["found.npz"]


@pytest.mark.parametrize(
    ("form", "stop"), [("--json", "SIGINT"), ("--jsonl", "SIGKILL"), ("--csv", "SIGTERM")]
)
def test_an_interrupted_run_leaves_a_valid_file(colours, photos, tmp_path, form, stop):
    """Standard input, which never ends, holds the run until it is stopped."""
    command = [sys.executable, "-m", "convlet_service", "classify", "a", "-", "--model", colours]
    with (
        (result := tmp_path / "result").open("w") as file,
        subprocess.Popen([*command, form], stdin=subprocess.PIPE, stdout=file) as process,
    ):
        wait_for(lambda: "a/z" in result.read_text())
        process.send_signal(signal.Signals[stop])
        process.wait()
    lines = result.read_text().splitlines()
    if form == "--json":
        records = json.loads("".join(lines))
    else:
        records = csv.DictReader(lines) if form == "--csv" else map(json.loads, lines)
    assert [record["image"] for record in records] == NAMES[1:3]


def test_the_progress_bar_leaves_the_results_in_their_file(colours, photos):
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "convlet_service", "classify", "a", "--model", colours]
    environment = os.environ | {"TERM": "xterm"}
    run = subprocess.run(
        [*command, "--jsonl"], stdout=subprocess.PIPE, stderr=terminal, env=environment, check=True
    )
    shown = os.read(screen, 1 << 16)
    os.close(screen), os.close(terminal)
    assert len(run.stdout.splitlines()) == 2 and b"2/2" in shown


@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_an_interrupted_embed_keeps_the_old_file_and_leaves_no_junk(
    colours, photos, tmp_path, stop
):
    (out := tmp_path / "index.npz").write_text("older")
    command = [sys.executable, "-m", "convlet_service", "embed", "a", "broken.png", "-"]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, "--model", colours, "--out", out], **pipes) as process:
        assert b"broken.png" in process.stderr.readline()
        process.send_signal(signal.Signals[stop])
        status = process.wait()
    assert out.read_text() == "older" and not list(tmp_path.glob(".*"))
    if stop != "SIGKILL":
        with np.load(tmp_path / "index.partial.npz") as saved:
            assert (list(saved["files"]), status) == (NAMES[1:3], 128 + signal.Signals[stop])


def test_embed_clears_what_was_left_by_a_kill_while_saving(cli, colours, photos, tmp_path):
    arguments = ["embed", "a", "--model", str(colours), "--out", str(tmp_path / "index.npz")]
    script = """
import os, runpy, numpy
numpy.savez = lambda path, **arrays: (path.write_text("half"), os.kill(os.getpid(), 9))
runpy.run_module("convlet_service", run_name="__main__")
"""
    assert subprocess.run([sys.executable, "-c", script, *arguments]).returncode == -9
    assert list(tmp_path.glob(".*"))
    assert cli(*arguments)[0] == 0 and not list(tmp_path.glob(".*"))


def test_a_200_megapixel_jpeg(colours):
    assert convlet.load(colours).classify(huge_jpeg("blue"))[0].label == "blue"
