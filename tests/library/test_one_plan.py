"""Scores, features and heat maps come from one plan, which is complete when a load ends."""

import os
import shutil

import numpy as np
import onnx
import pytest

import convlet
from convlet.loading import compiling
from convlet.loading.options import OPTIONS, LoadOptions
from convlet.loading.prepare import prepare
from convlet.runner import Runner
from convlet.system import cache as caches
from tests import tiny

pytestmark = pytest.mark.usefixtures("cache")
RED = tiny.picture("red")


@pytest.fixture
def compiles(monkeypatch):
    """Gains an item for each plan that is compiled."""
    seen, write = [], compiling.write_plan
    monkeypatch.setattr(compiling, "write_plan", lambda *a: seen.append(a[0]) or write(*a))
    return seen


@pytest.mark.parametrize("writable", [True, False])
def test_a_loaded_model_needs_neither_its_folder_nor_a_compile(colours, cache, compiles, writable):
    if not writable:
        cache.write_text("a file, so that not even root can write into it")
    model, runner = convlet.load(colours), Runner(prepare(colours))
    shutil.rmtree(colours)
    compiles.clear()
    assert model.embed(RED).argmax() == 0
    heat = runner.heat(runner.run(runner.tensor(RED), keep="maps"))
    assert heat.shape == (tiny.SIZE, tiny.SIZE, 3) and (heat.argmax(-1) == 0).all()
    assert not compiles


def test_labels_that_fit_the_second_output_cost_one_compile(colours, cache, compiles):
    model = onnx.load(colours / "tiny.onnx")
    model.graph.output.insert(0, onnx.helper.make_tensor_value_info("features", 1, ["batch", 8]))
    onnx.save(model, colours / "tiny.onnx")
    for _ in range(2):
        assert convlet.load(colours).classify(RED)[0].label == "red"
    assert len(compiles) == len([*cache.glob("plans/*")]) == 1
    assert [output.name for output in prepare(colours).outputs] == ["logits", "features"]


def test_an_unknown_features_tensor_is_refused_by_add_and_load(cli, colours, tmp_path):
    models = tmp_path / "models"
    cli("add", colours, "--models", models)
    before = (models / "colours/model.toml").read_text()
    status, _, errors = cli("add", colours, "--models", models, "--force", "--features", "nope")
    assert status == 1 and "no tensor named 'nope'" in errors
    assert (models / "colours/model.toml").read_text() == before
    for folder in colours, models / "colours":  # formats 1 and 2
        file = folder / "model.toml"
        file.write_text('features = "nope"\n' + file.read_text())
        with pytest.raises(convlet.ConvletError, match="no tensor named 'nope'"):
            convlet.load(folder)


@pytest.mark.parametrize("name", ["image", "conv1", "relu", "conv2", "pool", "features", "logits"])
def test_quantize_keeps_the_features_that_were_named(cli, colours, tmp_path, name):
    (photos := tmp_path / "photos").mkdir()
    for colour in ("red", "lime", "blue", "white", "black"):
        (photos / f"{colour}.png").write_bytes(tiny.picture(colour))
    out, photo = tmp_path / "int8", tiny.picture((200, 100, 50))
    assert cli("quantize", colours, "--images", photos, "--out", out, "--features", name)[0] == 0
    expected = convlet.load(colours, features=name).embed(photo)
    assert np.dot(convlet.load(out).embed(photo), expected) > 0.999
    assert convlet.load(out).classify(photo)[0].label == "red"


def test_the_cache_stays_within_its_bound_however_quickly_plans_come(tmp_path, cache, monkeypatch):
    served = prepare(tiny.write_folder(tmp_path / "served", size=7))
    monkeypatch.setattr(caches, "MAX_PLAN_BYTES", bound := 3.5 * len(served.plan.memory))
    for size in range(8, 18):
        prepare(tiny.write_folder(tmp_path / "replaced", size=size))
        assert sum(path.stat().st_size for path in cache.glob("plans/*")) <= bound
    assert os.fstat(served.plan.descriptor).st_nlink == 1


def test_a_plan_larger_than_the_bound_is_still_served(colours, monkeypatch):
    monkeypatch.setattr(caches, "MAX_PLAN_BYTES", 1)
    assert os.fstat((prepared := prepare(colours)).plan.descriptor).st_nlink == 1, prepared


def test_every_key_of_the_manifest_is_a_flag_and_a_keyword(cli, colours, tmp_path):
    flags = "--output sigmoid --interpolation bicubic --squash 20x24 --reduced-decode false "
    flags += "--crop 1,2,30,20 --crop-frame 40x30"
    assert cli("add", colours, "--models", tmp_path / "m", *flags.split())[0] == 0
    keys = {"interpolation": "bicubic", "squash": (20, 24), "reduced_decode": False}
    keys |= {"output": "sigmoid", "crop": (1, 2, 30, 20), "crop_frame": (40, 30)}
    stored = prepare(tmp_path / "m/colours")
    assert stored.recipe == prepare(colours, LoadOptions(**keys)).recipe
    assert (stored.recipe.activation, stored.recipe.preprocess.squash) == ("sigmoid", (20, 24))
    assert convlet.load(colours, **dict.fromkeys(OPTIONS) | keys).classify(RED)[1].score == 0.5
    assert "--crop is given 2 times" in cli("inspect", colours, *["--crop", "1,1,5,5"] * 2)[2]


def test_a_new_crop_drops_the_old_crop_frame(colours):
    file = colours / "model.toml"
    file.write_text("crop = [0, 0, 9, 9]\ncrop_frame = [40, 30]\n" + file.read_text())
    assert prepare(colours, LoadOptions(crop=(1, 1, 5, 5))).recipe.preprocess.crop_frame is None


def test_made_is_shown_and_is_no_part_of_the_version(cli, colours):
    before, file = prepare(colours).version, colours / "model.toml"
    file.write_text(file.read_text() + '[made]\nby = "hand"\ndate = 2026-01-02\nphotos = 7\n')
    assert prepare(colours).version == before
    assert "by: hand, date: 2026-01-02, photos: 7" in cli("inspect", colours)[1]
