"""The server does not trust its workers, since a malicious photo might take one over."""

import asyncio
import os
import pickle
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from convlet_service.ipc.child import Child, ChildLost
from convlet_service.ipc.messages import ClassifyReply, Failed
from convlet_service.ipc.wire import LENGTHS
from tests import tiny
from tests.image.samples import saved, scene
from tests.service.clients import RED, assert_refused, label
from tests.service.harness import Server, wait_for


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model = tiny.write_folder(tmp_path_factory.mktemp("models") / "tiny")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("HF_TOKEN", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "s3cret")
        started = Server(
            "--model", model, workers=1, api_key="s3cret", image_formats="png, jpg,TIFF"
        )
    with started as running:
        yield running
        assert not [line for line in running.log() if "traceback" in line]


def test_refused_format_never_reaches_its_decoder(server):
    refusal = server.classify(saved(Image.new("RGB", (64, 64)), "HEIC"))
    assert_refused(refusal, 415, "unsupported_image", "Use one of PNG, JPEG, TIFF")
    assert not any("heif" in region.path for region in server.workers()[0].memory_maps())
    assert label(server.classify(tiny.picture(format="JPEG"))) == "red"


def test_what_a_decoder_prints_becomes_a_line_of_the_log(server):
    tiff = bytearray(saved(scene(), "TIFF", compression="tiff_lzw"))
    tiff[100:400] = b"\xff" * 300
    assert_refused(server.classify(bytes(tiff)), 422, "damaged_image")
    wait_for(lambda: any(line.get("child") == "worker" for line in server.log()), 5)
    assert all(line.startswith("{") for line in server.log_file.read_text().splitlines())


def test_workers_cannot_get_at_secrets(server):
    leaked = [key for key, value in server.workers()[0].environ().items() if value == "s3cret"]
    assert not leaked
    assert label(server.classify(RED)) == "red"
    assert server.metric("convlet_memory_bytes", process="front") > 0


@pytest.mark.skipif(not shutil.which("setpriv"), reason="setpriv is not installed")
def test_hidden_process_keeps_its_environment_from_its_children():
    script = """
import os, subprocess
from convlet_service import system
def readable():
    command = ["cat", f"/proc/{os.getpid()}/environ"]
    return subprocess.run(command, capture_output=True).returncode == 0
before = readable()
system.hide_from_other_processes()
print(before, readable())
"""
    as_in_a_container = ["setpriv", "--bounding-set=-all"] if os.getuid() == 0 else []
    output = subprocess.check_output([*as_in_a_container, sys.executable, "-c", script], text=True)
    assert output.split() == ["True", "False"]


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the front unpickled a child's message",)


def packet(message, payload_size=0):
    return LENGTHS.pack(len(message), payload_size) + message


STAGES = b'"stages": {"decode": %s, "preprocess": 0, "inference": 0}, "timed_images": 0'


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (packet(pickle.dumps(Trap())), "unexpected"),
        (packet(b'Started {"isa": "x"}'), "unexpected"),
        (packet(b'Failed {"code": "made_up", "message": ""}'), "malformed"),
        (
            packet(
                b'ClassifyReply {%s, "result": {"predictions": [], "blank": false}}'
                % (STAGES % b"NaN")
            ),
            "malformed",
        ),
        (
            packet(
                b'ClassifyReply {%s, "result": {"predictions": [1], "blank": false}}'
                % (STAGES % b"0")
            ),
            "malformed",
        ),
        (packet(b"Failed {}", payload_size=1001), "too much"),
        (LENGTHS.pack(1 << 60, 0), "too much"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_front_checks_what_a_child_sends(data, cause, tmp_path, monkeypatch):
    (tmp_path / "rogue.py").write_text(f"import os, sys; os.write(int(sys.argv[1]), {data!r})")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    async def listen():
        child = Child("rogue", max_payload=1000)
        try:
            await child.receive(ClassifyReply, Failed)
        finally:
            await child.stop()

    with pytest.raises(ChildLost, match=cause):
        asyncio.run(listen())
