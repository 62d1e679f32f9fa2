"""The compiler's process: one at a time, apart from downloads, and never lost from sight."""

import asyncio
from unittest.mock import AsyncMock, Mock

from convlet.loading.options import NO_OPTIONS
from convlet_service.core.models.entry import ServedModel
from tests import tiny
from tests.service.clients import RED, label, plant
from tests.service.harness import Server, wait_for

STALL = """
    import os, sys, time
    while "convlet_service.children.compiler" in sys.orig_argv and os.path.exists({flag!r}):
        time.sleep(0.02)
"""


def stall_compilers(folder, monkeypatch):
    """Until the file that this gives is removed."""
    (flag := folder / "stall").touch()
    plant(STALL.format(flag=str(flag)), folder, monkeypatch)
    return flag


def test_killed_and_stuck_compilers_give_errors_and_are_retried(models, tmp_path, monkeypatch):
    flag = stall_compilers(tmp_path, monkeypatch)
    tiny.write_folder(models / "unlucky")
    settings = {"workers": 1, "watch_interval": 0.05, "compile_timeout": 4}
    with Server("--models", models, wait=False, **settings) as server:
        [compiler] = wait_for(server.compilers)  # the other model waits for its turn
        compiler.kill()
        assert "Killed" in wait_for(lambda: server.models()["tiny"]["error"], 5)
        assert "COMPILE_TIMEOUT" in wait_for(lambda: server.models()["unlucky"]["error"], 20)
        flag.unlink()
        wait_for(lambda: server.models()["tiny"]["state"] == "ready", 60)
        assert label(server.classify(RED, model="tiny")) == "red"
        assert any("tiny did not load" in line["message"] for line in server.log())


def test_a_ready_model_waits_for_no_other_models_compile(models, tmp_path, monkeypatch):
    (flag := stall_compilers(tmp_path, monkeypatch)).unlink()
    with Server("--models", models, workers=1, watch_interval=0.05, deadline=20) as server:
        flag.touch()
        tiny.write_folder(models / "slow")
        wait_for(server.compilers)
        for route in ("/embed", "/embed/batch", "/explain"):
            assert server.client.post(route, content=RED, params={"model": "tiny"}).is_success
        assert server.models()["slow"]["state"] == "loading"
        flag.unlink()  # or the stalled compiler would outlive the server


def test_named_model_whose_compiler_is_killed_ends_the_server(models, tmp_path, monkeypatch):
    stall_compilers(tmp_path, monkeypatch)
    with Server("--model", models / "tiny", wait=False, workers=1) as server:
        wait_for(server.compilers)[0].kill()
        assert server.process.wait(20) == 1


def test_download_holds_up_no_other_model_and_gets_the_token(models, tmp_path, monkeypatch):
    hub = f"""
        import os, sys, time, pathlib
        class Hub:
            def find_spec(self, name, *_):
                if name == "huggingface_hub":
                    pathlib.Path({str(tmp_path / "token")!r}).write_text(os.environ["HF_TOKEN"])
                    time.sleep(600)
        sys.meta_path.insert(0, Hub())
    """
    plant(hub, tmp_path, monkeypatch)
    monkeypatch.setenv("HF_TOKEN", "hf_s3cret")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    (models / "remote").mkdir()
    (models / "remote/model.toml").write_text('format = 1\nsource = "hf:owner/name"\n')
    with Server("--models", models, wait=False, workers=1) as server:
        wait_for(lambda: server.models()["tiny"]["state"] == "ready", 25)
        token = tmp_path / "token"
        assert wait_for(lambda: token.exists() and token.read_text(), 25) == "hf_s3cret"
        assert server.models()["remote"]["state"] == "loading"


def test_unforeseen_failure_is_recorded_and_logged(tmp_path, caplog):
    entry = ServedModel(str(tmp_path), NO_OPTIONS, "model")
    compiler = Mock(compile=AsyncMock(side_effect=KeyError("surprise")))
    asyncio.run(entry.load(compiler, Mock(), Mock()))
    assert entry.state == "failed" and "surprise" in entry.error
    assert caplog.records[-1].exc_info
