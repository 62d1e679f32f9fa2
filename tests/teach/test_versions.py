"""`--like`, `--check`, `--keep`, `history` and `rollback`."""

import errno
import json
import shutil
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

import convlet
from convlet.loading.prepare import prepare
from convlet.tools.folders import kept
from tests import tiny
from tests.service.harness import Server, wait_for
from tests.teach.folders import contents, write_classes


def manifest(folder):
    return tomllib.loads((folder / "model.toml").read_text())


def answer(model, colour="red"):
    return convlet.load(model).classify(tiny.picture(colour))[0].label


def swap(photos):
    (photos / "warm").rename(photos / "spare")
    (photos / "cold").rename(photos / "warm")
    (photos / "spare").rename(photos / "cold")


@pytest.fixture
def known(tmp_path):
    return write_classes(tmp_path / "known", {"warm": "red", "cold": "blue"})


@pytest.fixture
def history(cli, out):
    return lambda: json.loads(cli("history", out, "--json")[1])


def test_like_repeats_every_choice_and_flags_win(teach, cli, colours, photos, out, monkeypatch):
    monkeypatch.chdir(colours)
    flags = "--preset", "inception", "--resize", "pad", "--features", "pool", "--precision", "fast"
    teach("--base", "tiny.onnx", "--unknown", *flags)
    made = manifest(out)["made"]
    assert (made["base"], made["unknown"], made["photos"]) == (str(colours / "tiny.onnx"), True, 8)
    monkeypatch.chdir(photos)

    def like(*arguments):
        again = out.with_name("again")
        status, _, errors = cli(
            "teach", "--like", out, "--images", photos, "--out", again, "--force", *arguments
        )
        assert status == 0, errors
        return prepare(again), manifest(again)

    assert like()[0].version == prepare(out).version
    assert like("--no-unknown")[0].recipe.labels == ("cold", "warm")
    assert like("--resize", "fill")[1]["preprocess"]["resize"] == "fill"
    steps = like("--base", colours)[1]["preprocess"]
    assert steps["resize"] == "pad" and set(steps["mean"]) == {0}
    (colours / "tiny.onnx").unlink()
    assert "Give --base" in cli("teach", "--like", out, "--images", photos, "--out", "../x")[2]


def test_like_a_folder_that_names_no_base(teach, cli, photos, out):
    teach("--unknown", "--crop", "0,0,20,20")
    text = (out / "model.toml").read_text()
    (out / "model.toml").write_text(
        text[: text.index("[made]")] + text[text.index("[preprocess]") :]
    )
    assert cli("teach", "--like", out, "--images", photos, "--out", out, "--force")[0] == 0
    assert manifest(out)["crop"] == [0, 0, 20, 20] and manifest(out)["made"]["unknown"]
    assert "takes a model folder" in teach("--like", photos, "--force", fails=True)


def test_force_says_what_the_new_model_lacks(teach):
    teach("--unknown", "--crop", "0,0,20,20")
    assert "old model" not in teach("--force", "--unknown", "--crop", "0,0,21,21")
    output = teach("--force")
    assert "had the crop 0,0,21,21" in output and 'could answer "unknown"' in output


def test_with_swapped_labels_the_old_model_stays(teach, photos, out, known):
    assert "no old model" in teach("--force", "--check", known)
    assert "passed the check" in teach("--force", "--check", known, "--keep", "0")
    before = contents(out.parent)
    swap(photos)
    error = teach("--force", "--check", known, fails=True)
    assert "the old model stays" in error and "is 0.0%, and the old one's 100.0%" in error
    assert contents(out.parent) == before


@pytest.mark.parametrize("flags", [(), ("--unknown",)])
def test_a_class_that_one_model_lacks_is_wrong_for_it(teach, photos, known, flags):
    write_classes(known, {"warm": "orangered", "cold": "royalblue"})
    teach(*flags)
    for folder in (photos, known):
        write_classes(folder, {"green": "lime"})
    assert "100.0%, and the old one's 66.7%" in teach("--force", "--check", known, *flags)
    shutil.rmtree(photos / "green")
    assert "is 66.7%" in teach("--force", "--check", known, *flags, fails=True)


def test_one_more_mistake_is_not_clearly_worse(teach, photos, known):
    teach()
    write_classes(known, {"warm": "orange"}, count=1)
    write_classes(known / "warm", {"more": "red"}, count=8)
    write_classes(photos, {"amber": "orange"})
    assert "95.8%, and the old one's 100.0%" in teach("--force", "--check", known)


