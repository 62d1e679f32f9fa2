"""`convlet teach` on folders as people have them."""

import errno
import os
import shlex
import shutil
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import convlet
from convlet.runner import Runner
from convlet.system import cache as caches
from convlet.tools.folders import replacing
from convlet.tools.teach import findings
from convlet.tools.teach import teach as teach_model
from convlet.tools.teach.synthetic import AUGMENTATIONS
from tests import tiny
from tests.image.samples import scene
from tests.teach.folders import contents, shade, write_classes


def answer(model, colour):
    return convlet.load(model).classify(tiny.picture(colour))[0].label


@pytest.fixture
def runs(monkeypatch, cache):
    """Has an entry for each time that the engine has run, starting from an empty cache."""
    calls, run = [], Runner.run
    monkeypatch.setattr(Runner, "run", lambda *a, **k: calls.append(1) or run(*a, **k))
    return calls


def test_the_model_works_elsewhere_without_its_base_and_cache(teach, out, colours, cache, photos):
    teach()
    moved = out.rename(out.with_name("moved"))
    for gone in (colours, cache, photos):
        shutil.rmtree(gone)
    assert [answer(moved, colour) for colour in ("red", "blue")] == ["warm", "cold"]


def test_a_real_folder(teach, photos, out):
    pytest.importorskip("pillow_heif").from_pillow(scene(48, 64)).save(photos / "warm" / "A.HEIC")
    names = {"Кошка и пёс": "lime", "cafe\u0301": "white", "0 1": "black"}
    write_classes(photos, names)
    write_classes(photos / "cold", {"last year": "navy"}, count=60)
    write_classes(photos, {"lone": "yellow"}, count=1)
    (photos / "cold" / "IMG 1.JPG").write_bytes(shade("blue", 0, "JPEG"))
    for junk in (".DS_Store", "warm/.DS_Store", "warm/Thumbs.db", "warm/._0.png"):
        (photos / junk).write_text("junk")
    output = teach()
    assert "6 classes from 83 photos" in output and "Skipped" not in output
    assert "       -       1  lone" in output
    answers = [answer(out, colour) for colour in (*names.values(), "yellow")]
    assert answers == ["Кошка и пёс", "caf\u00e9", "0 1", "lone"]


def test_names_that_are_not_text_or_hold_terminal_codes(teach, photos, out):
    write_classes(photos, {os.fsdecode(b"caf\xe9"): "lime", "a\nb\x1b[2J": "white"})
    (photos / "warm" / os.fsdecode(b"\xff.png")).write_bytes(shade("royalblue", 9))
    output = teach()
    assert "a\\nb\\x1b[2J" in output and "\x1b" not in output
    assert [answer(out, colour) for colour in ("lime", "white")] == ["caf?", "a\nb\x1b[2J"]


def test_files_that_cannot_be_used_are_listed_and_skipped(teach, photos, out):
    (photos / "warm" / "cut.png").write_bytes(tiny.picture()[:50])
    (photos / "warm" / "empty.jpg").touch()
    (photos / "warm" / "link.jpg").symlink_to("nowhere")
    os.mkfifo(photos / "warm" / "pipe.jpg")
    (photos / "stray.png").write_bytes(tiny.picture())
    output, report = teach(), (out / "report.html").read_text()
    assert "from 8 photos" in output
    for name in ("cut.png", "empty.jpg", "link.jpg", "pipe.jpg", "stray.png"):
        assert name in output.split("Skipped files")[1] and name in report


def test_copies_count_once_and_a_photo_in_two_classes_is_reported(teach, photos, out):
    shutil.copy(photos / "warm" / "0.png", photos / "cold" / "twin.png")
    shutil.copy(photos / "warm" / "1.png", photos / "warm" / "again.png")
    output = teach()
    assert f"{photos}/cold/twin.png = {photos}/warm/0.png" in output
    assert "used only once: 1" in output and "from 7 photos" in output
    assert "cold/twin.png" in (out / "report.html").read_text()


