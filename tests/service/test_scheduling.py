"""How jobs, cores and time are shared among the workers."""

import base64
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from convlet_service.children.worker.cores import CoreLocks
from convlet_service.ipc.tickets import Claims, Tickets
from convlet_service.system import empty_file
from tests import tiny
from tests.service.clients import RED, final_answer, frozen, label, plant, upload
from tests.service.harness import Server, wait_for

# Workers note each header that they read. Resizing a photo 77 wide takes them a while, and one
# 99 wide until a file appears.
WATCH = """
    import pathlib, sys, time
    if "convlet_service.children.worker" in sys.orig_argv:
        from convlet import image
        folder = pathlib.Path(__file__).parent
        def check_size(*arguments, original=image.header.check_size):
            with open(folder / "headers", "a") as notes:
                notes.write("x")
            return original(*arguments)
        def to_tensor(decoded, *arguments, original=image.to_tensor):
            time.sleep(0.25 * (decoded.size[1] == 77))
            while decoded.size[1] == 99 and not (folder / "go").exists():
                time.sleep(0.01)
            return original(decoded, *arguments)
        image.header.check_size, image.to_tensor = check_size, to_tensor
"""
SLOW, HELD = tiny.picture("red", (77, 30)), tiny.picture("red", (99, 30))


@pytest.fixture
def headers_read(tmp_path, monkeypatch):
    (tmp_path / "headers").touch()
    plant(WATCH, tmp_path, monkeypatch)
    return lambda: (tmp_path / "headers").stat().st_size


def test_worker_starts_its_next_job_without_the_front(models, headers_read):
    with Server("--models", models, workers=1) as server:
        front, worker = server.processes()
        assert (label(server.classify(RED)), headers_read()) == ("red", 1)
        with frozen([worker]):
            pending = [upload(server), upload(server)]
            wait_for(lambda: server.metric("convlet_queue_depth") == 1)
            with frozen([front]):
                worker.resume()
                wait_for(lambda: headers_read() == 3, 10)
        assert [label(final_answer(connection)) for connection in pending] == ["red"] * 2


def test_no_job_waits_behind_a_slow_one_while_a_worker_is_free(models, headers_read, tmp_path):
    with Server("--models", models, workers=2) as server:
        held = upload(server, HELD)
        wait_for(headers_read)
        others = [upload(server, SLOW), *(upload(server) for _ in range(6))]
        assert [label(final_answer(connection)) for connection in others] == ["red"] * 7
        (tmp_path / "go").touch()
        assert label(final_answer(held)) == label(server.classify(RED)) == "red"
        assert headers_read() == 9  # none ran twice
        assert server.metric("convlet_worker_restarts_total") == 0


def test_timeout_counts_for_each_image(models, headers_read):
    images = [base64.b64encode(SLOW).decode()] * 10
    body = {"inputs": [{"name": "x", "datatype": "BYTES", "shape": [10], "data": images}]}
    with Server("--models", models, workers=1, worker_timeout=2) as server:
        assert server.client.post("/v2/models/tiny/infer", json=body).status_code == 200
        assert server.metric("convlet_worker_restarts_total") == 0


def test_each_ticket_goes_to_one_side():
    tickets = Tickets()
    claims = Claims(os.dup(tickets.receiver.fileno()))
    withdrawn = tickets.issue()
    assert tickets.take_back_last()
    first, second = tickets.issue(), tickets.issue()
    assert not tickets.take_back_last()  # which would take the first
    assert not claims.claim(withdrawn)
    assert claims.claim(first) and claims.claim(second)
    assert not tickets.take_back_last()
    tickets.close()


GREEDY_WORKER = """
import sys
from convlet_service.children.worker.cores import CoreLocks
locks, slot, wanted = map(int, sys.argv[1:])
cores = CoreLocks(locks, slot, 4)
with cores.own():
    with cores.up_to(wanted) as threads:
        print(threads, flush=True)
        input()
    input()
"""


def test_threads_never_outnumber_cores():
    locks = empty_file()
    with ExitStack() as stack:

        def start(slot, wanted):
            command = [sys.executable, "-c", GREEDY_WORKER, *map(str, (locks, slot, wanted))]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
            process = stack.enter_context(subprocess.Popen(command, pass_fds=[locks], **pipes))
            stack.callback(process.kill)
            return process

        first = start(0, 4)
        assert int(first.stdout.readline()) == 4
        second = start(1, 2)
        wait_for(
            lambda: f"-> POSIX  ADVISORY  WRITE {second.pid} " in Path("/proc/locks").read_text()
        )
        first.stdin.write(b"\n")  # its inference ends, and it keeps only its own core
        assert int(second.stdout.readline()) == 2
        mine = CoreLocks(locks, 2, 4)
        with mine.own(), mine.up_to(4) as threads:
            assert threads == 1
        second.kill()
        second.wait()
        with mine.own(), mine.up_to(4) as threads:
            assert threads == 3
    os.close(locks)
