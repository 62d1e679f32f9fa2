"""Runs the programs that the deployment files are for."""

import json
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from tests.data import ROOT

DEPLOY = ROOT / "deploy"


def need(*programs):
    for program in programs:
        if isinstance(program, str) and not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def run(*command, status=0, **options) -> str:
    """The program's output, once it has ended with this status."""
    need(command[0])
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@contextmanager
def running(*command):
    need(command[0])
    with subprocess.Popen(command) as process:
        try:
            yield process
        finally:
            process.terminate()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listens(port) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def edited(path, replacements) -> str:
    text = path.read_text()
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, str(new))
    return text


def write_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def k6(script, photos, url, **variables) -> list:
    """The command for a load test. Its limits on time are ones that a busy machine meets too."""
    need("k6")
    variables = {"URL": url, "P99_MS": 60_000, **variables}
    options = [f"--env={name}={value}" for name, value in variables.items()]
    return [DEPLOY / "loadtest/run", script, photos, "--quiet", "--address=", *options]


@contextmanager
def load(photos, url, summary, **variables):
    """Keeps up a steady load. Every request must be answered, and rightly."""
    command = k6("steady", photos, url, DURATION="10m", **variables)
    with running(*command, f"--summary-export={summary}") as process:
        yield
        assert process.poll() is None
    checks = json.loads(summary.read_text())["metrics"]["checks"]
    assert checks["passes"] > 0
    assert checks["fails"] == 0