def test_a_misfiled_photo_is_the_first_suspect(teach, photos):
    write_classes(photos, {"warm": "orangered", "cold": "royalblue"}, count=10)
    (photos / "warm" / "oops.png").write_bytes(shade("royalblue", 11))
    output = teach()
    assert f"wrong folder\n  {photos}/warm/oops.png looks like cold" in output
    assert "    1  warm -> cold" in output


def test_near_duplicates_give_a_warning_in_place_of_an_accuracy(teach, out):
    output = teach()
    assert '"cold", "warm" are too alike to judge' in output and "%" not in output
    assert "too alike" in (out / "report.html").read_text()
    assert "accuracy =" not in (out / "model.toml").read_text()


def test_classes_that_differ_only_in_light_or_colour_survive_the_copies(teach, photos, out):
    write_classes(photos, {"on": "white", "off": "#404040"})
    teach()
    colours = "white", "#404040", "orangered", "royalblue"
    assert [answer(out, colour) for colour in colours] == ["on", "off", "warm", "cold"]


def test_one_photo_of_each_class_is_enough_but_measures_nothing(teach, photos, out):
    for extra in list(photos.glob("*/[1-3].png")):
        extra.unlink()
    assert "accuracy is unknown" in teach()
    assert [answer(out, colour) for colour in ("red", "blue")] == ["warm", "cold"]


def ruin(photos):
    for photo in (photos / "warm").iterdir():
        photo.write_text("not a photo")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p: shutil.rmtree(p / "warm"), 'only one class, "cold"'),
        (lambda p: (p / "nobody").mkdir(), "nobody is empty"),
        (ruin, 'class "warm" has no photo that can be used'),
        (lambda p: shutil.copytree(p / "warm", p / "hot"), "in another class too"),
        (lambda p: write_classes(p, {"\u00e9": "lime", "e\u0301": "white"}), "both called"),
        (lambda p: [shutil.rmtree(c) for c in list(p.iterdir())], "no subfolders with photos"),
        (shutil.rmtree, "Cannot read the folder"),
    ],
)
def test_folders_that_cannot_be_taught(teach, photos, out, change, message):
    change(photos)
    assert message in teach(fails=True)
    assert not out.parent.exists()


def test_a_base_needs_preprocessing_but_no_labels(teach, colours):
    assert "--preset" in teach("--base", colours / "tiny.onnx", fails=True)
    assert "Learnt 2 classes" in teach("--base", colours / "tiny.onnx", "--preset", "unit")


def test_only_a_new_or_changed_photo_is_computed(teach, photos, runs):
    assert "8 computed, 0 from the cache" in teach()
    runs.clear()
    (photos / "warm" / "new.png").write_bytes(shade("orangered", 5))
    assert "1 computed, 8 from the cache" in teach("--force")
    (photos / "warm" / "0.png").write_bytes(shade("orangered", 6))
    (photos / "cold").rename(photos / "renamed")
    assert "1 computed, 8 from the cache" in teach("--force")
    assert len(runs) == 2 * (1 + len(AUGMENTATIONS))


def test_features_belong_to_one_base_and_its_preprocessing(teach, colours, cache):
    teach()
    assert "8 computed" in teach("--force", "--preset", "inception")
    tiny.write_folder(colours, size=8)
    assert "8 computed" in teach("--force")


def test_a_stopped_run_resumes(teach, colours, photos, out, cache):
    def stop(stage, done, total):
        if stage == "Reading photos" and done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        teach_model(colours, photos, out, progress=stop)
    assert not out.exists()
    assert int(teach().split("Features: ")[1].split()[0]) <= 3


def test_every_core_gets_a_photo(teach, monkeypatch, cache):
    together, run = threading.Barrier(4, timeout=60), Runner.run
    met = []
    monkeypatch.setattr("convlet.tools.photos.usable_cores", lambda: 4)

    def run_together(*arguments, **options):
        if threading.current_thread() is not threading.main_thread():
            met.append(together.wait())
        return run(*arguments, **options)

    monkeypatch.setattr(Runner, "run", run_together)
    assert "8 computed" in teach() and set(met) == {0, 1, 2, 3}


