"""Plans in the cache: compiled once, rebuilt when damaged, and removed when unused."""

import errno
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import convlet
from convlet.loading.options import LoadOptions
from convlet.loading.prepare import prepare
from convlet.system import cache as caches
from tests import tiny

pytestmark = pytest.mark.usefixtures("cache")


def age(path, days):
    os.utime(path, (time.time() - days * 86400,) * 2)


def plan_file(prepared):
    return Path(os.readlink(f"/proc/self/fd/{prepared.plan.descriptor}"))


def answer(folder):
    return convlet.load(folder).classify(tiny.picture("red"))[0].label


def test_a_warm_start_imports_no_parser(colours):
    prepare(colours)
    code = "import sys, convlet; convlet.load(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, colours], text=True).split()
    assert "convlet.model" in modules
    assert not {"onnx", "huggingface_hub", "convlet.passes", "convlet.backends.cpu.compiler"} & set(
        modules
    )


def test_the_version_follows_content_and_manifest_but_not_the_place(colours, tmp_path):
    first = prepare(colours)
    moved = prepare(shutil.copytree(colours, tmp_path / "copy"))
    assert (moved.id, moved.version, plan_file(moved)) == ("copy", first.version, plan_file(first))
    (colours / "renamed.txt").write_text("rot\ngrün\nblau\n", encoding="utf-8")
    others = [
        prepare(colours, LoadOptions(labels=colours / "renamed.txt")),
        prepare(colours, LoadOptions(preset="raw")),
    ]
    assert set(map(plan_file, others)) == {plan_file(first)}
    others.append(prepare(tiny.write_folder(colours, shift=1)))
    assert len({prepared.version for prepared in [first, *others]}) == 4


def test_new_content_of_the_same_size_and_date_is_noticed(colours):
    for shift, expected in enumerate(tiny.LABELS):
        os.utime(tiny.write_onnx(colours / "tiny.onnx", shift), (1e9, 1e9))
        assert answer(colours) == expected


def test_external_data_is_part_of_the_content(colours, tmp_path):
    for shift, expected in enumerate(tiny.LABELS):
        (colours / "data").unlink(missing_ok=True)
        model = onnx.load(tiny.write_onnx(tmp_path / "whole.onnx", shift))
        options = {"save_as_external_data": True, "location": "data", "size_threshold": 0}
        onnx.save(model, colours / "tiny.onnx", **options)
        assert answer(colours) == expected


def test_weights_that_arrive_after_their_graph_are_part_of_the_content(tmp_path):
    graph, weights = tmp_path / "net.param", tmp_path / "net.bin"
    graph.write_text("7767517\n2 2\nInput x 0 1 x 0=1 1=1 2=1\nInnerProduct y 1 1 x y 0=1 2=1\n")
    with pytest.raises(convlet.ConvletError, match="weights"):
        convlet.load(graph)
    for factor in (2, 3):
        weights.write_bytes(np.array([0, factor], np.float32).tobytes())
        assert convlet.load(graph).run(np.ones((1, 1, 1, 1))).item() == factor


def test_an_unchanged_file_is_hashed_once(colours, monkeypatch):
    age(colours / "tiny.onnx", 1)
    first = caches.content_hash(colours / "tiny.onnx")
    monkeypatch.delattr(caches.xxhash, "xxh3_128")
    assert caches.content_hash(colours / "tiny.onnx") == first


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:-9] + b"x" * 9]
)
def test_a_damaged_cache_is_rebuilt(colours, cache, damage):
    age(colours / "tiny.onnx", 1)
    plan = plan_file(prepare(colours))
    for path in cache.glob("*/*"):
        path.chmod(0o644)
        path.write_bytes(damage(path.read_bytes()))
    damaged = plan.read_bytes()
    assert answer(colours) == "red"
    assert plan.read_bytes() != damaged


def test_without_a_cache_the_plan_lives_in_memory(colours, cache):
    cache.write_text("a file, so that not even root can write into it")
    assert "memfd" in str(plan_file(prepare(colours)))
    assert answer(colours) == "red"


def test_a_full_disk_leaves_nothing_behind(colours, cache, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert answer(colours) == "red"
    assert not list(cache.glob("plans/*"))


def test_idle_plans_are_pruned_unless_they_are_loaded(tmp_path):
    plans = [plan_file(prepare(tiny.write_folder(tmp_path / str(i), i))) for i in range(3)]
    served = convlet.load(tmp_path / "1")
    for plan, days in zip(plans, (40, 40, 5), strict=True):
        age(plan, days)
    prepare(tiny.write_folder(tmp_path / "new", size=8))
    assert [plan.exists() for plan in plans] == [False, True, True]
    del served
    caches.prune()
    assert not plans[1].exists()


def test_the_least_recently_used_plans_go_first(tmp_path, monkeypatch):
    plans = [plan_file(prepare(tiny.write_folder(tmp_path / str(i), i))) for i in range(3)]
    for plan, days in zip(plans, (3, 2, 1), strict=True):
        age(plan, days)
    prepare(tmp_path / "0")
    monkeypatch.setattr(caches, "MAX_PLAN_BYTES", 2.7 * plans[0].stat().st_size)
    caches.prune()
    assert [plan.exists() for plan in plans] == [True, False, True]
