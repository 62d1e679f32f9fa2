"""The compiler's process: one at a time, apart from downloads, and its failures are reported."""

import asyncio
import shutil
from unittest.mock import AsyncMock, Mock

import pytest

from convlet.loading.options import NO_OPTIONS
from convlet_service.core.models.entry import ServedModel
from convlet_service.core.models.registry import Registry
from convlet_service.settings import Settings
from tests import tiny
from tests.service.clients import RED, label, plant
from tests.service.harness import Server, wait_for, with_constant

# Compilers wait while the file "stall" exists. A download writes its token to a file, and hangs.
STALL = """
    import os, pathlib, sys, time
    folder = pathlib.Path(__file__).parent
    while "convlet_service.children.compiler" in sys.orig_argv and (folder / "stall").exists():
        time.sleep(0.02)
    class Hub:
        def find_spec(self, name, *_):
            if name == "huggingface_hub":
                (folder / "token").write_text(os.environ["HF_TOKEN"])
                time.sleep(600)
    sys.meta_path.insert(0, Hub())
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("compiling")


@pytest.fixture(scope="module")
def watching(root):
    models = tiny.write_folder(root / "models/tiny").parent
    program = with_constant("core.models.entry._FIRST_RETRY", 0.5)
    with pytest.MonkeyPatch.context() as patch:
        plant(STALL, root, patch)
        patch.setenv("HF_TOKEN", "hf_s3cret")
        patch.setenv("HF_HUB_CACHE", str(root / "hub"))
        started = Server("--models", models, program=program, workers=1, watch_interval=0.05)
    with started as running:
        yield running


@pytest.fixture
def server(watching, root):
    """Serves `tiny`. The models that a test adds are removed after it."""
    yield watching
    (root / "stall").unlink(missing_ok=True)
    for folder in {*(root / "models").iterdir()} - {root / "models/tiny"}:
        shutil.rmtree(folder)
    wait_for(lambda: list(watching.models()) == ["tiny"] and not watching.compilers())


def add(root, name):
    tiny.write_folder(root / "next").rename(root / "models" / name)


def state(server, model):
    return server.models().get(model, {}).get("state")


def test_a_killed_compiler_gives_an_error_and_is_retried(server, root):
    (root / "stall").touch()
    add(root, "unlucky")
    wait_for(server.compilers)[0].kill()
    assert "Killed" in wait_for(lambda: server.models()["unlucky"]["error"], 5)
    (root / "stall").unlink()
    wait_for(lambda: state(server, "unlucky") == "ready", 60)
    assert label(server.classify(RED, model="unlucky")) == "red"
    assert any("unlucky did not load" in line["message"] for line in server.log())


def test_models_compile_one_at_a_time_and_a_ready_one_waits_for_none(server, root):
    (root / "stall").touch()
    for name in ("slow", "waiting"):
        add(root, name)
    wait_for(lambda: server.compilers() and state(server, "waiting"))
    for route in ("/embed", "/embed/batch", "/explain"):
        assert server.client.post(route, content=RED, params={"model": "tiny"}).is_success
    assert state(server, "slow") == state(server, "waiting") == "loading"
    assert len(server.compilers()) == 1


def test_download_holds_up_no_other_model_and_gets_the_token(server, root):
    (root / "next").mkdir()
    (root / "next/model.toml").write_text('format = 1\nsource = "hf:owner/name"\n')
    (root / "next").rename(root / "models/remote")
    token = root / "token"
    assert wait_for(lambda: token.exists() and token.read_text(), 25) == "hf_s3cret"
    add(root, "local")
    wait_for(lambda: state(server, "local") == "ready", 25)
    assert state(server, "remote") == "loading"


@pytest.fixture
def stalled_compilers(tmp_path, monkeypatch):
    (tmp_path / "stall").touch()
    plant(STALL, tmp_path, monkeypatch)


def test_stuck_compilers_time_out_in_turn(models, stalled_compilers):
    async def errors():
        registry = Registry(Settings.read(models=models, compile_timeout=0.1), Mock(), Mock())
        for entry in registry.entries:
            await entry.loading
        return [entry.error for entry in registry.entries]

    tiny.write_folder(models / "unlucky")
    assert ["COMPILE_TIMEOUT" in error for error in asyncio.run(errors())] == [True, True]


def test_named_model_whose_compiler_is_killed_ends_the_server(models, stalled_compilers):
    with Server("--model", models / "tiny", wait=False, workers=1) as server:
        wait_for(server.compilers)[0].kill()
        assert server.process.wait(20) == 1


def test_unforeseen_failure_is_recorded_and_logged(tmp_path, caplog):
    entry = ServedModel(str(tmp_path), NO_OPTIONS, "model")
    compiler = Mock(compile=AsyncMock(side_effect=KeyError("surprise")))
    asyncio.run(entry.load(compiler, Mock(), Mock()))
    assert entry.state == "failed" and "surprise" in entry.error
    assert caplog.records[-1].exc_info
