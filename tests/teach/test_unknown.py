"""`teach --unknown`: the cut-off, and the file that applies it."""

import json
import shutil
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression

import convlet
from convlet.graph import Value, reference
from convlet.heads.features import find
from convlet.loading.prepare import prepare
from convlet.passes import optimize
from convlet.runner import Runner
from convlet.tools.teach import things
from convlet.tools.teach.fit import assign_folds
from convlet.tools.teach.network import with_open_set_head
from tests import tiny
from tests.data import assert_close
from tests.teach.folders import shade, write_classes
from tests.teach.test_bases import ENDINGS, normal, small

NONE = np.zeros((0, 64), np.float32)


def clusters(classes, count, apart=1.0, seed=0):
    """Features that are never negative on average, as a network's are."""
    rng, targets = np.random.default_rng(seed), np.repeat(np.arange(classes), count)
    centres = 2 + apart * np.random.default_rng(classes).normal(size=(classes, 64))
    return (centres[targets] + rng.normal(size=(len(targets), 64))).astype("f4"), targets


def fit_boundary(features, targets, unwanted):
    folds = assign_folds(targets, np.arange(len(targets)))
    return things.things_boundary(features, targets, folds, unwanted)


def rejected(open_set, features):
    return open_set.boundary.rejects(features).mean()


def answers(model, *colours):
    loaded = convlet.load(model)
    return [loaded.classify(tiny.picture(colour))[0].label for colour in colours]


@pytest.mark.parametrize(("classes", "count"), [(2, 20), (10, 3), (30, 40)])
def test_new_photos_pass_and_other_classes_are_rejected(classes, count):
    boundary = fit_boundary(*clusters(classes, count), NONE)
    assert rejected(boundary, clusters(classes, 50, seed=1)[0]) < 0.15
    assert rejected(boundary, clusters(200, 1, seed=2)[0]) > 0.85


def test_the_cutoff_is_where_scikit_learns_regression_crosses():
    features, targets = clusters(10, 20, apart=0.7)
    open_set = fit_boundary(features, targets, NONE)
    similarity = np.concatenate([open_set.held_out, open_set.class_held_out])[:, None]
    peer = LogisticRegression(C=1e4, class_weight={0: things.UNWANTED_WEIGHT, 1: 1})
    peer.fit(similarity, np.repeat([1, 0], len(targets)))
    assert open_set.boundary.cutoff == pytest.approx(
        -peer.intercept_[0] / peer.coef_[0, 0], abs=0.01
    )


def test_classes_that_look_alike_do_not_lose_most_photos():
    boundary = fit_boundary(*clusters(10, 30, apart=0.1), NONE)
    assert rejected(boundary, clusters(10, 50, apart=0.1, seed=1)[0]) < 0.5


def test_similar_photos_in_the_unknown_folder_raise_the_cutoff():
    features, targets = clusters(3, 30, apart=2)
    near = clusters(3, 30, apart=2, seed=1)[0] + 1.5 * normal(90, 64)
    without, informed = (fit_boundary(features, targets, given) for given in (NONE, near[::2]))
    assert rejected(without, near[1::2]) < 0.5 and rejected(informed, near[1::2]) > 0.9
    assert rejected(informed, clusters(3, 30, apart=2, seed=2)[0]) < 0.1


