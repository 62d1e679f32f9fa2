import re
import socket

import pytest

from convlet import ConvletError
from convlet.system.memory import usable_memory
from convlet_service.core.pool import supervisor
from convlet_service.settings import Settings
from tests import tiny
from tests.data import ROOT
from tests.service.harness import Server


def test_options_win_over_variables(monkeypatch):
    for name, value in {"PORT": "1", "HOST": "::", "MODEL": "a, b", "MAX_BODY": "2MiB"}.items():
        monkeypatch.setenv(f"CONVLET_{name}", value)
    settings = Settings.read(port=2, host=None)
    assert (settings.port, settings.host, settings.model) == (2, "::", ["a", "b"])
    assert settings.max_body == 2 << 20


def test_kubernetes_service_link_is_not_a_port(monkeypatch):
    monkeypatch.setenv("CONVLET_PORT", "tcp://convlet:80")
    assert Settings.read().port == 8000


@pytest.mark.parametrize(
    "name",
    ["DEVICE", "SIZE", "WORKERS", "MAX_BODY", "DEADLINE", "LOG_FORMAT", "TLS_KEY", "IMAGE_FORMATS"],
)
def test_bad_variable_is_named(monkeypatch, name):
    monkeypatch.setenv(f"CONVLET_{name}", "-1")
    with pytest.raises(ConvletError, match=f"CONVLET_{name} is"):
        Settings.read()


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/pod", "pod/memory.max"), ("4:memory:/pod", "memory/memory.limit_in_bytes")],
)
def test_budgets_follow_the_cgroup(tmp_path, membership, file):
    for name, text in {"proc/self/cgroup": membership, f"sys/fs/cgroup/{file}": "99000\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert usable_memory(tmp_path) == 99000


def test_manual_lists_every_setting():
    listed = re.findall(r"`CONVLET_(\w+)`", (ROOT / "docs/serving.md").read_text())
    assert set(Settings.model_fields) <= {name.lower() for name in listed}


def last_words(*arguments, **settings):
    server = Server(*arguments, workers=1, **settings)
    try:
        assert server.process.wait(120) == 1
        [line] = [text for text in server.log_file.read_text().splitlines() if text[0] != "{"]
        return line
    finally:
        server.__exit__()


def test_start_up_errors_are_one_line(models, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in last_words("--port", taken.getsockname()[1])
    assert "not a folder" in last_words("--models", tmp_path / "absent")
    assert "--preset" in last_words("--model", tiny.write_onnx(tmp_path / "bare.onnx"))
    assert "TLS" in last_words("--models", models, tls_cert=models / "tiny/labels.txt")


def test_blank_key_does_not_open_the_server(monkeypatch):
    monkeypatch.setenv("CONVLET_API_KEY", "\n")
    with pytest.raises(ConvletError, match="CONVLET_API_KEY is blank"):
        Settings.read()


def test_workers_fit_the_memory(monkeypatch):
    monkeypatch.setattr(supervisor, "choose_cores", lambda: (64, "a test"))
    monkeypatch.setattr(supervisor, "usable_memory", lambda: 1 << 30)
    assert supervisor.WorkerPool(Settings.read()).size == 8
    assert supervisor.WorkerPool(Settings.read(workers=20)).size == 20
