"""Images that wait at once run together, and each is answered as if it had run alone."""

import base64
import json

import numpy as np
import pytest

from tests import tiny
from tests.service.clients import (
    RED,
    STRIPES,
    assert_refused,
    final_answer,
    frozen,
    label,
    noise,
    plant,
    upload,
)
from tests.service.harness import Server, wait_for

# The tiny model gains nothing from groups, so it is told that it does. Workers note each group's
# size, end at a photo that is 66 wide, and hang at one of 77.
IN_GROUPS = """
    import os, pathlib, sys, time
    if "convlet_service.children.worker" in sys.orig_argv:
        from convlet import image
        from convlet.runner import Runner
        def run_many(self, xs, *arguments, original=Runner.run_many):
            with open(pathlib.Path(__file__).with_name("groups"), "a") as notes:
                notes.write(str(len(xs)))
            return original(self, xs, *arguments)
        def to_tensor(decoded, *arguments, original=image.to_tensor):
            time.sleep(600 * (decoded.size[1] == 77))
            return os._exit(1) if decoded.size[1] == 66 else original(decoded, *arguments)
        Runner.group, Runner.run_many, image.to_tensor = 4, run_many, to_tensor
"""
COLOURS = [*tiny.LABELS] * 3


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("grouping")


@pytest.fixture(scope="module")
def server(root):
    with pytest.MonkeyPatch.context() as patch:
        plant(IN_GROUPS, root, patch)
        started = Server("--model", tiny.write_folder(root / "tiny"), workers=1)
    with started as running:
        yield running
        assert not [line for line in running.log() if "traceback" in line]


@pytest.fixture
def groups(server, root):
    """Gives the sizes of the groups that have run in this test."""
    (root / "groups").write_text("")
    yield lambda: [*map(int, (root / "groups").read_text())]
    assert server.metric("convlet_queue_depth") == 0
    wait_for(lambda: server.metric("convlet_queue_bytes") == 0, 10)


def runs(server):
    return server.client.get("/models/tiny").json()["runs"]


def queued(server, images):
    """Their connections, in the order in which they wait. The workers must be frozen."""
    connections = []
    for image in images:
        connections.append(upload(server, image))
        gauges = "convlet_queue_depth", "convlet_workers_busy"
        wait_for(lambda gauges=gauges: sum(map(server.metric, gauges)) == len(connections))
    return connections


def test_a_lone_request_does_not_wait_for_a_group(server, groups):
    assert label(server.classify(RED)) == "red" and not groups()


def test_waiting_requests_get_their_own_answers_and_each_is_counted(server, groups):
    images, before = [noise(size=(20 + n, 30)) for n in range(10)], runs(server)
    with frozen(server.workers()):
        connections = queued(server, images)
    found = [final_answer(each).json()["predictions"] for each in connections]
    assert groups() == [4, 4] and runs(server) == before + 10  # two had gone to the worker
    assert found == [server.classify(image).json()["predictions"] for image in images]


def test_a_bad_member_fails_alone(server, groups):
    with frozen(server.workers()):
        *good, damaged, last = queued(server, [RED] * 4 + [noise()[:999], tiny.picture("blue")])
    assert [label(final_answer(each)) for each in (*good, last)] == ["red"] * 4 + ["blue"]
    assert_refused(final_answer(damaged), 422, "damaged_image")
    assert groups() == [3]


def test_a_member_that_ends_its_worker_fails_alone(server, groups):
    with frozen(server.workers()):
        *good, fatal = queued(server, [RED] * 5 + [tiny.picture("red", (66, 30))])
    assert [label(final_answer(each)) for each in good] == ["red"] * 5
    assert_refused(final_answer(fatal), 500, "worker_failed")
    assert label(server.classify(RED)) == "red"


def test_a_member_that_hangs_leaves_the_others_time_to_run_again(models, tmp_path, monkeypatch):
    plant(IN_GROUPS, tmp_path, monkeypatch)
    with Server("--models", models, workers=1, worker_timeout=2, deadline=7.5) as server:
        with frozen(server.workers()):
            *good, stuck = queued(server, [RED] * 5 + [tiny.picture("red", (77, 30))])
        with stuck:
            assert [label(final_answer(each)) for each in good] == ["red"] * 5


def test_members_whose_clients_leave_disturb_no_other(server, groups):
    with frozen(server.workers()):
        connections = queued(server, map(tiny.picture, COLOURS))
        for leaving in connections[3:8:2]:
            leaving.close()
    for place in (0, 1, 2, 4, 6, 8):
        assert label(final_answer(connections[place])) == COLOURS[place]


def test_a_batch_runs_in_groups_on_every_route(server, groups):
    images = [noise(size=(20 + n, 30)) for n in range(12)]
    alone = [server.classify(image, embedding="true").json() for image in images]
    files = [("image", image) for image in images]
    results = server.client.post("/classify/batch?embedding=true", files=files).json()["results"]
    assert results == [{key: each[key] for key in ("predictions", "embedding")} for each in alone]
    assert max(groups()) == 4

    def logits(some):
        data = [base64.b64encode(image).decode() for image in some]
        tensor = {"name": "x", "datatype": "BYTES", "shape": [len(some)], "data": data}
        answer = server.client.post(
            "/v2/models/tiny/infer", content=json.dumps({"inputs": [tensor]})
        )
        return answer.json()["outputs"][0]["data"]

    before = len(groups())
    assert logits(images) == np.concatenate([logits([image]) for image in images]).tolist()
    assert max(groups()[before:]) == 4


def test_regions_run_in_groups(server, groups):
    crops, before = ["0,0,30,30", "30,0,30,30", "500,0,9,9", "60,0,30,30"] * 3, runs(server)
    results = server.client.post("/classify/batch", content=STRIPES, params={"crop": crops}).json()
    found = [each.get("code") or each["predictions"][0]["label"] for each in results["results"]]
    assert found == ["red", "green", "invalid_parameter", "blue"] * 3
    assert sum(groups()) == runs(server) - before == 9 and max(groups()) == 3