def test_a_check_that_measures_nothing_does_not_pass(teach, tmp_path):
    teach()
    assert "Cannot read" in teach("--force", "--check", tmp_path / "nowhere", fails=True)
    others = write_classes(tmp_path / "others", {"fox": "red"})
    assert "no photo of a class" in teach("--force", "--check", others, fails=True)


def test_one_photo_is_called_one_photo(teach, tmp_path):
    teach()
    known = write_classes(tmp_path / "one", {"warm": "red"}, count=1)
    assert "On 1 photo in" in teach("--force", "--check", known)


def test_an_old_model_that_loads_is_never_replaced_unmeasured(teach, tmp_path, out, known):
    classes = {"warm, red": "red", "warm, amber": "orange"}
    teach("--images", write_classes(tmp_path / "old", classes))
    before = contents(out.parent)
    error = teach("--force", "--check", known, "--keep", "0", fails=True)
    assert "cannot measure the old one" in error and contents(out.parent) == before
    (out / "model.onnx").write_bytes(b"")
    assert "so it was replaced" in teach("--force", "--check", known)


def test_a_failure_to_prune_is_not_called_a_failure_to_write(teach, photos, out, monkeypatch):
    def prune(folder, keep):
        raise OSError(errno.ENOSPC, "No space left on device")

    teach()
    swap(photos)
    monkeypatch.setattr(kept, "prune", prune)
    assert "could not be removed: No space" in teach("--force", "--keep", "1")
    assert answer(out) == "cold"


def test_add_and_quantize_check_too(cli, colours, tmp_path):
    known = write_classes(tmp_path / "known", {"red": "red", "blue": "blue"})
    worse = tiny.write_folder(tmp_path / "worse", shift=1)
    for command in (
        ("add", worse, "--models", tmp_path, "--id", "colours"),
        ("quantize", worse, "--images", known, "--out", colours),
    ):
        status, _, errors = cli(*command, "--force", "--check", known)
        assert status == 1 and "the old model stays" in errors and answer(colours) == "red"


def test_history_keep_and_rollback(teach, cli, photos, out, history):
    teach()
    assert "no replaced version" in cli("rollback", out)[2]
    for count in (5, 6, 7):
        write_classes(photos, {"warm": "orangered"}, count)
        teach("--force", "--keep", "2")
    versions = history()
    listed = [(each["number"], each["made"]["photos"]) for each in versions]
    assert listed == [(None, 11), (3, 10), (2, 9)] and len(list(out.parent.iterdir())) == 3
    assert f"in use  {prepare(out).version}" in cli("history", out)[1]
    for wanted, photos in (((), 10), (("2",), 9), ((versions[0]["version"],), 11)):
        assert cli("rollback", out, *wanted)[0] == 0
        assert manifest(out)["made"]["photos"] == photos
        assert sorted(each["made"]["photos"] for each in history()) == [9, 10, 11]
    assert "no replaced version '1'" in cli("rollback", out, "1")[2]


def test_a_damaged_version_is_not_brought_back_and_a_lost_folder_is(teach, cli, out, history):
    for _ in range(3):
        teach("--force")
    (out.with_name(".door.replaced-2") / "model.onnx").write_bytes(b"")
    assert [bool(each["error"]) for each in history()] == [False, True, False]
    assert "does not load" in cli("rollback", out)[2] and answer(out) == "warm"
    shutil.rmtree(out)
    assert cli("rollback", out, "1")[0] == 0 and answer(out) == "warm"


def test_long_ids_that_start_alike_have_their_own_histories(teach, cli, out):
    first, second = (out.with_name("x" * 60 + end) for end in "ab")
    for folder in (first, first, second):
        teach("--force", "--out", folder)
    assert cli("rollback", second)[0] == 1 and cli("rollback", first)[0] == 0


def test_rollback_under_load_drops_no_request(teach, cli, photos, out):
    teach()
    swap(photos)
    teach("--force")
    labels, done = [], False

    def ask():
        while not done:
            reply = server.classify(tiny.picture("red"), model="door")
            labels.append(reply.raise_for_status().json()["predictions"][0]["label"])

    with (
        Server("--models", out.parent, workers=1, watch_interval=0.1) as server,
        ThreadPoolExecutor(3) as pool,
    ):
        clients = [pool.submit(ask) for _ in range(3)]
        try:
            for expected in ("warm", "cold"):
                assert cli("rollback", out)[0] == 0
                wait_for(lambda expected=expected: labels[-1:] == [expected])
        finally:
            done = True
        for client in clients:
            client.result()