@pytest.mark.parametrize("counter_examples", [False, True])
def test_the_graph_says_unknown_exactly_where_the_boundary_does(counter_examples):
    trunk = find(small(ENDINGS["flattened"]))
    inputs = np.random.default_rng(0).normal(normal(4, 1, 12, 12, 3), 1, (15, 4, 1, 12, 12, 3))
    inputs = inputs.swapaxes(0, 1).reshape(60, 1, 12, 12, 3)
    named = {"features": Value.of(trunk.tensor)}
    extractor = optimize(replace(trunk.graph, nodes=[*trunk.graph.nodes], named=named), [*named])
    features = np.stack([reference.run(extractor, x.astype("f4"))[0].ravel() for x in inputs])
    boundary = fit_boundary(features[:45], np.arange(45) // 15, features[:0]).boundary
    if counter_examples:
        boundary = replace(boundary, counter_examples=boundary.directions(features[:3]))
        assert boundary.rejects(features[:3]).all()
    weights, bias = normal(3, trunk.width), normal(3)
    graph = with_open_set_head(find(small(ENDINGS["flattened"])), weights, bias, boundary, 3.0)
    logits = np.vstack([reference.run(graph, x.astype("f4"))[0] for x in inputs])
    below = boundary.rejects(features)
    assert 0 < below.sum() < 60 and np.array_equal(logits.argmax(axis=1) == 3, below)
    assert_close(logits[:, :3], boundary.directions(features) @ weights.T + bias)


def test_the_folder_works_in_onnx_runtime_quantised_and_as_a_base(teach, cli, photos, out):
    assert "cosine similarity" in teach("--unknown")
    assert "cosine similarity" in (out / "report.html").read_text()
    colours, expected = ("orangered", "royalblue", "lime"), ["warm", "cold", "unknown"]
    assert cli("quantize", out, "--images", photos, "--out", out.with_name("int8"))[0] == 0
    for folder, tolerance in ((out, 1e-4), (out.with_name("int8"), 0.03)):
        assert answers(folder, *colours) == expected
        onnx.checker.check_model(folder / "model.onnx", full_check=True)
        model, session = convlet.load(folder), onnxruntime.InferenceSession(folder / "model.onnx")
        x = np.vstack([model.preprocess(tiny.picture(colour)) for colour in colours])
        assert_close(model.run(x), session.run(None, {"image": x})[0], tolerance)
        assert model.embed(tiny.picture()).shape == (8,)
        teach("--unknown", "--base", folder, "--out", out.with_name("again"), "--force")
        assert answers(out.with_name("again"), *colours) == expected
        heads = [
            node.op_type for node in onnx.load(out.with_name("again") / "model.onnx").graph.node
        ]
        assert heads.count("Sqrt") == 1


def test_a_quantised_base(teach, cli, colours, photos, out, tmp_path):
    scenes = write_classes(tmp_path / "scenes", {"a": "red", "b": "lime", "c": "blue"})
    cli("quantize", colours, "--images", scenes, "--out", tmp_path / "int8")
    teach("--unknown", "--base", tmp_path / "int8")
    assert answers(out, "orangered", "royalblue", "lime") == ["warm", "cold", "unknown"]


def test_an_unknown_folder_sets_the_cutoff_with_the_flag_and_is_a_class_without(teach, photos, out):
    teach("--unknown")
    assert answers(out, "#ff6400") == ["warm"]
    write_classes(photos, {"Unknown": "#ff6400"}, count=30)
    assert '30 of the 30 photos in the "unknown" folder' in teach("--unknown", "--force")
    assert convlet.load(out).labels == ("cold", "warm", "unknown")
    assert answers(out, "orangered", "#ff6400", "lime") == ["warm", "unknown", "unknown"]
    assert "Learnt 3 classes" in teach("--force")


@pytest.mark.parametrize("examples", [0, 4])
def test_one_class_against_everything_else(teach, photos, out, examples):
    shutil.rmtree(photos / "cold")
    write_classes(photos, {"unknown": "lime"}, examples)
    output = teach("--unknown")
    assert "%" not in output and "small defects are missed" in output
    assert "accuracy =" not in (out / "model.toml").read_text()
    assert answers(out, "orangered", "blue") == ["warm", "unknown"]


def test_a_wanted_photo_in_the_unknown_folder_is_shown(teach, photos, out):
    write_classes(photos, {"unknown": "lime"})
    (photos / "unknown" / "oops.png").write_bytes(shade("royalblue", 7))
    section = teach("--unknown").split("but like a class\n")[1].split("\n\n")[0]
    assert section == f"  {photos}/unknown/oops.png looks like cold"
    assert 'alt="unknown/oops.png"' in (out / "report.html").read_text()


@pytest.mark.parametrize("integer", [False, True])
def test_heat_maps_show_where_each_class_is(teach, cli, photos, out, integer):
    teach("--unknown")
    if integer:
        cli("quantize", out, "--images", photos, "--out", out, "--force")
    runner, halves = Runner(prepare(out)), Image.new("RGB", (16, 16), "royalblue")
    halves.paste("orangered", (8, 0, 16, 16))
    halves.paste((25, 7, 0), (8, 0, 16, 4))  # as warm, but faint
    heat = runner.heat(runner.run(runner.tensor(halves), keep="maps"))
    cold, warm, faint = heat[12, 2], heat[12, 12], heat[1, 12]
    assert cold[0] > faint[0] > warm[0] and warm[1] - faint[1] > (warm[1] - cold[1]) / 4


def test_unknown_needs_a_class_with_two_photos(teach, photos):
    for extra in list(photos.glob("*/[1-3].png")):
        extra.unlink()
    assert "no class has more than one" in teach("--unknown", fails=True)
    shutil.rmtree(photos / "cold")
    (photos / "warm").rename(photos / "unknown")
    assert 'only "unknown" photos' in teach("--unknown", fails=True)


def test_ten_classes_among_forty_that_were_not_taught(data, cli, out, tmp_path):
    custom = data / "photos" / "custom"
    for folder in sorted((custom / "train").iterdir())[::5]:
        shutil.copytree(folder, tmp_path / "ten" / folder.name)
    output = cli("teach", "--unknown", "--images", tmp_path / "ten", "--out", out)[1]
    assert "Cross-validated" in output and "leaving out each class" in output
    assert "one scene" not in output and "too alike" not in output
    found = json.loads(cli("eval", out, "--images", custom / "test", "--json")[1])["unknown"]
    assert found["wanted"]["right"] >= 0.6 and found["strangers"]["right"] >= 0.8
