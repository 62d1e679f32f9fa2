"""Classes that are states of one scene, on made-up features and on a real camera."""

import csv
import json
import tomllib

import numpy as np
import pytest
from PIL import Image

import convlet
from convlet.tools.teach.fit import assign_folds
from convlet.tools.teach.learning import Generated, learn
from convlet.tools.teach.similarity import analyse_similarity
from tests.teach import simulated

WIDTH = 256


def around(centres, distance, count=1, seed=0):
    """`count` rows near each of `centres`."""
    centres = np.atleast_2d(centres).repeat(count, axis=0)
    random = np.random.default_rng([seed, len(centres), int(1000 * distance)])
    return (centres + distance * random.normal(size=centres.shape)).astype("f4")


COMMON = np.ones(WIDTH)
UNRELATED = around(COMMON, 1, 40)
SCENE = around(COMMON, 1, seed=1)
STATES = around(SCENE, 0.5, 2)


def frames(views, burst, seed=0):
    """Of each state, some views, such as with one car or another, and near-duplicates of each."""
    features = around(around(STATES, 0.5, views, seed), 0.1, burst)
    return features, np.repeat([0, 1], views * burst)


def boundary(features, targets, unwanted=UNRELATED[:0], covers=UNRELATED[:0]):
    copies = Generated(features[:0], targets[:0], around(COMMON, 0.7, 40), covers)
    found = analyse_similarity(features, targets, UNRELATED)
    return learn(features.copy(), targets, found, copies, unwanted).open_set.boundary


@pytest.mark.parametrize(("views", "burst"), [(3, 1), (1, 5), (4, 100)])
def test_a_scene_is_told_from_different_things(views, burst):
    assert analyse_similarity(*frames(views, burst), UNRELATED).one_scene
    things = around(around(COMMON, 0.7, 2), 0.7, views * burst)
    assert not analyse_similarity(things, frames(views, burst)[1], UNRELATED).one_scene


def test_bursts_of_different_things_are_no_scene():
    things = around(around(around(COMMON, 0.7, 2), 0.7, 3), 0.1, 5)
    assert not analyse_similarity(things, np.repeat([0, 1], 15), UNRELATED).one_scene


@pytest.mark.parametrize(("views", "burst"), [(1, 3), (3, 5), (40, 10)])
def test_new_views_pass_and_other_scenes_do_not_however_many_photos_there_are(views, burst):
    found = boundary(*frames(views, burst))
    assert len(found.prototypes) <= 256
    assert not found.rejects(frames(50, 1, seed=5)[0]).any()
    assert found.rejects(around(COMMON, 1, 100, seed=6)).all()


def test_the_unknown_folder_rejects_only_what_is_close_to_it():
    odd = around(STATES[0], 0.5, seed=7)
    found = boundary(*frames(3, 5), unwanted=odd)
    assert found.rejects(around(odd, 0.2, 20)).all()
    assert not found.rejects(frames(50, 1, seed=5)[0]).any()


def test_a_scene_that_is_as_bare_as_a_covered_lens_is_not_unknown():
    covers = np.vstack([STATES, UNRELATED[:3]])
    assert len(boundary(*frames(3, 5), covers=covers).counter_examples) == 3


def test_near_duplicates_share_a_fold_in_any_order():
    features, targets = frames(6, 4)
    random = np.random.default_rng(0)
    order = np.concatenate([random.permutation(24), 24 + random.permutation(24)])
    found = analyse_similarity(features[order], targets, UNRELATED)
    folds = assign_folds(targets, found.groups)
    assert len(set(zip(order // 4, folds, strict=True))) == 12 and len(set(folds)) == 5
    assert not found.too_alike and not found.outliers


@pytest.mark.parametrize(("views", "too_alike"), [(1, [0, 1]), (2, [0, 1]), (3, [])])
def test_a_class_needs_three_views_to_be_judged(views, too_alike):
    assert analyse_similarity(*frames(views, 5), UNRELATED).too_alike == too_alike


@pytest.mark.parametrize("views", [1, 5])
def test_a_burst_of_another_scene_is_unlike_its_class(views):
    features, targets = frames(views, 10)
    features[[2, 7]] = around(around(COMMON, 1, seed=9), 0.1, 2)
    assert sorted(analyse_similarity(features, targets, UNRELATED).outliers) == [2, 7]


def test_a_parking_space_from_one_morning(data, cli, out, tmp_path):
    parking, crop = data / "parking", "530,405,160,160"
    with (parking / "spaces.csv").open() as file:
        rows = [(parking / n, *rest) for n, *rest in csv.reader(file) if rest[1] == crop]
    morning = [row for row in rows if row[0].parent.name == "morning"][::2]
    later = [row for row in rows if row[0].parent.name != "morning"]
    for name, chosen in (("morning.csv", morning), ("later.csv", later)):
        with (tmp_path / name).open("w", newline="") as file:
            csv.writer(file).writerows([("file", "label", "crop"), *chosen])
    output = cli("teach", "--unknown", "--images", tmp_path / "morning.csv", "--out", out)[1]
    report = json.loads(cli("eval", out, "--images", tmp_path / "later.csv", "--json")[1])
    assert report["balanced"] >= 0.93
    assert sum(wrong["predicted"] == "unknown" for wrong in report["wrong"]) <= 0.03 * len(later)
    printed = tomllib.loads((out / "model.toml").read_text())["made"].get("accuracy")
    assert abs(printed - report["balanced"]) <= 0.1 if printed else "too alike" in output

    def unknown(photos):
        return np.mean([model.classify(photo)[0].label == "unknown" for photo in photos])

    model, days = convlet.load(out), [Image.open(row[0]).convert("RGB") for row in later[::12]]
    everyday = sorted((data / "photos" / "imagenet").glob("*.jpg"))[::40]
    assert (
        unknown(night for n, day in enumerate(days) for night in simulated.nights(day, n)) <= 0.15
    )
    assert unknown(simulated.covered(days[0], 0)) == 1
    assert unknown(Image.open(photo).resize((1280, 720)) for photo in everyday) >= 0.8
