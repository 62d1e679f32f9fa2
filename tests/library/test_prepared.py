"""A prepared model on its way to another process, and what may happen to its plan meanwhile."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import xxhash
from pydantic import TypeAdapter

import convlet
from convlet.backends import planfile
from convlet.errors import DamagedPlan
from convlet.loading.info import ModelInfo
from convlet.loading.options import LoadOptions
from convlet.loading.prepare import prepare, reopen
from convlet.runner import Runner
from convlet.system import native
from convlet.tools.quantize import quantize
from tests import tiny

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture
def hashes(monkeypatch):
    """Gains an item each time that a plan is hashed."""
    sizes, digest = [], xxhash.xxh3_64_intdigest
    monkeypatch.setattr(xxhash, "xxh3_64_intdigest", lambda b: sizes.append(len(b)) or digest(b))
    return sizes


def sent(prepared):
    return TypeAdapter(ModelInfo).validate_json(
        json.dumps(prepared.info, default=vars), strict=True
    )


def test_the_description_survives_json(colours, tmp_path):
    (tmp_path / "red.png").write_bytes(tiny.picture("red"))
    quantize(colours, tmp_path, tmp_path / "int8")
    for model in colours, colours / "tiny.onnx", tmp_path / "int8":
        prepared = prepare(model)
        assert reopen(sent(prepared), prepared.plan.descriptor) == prepared


def test_an_open_plan_owns_its_descriptor(colours):
    prepare(colours)
    before = len(os.listdir("/proc/self/fd"))
    first = prepare(colours)
    runner = Runner(reopen(sent(first), first.plan.descriptor))
    del first
    [output] = runner.run(runner.tensor(tiny.picture("red"))).outputs
    assert runner.predictions(output)[0].label == "red"
    del runner
    assert len(os.listdir("/proc/self/fd")) <= before


def test_a_plan_is_hashed_once_for_each_load(colours, hashes):
    for loads in 1, 2:  # compiled, and then from the cache
        convlet.load(colours)
        assert len(hashes) == loads
    prepared = prepare(colours)
    for _ in range(3):
        reopen(sent(prepared), prepared.plan.descriptor)
    assert len(hashes) == 3


@pytest.mark.parametrize("damage", ["cut", "zeroed", "zeroed and backdated", "another plan"])
def test_a_plan_that_changed_since_it_was_checked_is_refused(colours, cache, tmp_path, damage):
    other = bytes(prepare(tiny.write_folder(tmp_path / "other", shift=1)).plan.memory)
    shutil.rmtree(cache)
    prepared = prepare(colours)
    [path] = cache.glob("plans/*")
    before = path.stat()
    assert not before.st_mode & 0o222
    path.chmod(0o644)
    with path.open("r+b") as file:
        if damage == "cut":
            file.truncate(before.st_size // 2)
        else:
            file.write(other if damage == "another plan" else bytes(before.st_size // 2))
    if "backdated" in damage:
        while path.stat().st_ctime_ns == before.st_ctime_ns or path.stat()[8] != before[8]:
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(DamagedPlan):
        reopen(sent(prepared), prepared.plan.descriptor)


def test_a_plan_in_memory_can_be_sent_too(colours, cache):
    cache.write_text("a file, so that not even root can write into it")
    prepared = prepare(colours, LoadOptions(preset="raw"))
    assert reopen(sent(prepared), prepared.plan.descriptor) == prepared


def test_another_native_library_refuses_the_plan(colours, cache, tmp_path):
    prepare(colours)
    with open(native.LIBRARY, "rb") as library:
        (tmp_path / "upgraded.so").write_bytes(library.read() + b"\0")
    code = "import sys; from convlet.backends.planfile import PlanFile; PlanFile.open(sys.argv[1])"
    result = subprocess.run(
        [sys.executable, "-c", code, *cache.glob("plans/*")],
        env=os.environ | {"CONVLET_LIBRARY": str(tmp_path / "upgraded.so")},
        capture_output=True,
        text=True,
    )
    assert "DamagedPlan: The plan was compiled for another build" in result.stderr


def test_loading_compiles_anew_for_another_library(colours, monkeypatch):
    old = prepare(colours)
    monkeypatch.setattr(planfile, "LIBRARY_HASH", "upgraded")
    assert prepare(colours).seal.checksum != old.seal.checksum


def test_an_explicit_exact_is_the_default_and_overrides_the_folder(colours):
    plain = prepare(colours)
    assert prepare(colours, LoadOptions(precision="exact")).version == plain.version
    manifest = colours / "model.toml"
    manifest.write_text('precision = "fast"\n' + manifest.read_text())
    assert prepare(colours).version != plain.version
    assert prepare(colours, LoadOptions(precision="exact")).seal.checksum == plain.seal.checksum
