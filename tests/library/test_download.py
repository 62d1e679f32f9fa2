"""The real hub client, against a small hub on loopback."""

import hashlib
import json
import logging
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import numpy as np
import pytest

from convlet import ConvletError, load
from convlet.loading import source
from convlet.loading.prepare import prepare
from tests import tiny
from tests.data import assert_close
from tests.library import checkpoints

COMMIT = "c0ffee" + "0" * 34
V2_COMMIT = "75e607b00aeae1297cc89d026a118bce012f5c5a"


class Hub(BaseHTTPRequestHandler):
    """Serves the folders `server.root/<name>` as the repositories <any owner>/<name>.

    Every revision in `server.revisions` is at `server.commit`.
    """

    def do_HEAD(self):
        self.server.requests.append(self.path)
        name, _, revision, file = [*self.path.split("/")[2:], "", "", ""][:4]
        folder, body = self.server.root / name, b""
        if not folder.is_dir():
            status, code = 404, "RepoNotFound"
        elif (folder / "gate").exists():
            status, code = 403, "GatedRepo"
        elif unquote(revision) not in (*self.server.revisions, self.server.commit):
            status, code = 404, "RevisionNotFound"
        elif not (folder / file).is_file():
            status, code = 404, "EntryNotFound"
        else:
            status, code, body = self.server.status, "", (folder / file).read_bytes()
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", self.server.commit)
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root, server.requests, server.status = tmp_path / "hub", [], 200
        server.revisions, server.commit = ["main"], COMMIT
        checkpoints.write(server.root / "bugs", "resnet")
        for name in filter(lambda name: name.startswith(("HF_", "HUGGINGFACE_")), list(os.environ)):
            monkeypatch.delenv(name)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def inspect(hub, cli, monkeypatch):
    """Runs `convlet inspect` in this process, and gives its status, output and errors.

    The hub client reads its variables when it is imported, so each test imports it anew.
    """

    def client_modules():
        return [name for name in sys.modules if name.partition(".")[0] == "huggingface_hub"]

    for name in client_modules():
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr(logging.getLogger("huggingface_hub"), "handlers", [])
    yield lambda model: cli("inspect", model)
    for name in client_modules():
        del sys.modules[name]


def in_a_new_process(*arguments):
    command = [sys.executable, "-m", "convlet_service", *arguments]
    environment = os.environ | {"TQDM_POSITION": "-1"}  # shows progress without a terminal
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)


def test_only_the_first_use_contacts_the_hub(hub, inspect, tmp_path, cli):
    with pytest.raises(ConvletError, match="not downloaded yet"):
        source.locate("hf:me/bugs", download=False)
    assert not hub.requests
    first = in_a_new_process("inspect", "hf:me/bugs")
    assert "'ant' to 'wasp'" in first.stdout
    assert "model.safetensors: 100%" in first.stderr
    hub.requests.clear()
    assert cli("add", "hf:me/bugs", "--models", tmp_path / "models")[0] == 0
    assert f'source = "hf:me/bugs@{COMMIT}"' in (tmp_path / "models/bugs/model.toml").read_text()
    assert prepare(tmp_path / "models/bugs", download=False).recipe.labels == checkpoints.NAMES
    assert not hub.requests


@pytest.mark.parametrize(
    ("model", "revision", "commit"),
    [("mobilenet_v1", "refs/pr/3", COMMIT), ("mobilenet_v2", V2_COMMIT, V2_COMMIT)],
    ids=["v1", "v2"],
)
def test_a_built_in_mobilenet_downloads_its_own_revision(hub, inspect, model, revision, commit):
    checkpoints.write(hub.root / f"{model}_1.0_224", model)
    hub.revisions, hub.commit = [revision], commit  # so asking for the main branch fails

    status, out, _ = inspect(model)
    assert status == 0 and f"hf:google/{model}_1.0_224@{commit}" in out
    resolve = f"/google/{model}_1.0_224/resolve"
    assert unquote(hub.requests[0]) == f"{resolve}/{revision}/config.json"
    assert f"{resolve}/{commit}/model.safetensors" in hub.requests

    hub.requests.clear()
    loaded = load(model)
    assert_close(loaded.run(checkpoints.X), np.array([checkpoints.LOGITS[model]]))
    assert loaded.classify(tiny.picture())[0].label in checkpoints.NAMES
    assert not hub.requests


def test_a_file_that_the_hub_lacks_is_not_asked_for_twice(hub, inspect):
    (hub.root / "bugs/preprocessor_config.json").unlink()
    assert "Give --preset" in inspect(f"hf:me/bugs@{COMMIT}")[1]
    assert source.locate(f"hf:me/bugs@{COMMIT}", download=False).path.is_file()


def test_shards_are_downloaded_and_a_lost_one_again(hub, inspect):
    checkpoints.shard(hub.root / "bugs")
    assert "'ant' to 'wasp'" in inspect("hf:me/bugs")[1]
    source.locate("hf:me/bugs", download=False).files()[1].unlink()
    with pytest.raises(ConvletError, match="not downloaded yet"):
        source.locate("hf:me/bugs", download=False)
    assert inspect("hf:me/bugs")[0] == 0


def test_pickled_weights_are_not_downloaded(hub, inspect):
    (hub.root / "bugs/model.safetensors").rename(hub.root / "bugs/pytorch_model.bin")
    assert "save it as safetensors" in inspect("hf:me/bugs")[2]
    assert not any(".bin" in path for path in hub.requests)


def test_an_unknown_architecture_is_refused_before_its_weights_come(hub, inspect):
    (hub.root / "bugs/config.json").write_text(json.dumps({"model_type": "swin"}))
    assert "'swin'" in inspect("hf:me/bugs")[2]
    assert not any("safetensors" in path for path in hub.requests)


@pytest.mark.parametrize(
    ("name", "status", "advice"),
    [
        ("hf:me/typo", 200, "Check the name, or set HF_TOKEN"),
        ("hf:me/bugs@v9", 200, "no such revision"),
        ("hf:me/bugs", 403, "hf download me/bugs --local-dir"),
    ],
)
def test_a_failed_download_says_what_to_do(hub, inspect, name, status, advice):
    hub.status = status
    exit_status, _, errors = inspect(name)
    assert exit_status == 1
    assert advice in errors
    assert errors.count("\n") == 1


def test_a_gated_repository_asks_to_accept_its_terms(hub, inspect):
    (hub.root / "bugs/gate").touch()
    assert "Accept its terms" in inspect("hf:me/bugs")[2]


def test_fetching_fills_the_chosen_hub_cache_and_compiles_nothing(
    hub, cache, tmp_path, monkeypatch
):
    monkeypatch.setenv("HUGGINGFACE_HUB_CACHE", str(tmp_path / "chosen"))
    code = "from convlet.loading.source import locate; locate('hf:me/bugs')"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert list(tmp_path.glob("chosen/models--me--bugs/snapshots/*/model.safetensors"))
    assert not list(cache.glob("plans/*"))
    assert prepare("hf:me/bugs", download=False).recipe.labels == checkpoints.NAMES


@pytest.mark.parametrize("listening", [False, True], ids=["refused", "silent"])
def test_without_a_network_the_hub_is_asked_only_once(inspect, monkeypatch, listening):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if listening:
            dead.listen()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{dead.getsockname()[1]}")
        monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "1")
        errors = inspect("hf:me/bugs")[2]
    [line] = errors.splitlines()  # each further try would add a warning
    assert "Check the name and the connection" in line
