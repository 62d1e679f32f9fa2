"""The real hub client, against a small hub on loopback."""

import hashlib
import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from convlet import ConvletError
from convlet.loading import source
from convlet.loading.prepare import prepare
from tests.library import checkpoints

COMMIT = "c0ffee" + "0" * 34


class Hub(BaseHTTPRequestHandler):
    """Serves the folders `server.root/<name>` as the repositories me/<name>."""

    def do_HEAD(self):
        self.server.requests.append(self.path)
        name, _, revision, file = [*self.path.split("/")[2:], "", "", ""][:4]
        folder, body = self.server.root / name, b""
        if not folder.is_dir():
            status, code = 404, "RepoNotFound"
        elif (folder / "gate").exists():
            status, code = 403, "GatedRepo"
        elif revision not in ("main", COMMIT):
            status, code = 404, "RevisionNotFound"
        elif not (folder / file).is_file():
            status, code = 404, "EntryNotFound"
        else:
            status, code, body = self.server.status, "", (folder / file).read_bytes()
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", COMMIT)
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
        checkpoints.write(server.root / "bugs", "mobilenet_v1")
        for name in filter(lambda name: name.startswith(("HF_", "HUGGINGFACE_")), list(os.environ)):
            monkeypatch.delenv(name)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def convlet(*arguments):
    """In a new process, since the hub client reads its variables once."""
    command = [sys.executable, "-m", "convlet_service", *arguments]
    environment = os.environ | {"TQDM_POSITION": "-1"}  # shows progress without a terminal
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)


def test_the_first_use_downloads_and_no_later_one_asks(hub, tmp_path, cli):
    with pytest.raises(ConvletError, match="not downloaded yet"):
        source.locate("hf:me/bugs", download=False)
    assert not hub.requests
    first = convlet("inspect", "hf:me/bugs")
    assert "'ant' to 'wasp'" in first.stdout
    assert "model.safetensors: 100%" in first.stderr
    hub.requests.clear()
    assert convlet("add", "hf:me/bugs", "--models", tmp_path / "models").returncode == 0
    assert f'source = "hf:me/bugs@{COMMIT}"' in (tmp_path / "models/bugs/model.toml").read_text()
    assert prepare(tmp_path / "models/bugs", download=False).recipe.labels == checkpoints.NAMES
    assert not hub.requests


def test_a_file_that_the_hub_lacks_is_not_asked_for_twice(hub):
    (hub.root / "bugs/preprocessor_config.json").unlink()
    assert "Give --preset" in convlet("inspect", f"hf:me/bugs@{COMMIT}").stdout
    assert source.locate(f"hf:me/bugs@{COMMIT}", download=False).path.is_file()


def test_shards_are_downloaded_and_a_lost_one_again(hub):
    checkpoints.shard(hub.root / "bugs")
    assert "'ant' to 'wasp'" in convlet("inspect", "hf:me/bugs").stdout
    source.locate("hf:me/bugs", download=False).files()[1].unlink()
    with pytest.raises(ConvletError, match="not downloaded yet"):
        source.locate("hf:me/bugs", download=False)
    assert convlet("inspect", "hf:me/bugs").returncode == 0


def test_pickled_weights_are_not_downloaded(hub):
    (hub.root / "bugs/model.safetensors").rename(hub.root / "bugs/pytorch_model.bin")
    assert "save it as safetensors" in convlet("inspect", "hf:me/bugs").stderr
    assert not any(".bin" in path for path in hub.requests)


def test_an_unknown_architecture_is_refused_before_its_weights_come(hub):
    (hub.root / "bugs/config.json").write_text(json.dumps({"model_type": "swin"}))
    assert "'swin'" in convlet("inspect", "hf:me/bugs").stderr
    assert not any("safetensors" in path for path in hub.requests)


@pytest.mark.parametrize(
    ("name", "status", "advice"),
    [
        ("hf:me/typo", 200, "Check the name, or set HF_TOKEN"),
        ("hf:me/bugs@v9", 200, "no such revision"),
        ("hf:me/bugs", 403, "hf download me/bugs --local-dir"),
    ],
)
def test_a_failed_download_says_what_to_do(hub, name, status, advice):
    hub.status = status
    result = convlet("inspect", name)
    assert result.returncode == 1
    assert advice in result.stderr
    assert result.stderr.count("\n") == 1


def test_a_gated_repository_asks_to_accept_its_terms(hub):
    (hub.root / "bugs/gate").touch()
    assert "Accept its terms" in convlet("inspect", "hf:me/bugs").stderr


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
def test_without_a_network_the_hub_is_asked_only_once(hub, monkeypatch, listening):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if listening:
            dead.listen()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{dead.getsockname()[1]}")
        monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "1")
        result = convlet("inspect", "hf:me/bugs")
    [line] = result.stderr.splitlines()  # each further try would add a warning
    assert "Check the name and the connection" in line
