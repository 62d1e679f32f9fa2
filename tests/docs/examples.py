"""Runs the README's commands, and the first example of each page, as they are written.

They run in a fresh copy of the tracked files. They install packages, download ResNet-18 and serve
on fixed ports, so `make test` leaves them out, and `.ci/docs` runs them.
"""

import os
import re
import shutil
import signal
import socket
import subprocess

import httpx
import onnx
import pytest
from PIL import Image, ImageEnhance

from benchmarks import onnx_to_tflite
from tests import networks
from tests.data import ROOT, ZEBRA
from tests.docs.pages import PAGES, README, examples
from tests.service.harness import wait_for

ACTIVATE = ". .venv/bin/activate"
TEACH = "convlet teach --images photos --out my-models/door"

NOT_RUN = {
    "architecture.md": "it has no commands",
    "deploy.md": "it needs Docker; GitHub's workflow builds and runs the image",
    "development.md": "it is `make test`, which .ci/bare runs",
}
# What a page's text asks the reader to have done first.
ASSUMED = {
    "evaluate.md": TEACH,
    "versions.md": TEACH,
    "http.md": "convlet serve",
    "metrics.md": "convlet serve",
}
# The first example's number of blocks, where that is not one.
BLOCKS = {"grpc.md": 2}


class Terminal:
    """Runs commands in turn. A server stays up, as if in a second terminal, until the next one."""

    def __init__(self, folder):
        self.folder = folder
        self.prefix = ""
        self.server = None
        self.variables = os.environ | {"CCACHE_BASEDIR": str(folder)}
        paths = os.environ["PATH"].split(":")
        self.variables["PATH"] = ":".join(path for path in paths if not path.startswith(str(ROOT)))

    def follow(self, example):
        if example.language == "python":
            printed = self.run(f"python - <<'END'\n{example.code}END")
        else:
            lines = example.code.replace("\\\n", "").splitlines()
            printed = "".join(self.type(line) for line in lines)
        for word in re.findall(r"\b[a-z_]+\b", example.output):  # numbers vary
            assert word in printed

    def type(self, line):
        if line == ACTIVATE:
            self.prefix = f"{ACTIVATE}\n"
        elif server := re.search(r"make run|convlet serve|convlet watch", line):
            self.serve(line, 8001 if server[0] == "convlet watch" else 8000)
        else:
            return self.run(line)
        return ""

    def start(self, command, **options):
        strict = 'set -eo pipefail; curl() { command curl --silent --fail-with-body "$@"; }\n'
        arguments = ["bash", "-c", strict + self.prefix + command]
        return subprocess.Popen(
            arguments, cwd=self.folder, env=self.variables, start_new_session=True, **options
        )

    def run(self, command):
        with self.start(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                printed, _ = process.communicate(timeout=1200)
            finally:
                stop(process)
        assert process.returncode == 0, f"{command}\n{printed}"
        return printed

    def serve(self, command, port):
        self.close()
        socket.create_server(("127.0.0.1", port)).close()  # or another program would answer
        self.server = self.start(command)
        wait_for(lambda: self.server.poll() is not None or is_ready(port), 1200)  # it may compile
        assert self.server.poll() is None, command

    def close(self):
        if self.server:
            stop(self.server)


def stop(process):
    """Presses Ctrl-C."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGINT)
        process.wait(60)


def is_ready(port):
    try:
        return httpx.get(
            f"http://127.0.0.1:{port}/readyz", trust_env=False, verify=False
        ).is_success
    except httpx.TransportError:
        return False


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The tracked files, with stand-ins for the reader's own model and photos."""
    folder = tmp_path_factory.mktemp("convlet")
    copy = f"git ls-files -z | xargs -0 cp --parents --target-directory {folder}"
    subprocess.run(copy, shell=True, cwd=ROOT, check=True)

    birds = networks.write("mobilenet_v1", folder / "birds.onnx")
    (folder / "birds.tflite").write_bytes(onnx_to_tflite.convert(onnx.load(birds)))
    (folder / "birds.txt").write_text("".join(f"bird {index}\n" for index in range(1000)))
    zebra = Image.open(ZEBRA)
    for state, photo in {"open": zebra, "closed": zebra.rotate(180)}.items():
        for name, lights in {"photos": (0.6, 0.8, 1, 1.2, 1.4), "test-photos": (0.7, 1.1)}.items():
            (folder / name / state).mkdir(parents=True)
            for light in lights:
                lit = ImageEnhance.Brightness(photo).enhance(light)
                lit.save(folder / name / state / f"{light}.jpg")
    shutil.copytree(folder / "photos", folder / "snapshots")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def terminal(clone):
    shutil.rmtree(clone / "my-models", ignore_errors=True)
    shutil.rmtree(clone / "home", ignore_errors=True)
    terminal = Terminal(clone)
    yield terminal
    terminal.close()


def test_readme(terminal):
    found = examples(README)
    assert found[0].code == "make run\n"
    for example in found:
        terminal.follow(example)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.name not in NOT_RUN], ids=lambda page: page.name
)
def test_first_example(terminal, page):
    found = examples(page)[: BLOCKS.get(page.name, 1)]
    assert found
    terminal.type("make install")
    terminal.type(ACTIVATE)
    if page.name in ASSUMED:
        terminal.type(ASSUMED[page.name])
    for example in found:
        terminal.follow(example)