def test_a_damaged_idle_or_missing_cache_only_costs_time(teach, cache, out):
    teach()
    model = (out / "model.onnx").read_bytes()
    empty, changed, *_ = (path for path in cache.glob("features/*/*") if "-" not in path.name)
    empty.write_bytes(b"")
    changed.write_bytes(changed.read_bytes()[:-1] + b"\x7f")
    caches.prune()
    assert "2 computed" in teach("--force")
    os.utime(empty.parent, (0, 0))
    caches.prune()
    assert "8 computed" in teach("--force")
    shutil.rmtree(cache)
    cache.write_text("a file, so that not even root can write into it")
    assert "8 computed" in teach("--force")
    assert (out / "model.onnx").read_bytes() == model


@pytest.mark.parametrize("can_exchange", [True, False])
def test_only_force_replaces_a_model(teach, photos, out, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(replacing, "ctypes", SimpleNamespace(CDLL=lambda *_, **__: None))
    tiny.write_folder(out)
    before = contents(out)
    assert "--force" in teach(fails=True) and contents(out) == before
    teach("--force", "--base", out)
    assert answer(out, "red") == "warm" and not (out / "tiny.onnx").exists()
    assert sorted(out.parent.iterdir()) == [out.with_name(".door.replaced-1"), out]


def test_the_folder_is_never_missing_during_a_replacement(teach, out, monkeypatch):
    teach()
    old, moved, rename = out.stat().st_ino, [], type(out).rename
    monkeypatch.setattr(type(out), "rename", lambda a, b: moved.append(a) or rename(a, b))
    teach("--force")
    assert out.stat().st_ino != old and out not in moved


@pytest.mark.parametrize(
    ("photos_each", "share_right", "warning"),
    [(4, 0.5, "near chance"), (4, 0.75, "could be luck"), (4, 1, None), (40, 0.75, None)],
)
def test_a_poor_model_is_told_from_too_few_photos(photos_each, share_right, warning):
    targets = np.repeat([0, 1], photos_each)
    right = np.tile(np.arange(photos_each) < share_right * photos_each, 2)
    found = list(findings._near_chance_warning(targets, right, np.ones_like(right)))
    assert [warning in text for text in found] == [True] * bool(warning)


def test_force_warns_of_a_model_near_chance_and_prints_the_rollback_command(
    teach, cli, photos, out
):
    teach()
    good = contents(out)
    for name in ("1.png", "3.png"):  # half of each class goes into the other's folder
        (photos / "warm" / name).rename(photos / "cold" / f"w{name}")
        (photos / "cold" / name).rename(photos / "warm" / f"c{name}")
    _, output, errors = cli("teach", "--base", out, "--images", photos, "--out", out, "--force")
    assert "warning: This model is near chance" in errors and contents(out) != good
    assert cli(*shlex.split(output.split("replaced with: convlet ")[1]))[0] == 0
    assert contents(out) == good


def test_a_link_to_the_model_stays_a_link(teach, out, tmp_path):
    out.parent.mkdir()
    out.symlink_to(real := tiny.write_folder(tmp_path / "real"))
    teach("--force")
    assert out.is_symlink() and answer(real, "red") == "warm"


def test_a_failed_write_leaves_the_old_model(teach, out, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(tiny.write_folder(out).parent)
    monkeypatch.setattr("convlet.tools.teach.render", full)
    assert "No space left" in teach("--force", fails=True)
    assert contents(out.parent) == before


def test_force_replaces_nothing_but_a_model_folder(teach, tmp_path, photos, runs):
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers" / "thesis.txt").write_text("years of work")
    tiny.write_folder(tmp_path)
    before = contents(tmp_path)
    for target, message in {
        tmp_path / "papers": "has no model.toml",
        tmp_path / "papers" / "thesis.txt": "has no model.toml",
        tmp_path: "also holds the folder",
        photos: "is inside",
        photos / "model": "is inside",
    }.items():
        assert message in teach("--force", "--out", target, fails=True)
    assert contents(tmp_path) == before and not runs
