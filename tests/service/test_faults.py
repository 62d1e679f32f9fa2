import json
import signal
import subprocess
import sys
from contextlib import suppress

import httpx
import psutil
import pytest

from tests import tiny
from tests.service.clients import (
    RED,
    assert_refused,
    final_answer,
    frozen,
    label,
    plant,
    traffic,
    upload,
)
from tests.service.harness import Server, wait_for

# Nothing else here needs Pillow's GIF decoder.
CRASH_ON_GIF = """
    import os, sys
    class Crash:
        def find_spec(self, name, *_):
            if name == 'PIL.GifImagePlugin': os._exit(1)
    sys.meta_path.insert(0, Crash())
"""


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def mapped_files(process):
    return " ".join(region.path for region in process.memory_maps())


def test_each_process_loads_only_what_it_needs(server):
    assert label(server.classify(RED)) == "red"
    front, *workers = server.processes()
    assert len(workers) == 2  # the compiler has gone
    assert not any(name in mapped_files(front) for name in ("/PIL/", "/onnx/"))
    for worker in workers:
        assert not any(name in mapped_files(worker) for name in ("pydantic", "uvloop", "/onnx/"))
        assert worker.environ()["OPENBLAS_NUM_THREADS"] == "1"
    assert any(
        line.get("workers") == 2 and "usable cores" in line["message"] for line in server.log()
    )


def test_worker_gives_back_the_memory_of_large_photos(server, data):
    photo, pss = (data / "images/arrow.heic").read_bytes(), []
    for image in (RED, *[photo] * 3, RED):
        assert server.classify(image).status_code == 200
        pss.append(server.metric("convlet_memory_bytes", process="workers"))
    assert pss[-1] - pss[0] < 30e6  # the photo's pixels alone are 36 MB


def test_no_request_fails_while_workers_are_killed(server):
    with traffic(server) as results:
        for turn in range(4):
            wanted = len(results) + 40
            wait_for(lambda wanted=wanted: len(results) > wanted and len(server.workers()) == 2)
            server.workers()[turn % 2].kill()
            wait_for(lambda turn=turn: restarts(server) > turn)
    assert {status for _, status, _ in results} == {200}
    assert all(body["predictions"][0]["label"] == colour for colour, _, body in results)


def test_request_survives_the_death_of_all_workers(server):
    workers = wait_for(lambda: len(found := server.workers()) == 2 and found)
    with frozen(workers):
        pending = upload(server)
        wait_for(
            lambda: server.metric("convlet_workers_busy") + server.metric("convlet_queue_depth")
        )
        for worker in workers:
            worker.kill()
    assert label(final_answer(pending)) == "red"


@pytest.fixture(scope="module")
def one_worker(tmp_path_factory):
    """Its worker crashes on a GIF, and is replaced after a short time limit."""
    root = tmp_path_factory.mktemp("faults")
    with pytest.MonkeyPatch.context() as patch:
        plant(CRASH_ON_GIF, root, patch)
        started = Server("--model", tiny.write_folder(root / "tiny"), workers=1, worker_timeout=2)
    with started as running:
        yield running


def restarts(server):
    return server.metric("convlet_worker_restarts_total")


def test_workers_leave_a_signal_for_the_whole_group_to_the_front(one_worker):
    [worker] = one_worker.workers()
    worker.send_signal(signal.SIGTERM)
    worker.send_signal(signal.SIGINT)
    assert label(one_worker.classify(RED)) == "red"
    assert one_worker.workers() == [worker]


def test_stuck_worker_is_replaced_and_its_request_tried_again(one_worker):
    [stuck], before = one_worker.workers(), restarts(one_worker)
    with frozen([stuck]):
        assert label(one_worker.classify(RED)) == "red"
        assert has_ended(stuck)
    assert restarts(one_worker) == before + 1


def test_request_that_ends_two_workers_is_given_up(one_worker):
    gif, before = tiny.picture(format="GIF"), restarts(one_worker)
    assert_refused(one_worker.classify(gif), 500, "worker_failed")
    assert label(one_worker.classify(RED)) == "red"
    assert restarts(one_worker) == before + 2
    with traffic(one_worker) as results:  # so that other jobs wait in the worker's socket
        wait_for(lambda: results)
        assert_refused(one_worker.classify(gif), 500, "worker_failed")
    assert {status for _, status, _ in results} == {200}
    assert label(one_worker.classify(RED)) == "red"


def test_workers_die_with_the_front(models):
    with Server("--models", models, workers=2) as server:
        workers = server.workers()
        with frozen(workers[:1]):
            server.process.kill()
            assert wait_for(lambda: len(workers) == 2 and all(map(has_ended, workers)))


def test_sigterm_turns_unready_but_keeps_serving(models):
    with Server("--models", models, workers=1, lame_duck=600) as server:
        assert server.client.get("/readyz").status_code == 200
        server.process.terminate()
        wait_for(lambda: server.classify(RED).headers.get("connection") == "close")
        assert_refused(server.client.get("/readyz"), 503, "not_ready", "shutting down")
        assert server.client.get("/healthz").status_code == 200
        assert label(server.classify(RED)) == "red"
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(60) == 0


def test_sigterm_finishes_what_was_accepted(models):
    def refuses_connections():
        with suppress(httpx.TransportError):
            return not server.client.get("/healthz")
        return True

    with Server("--models", models, workers=1, lame_duck=0) as server:
        workers = server.workers()
        with frozen(workers):
            unfinished, *accepted = (
                upload(server, RED[:9], len(RED)),
                upload(server),
                upload(server),
            )
            wait_for(lambda: server.metric("convlet_queue_depth") == 1)
            server.process.terminate()
            wait_for(refuses_connections)
        unfinished.sendall(RED[9:])
        assert [label(final_answer(c)) for c in (unfinished, *accepted)] == ["red"] * 3
        assert server.process.wait(60) == 0
        assert all(map(has_ended, workers))


def test_request_that_outlasts_the_drain_is_refused_and_does_not_block_the_exit(models):
    settings = {"workers": 1, "lame_duck": 0, "drain_timeout": 1, "upload_timeout": 600}
    with Server("--models", models, deadline=600, **settings) as server, frozen(server.workers()):
        pending = upload(server, b"x", 9), upload(server)
        wait_for(lambda: server.metric("convlet_workers_busy"))
        server.process.terminate()
        for connection in pending:
            assert_refused(final_answer(connection), 503, "not_ready", "shut down")
        assert server.process.wait(60) == 0


def test_log_that_nobody_reads_does_not_stop_the_server(models):
    command = [sys.executable, "-m", "convlet_service", "serve", "--models", models, "--port", "0"]
    with subprocess.Popen([*command, "--workers", "1"], stderr=subprocess.PIPE) as process:
        try:
            port = next(filter(None, (json.loads(line).get("port") for line in process.stderr)))
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
                statuses = {client.get("/x" * 100, timeout=60).status_code for _ in range(300)}
            assert statuses == {404}
        finally:
            process.kill()
