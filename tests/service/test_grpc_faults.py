"""Over gRPC, faults end as they do over HTTP."""

import queue
import signal
from contextlib import contextmanager

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tritonclient.grpc import service_pb2

from tests import tiny
from tests.service.clients import frozen, sending
from tests.service.grpc_clients import label, photos, refusal, stub_for
from tests.service.harness import Server, wait_for

SETTINGS = {
    "grpc_port": 0,
    "workers": 1,
    "queue_length": 3,
    "queue_bytes": "64MiB",  # so that only two messages are read at once
    "upload_timeout": 100,
    "deadline": 100,
}


@pytest.fixture
def stub(server):
    with stub_for(server) as stub:
        yield stub
        assert label(stub.ModelInfer(photos())) == "red"
    wait_for(lambda: server.metric("convlet_queue_bytes") == 0, 10)


@contextmanager
def traffic(stub):
    """Yields a list that gains each answer's version and label. Any failure is raised."""
    answers = []

    def send(_, stop):
        while not stop.wait(0.005):
            response = stub.ModelInfer(photos(), timeout=120)
            answers.append((response.model_version, label(response)))

    with sending(send, 2):
        yield answers


def runs(server):
    return server.client.get("/models/tiny").json()["runs"]


def test_a_killed_worker_fails_no_call(server, stub):
    with traffic(stub) as answers:
        wait_for(lambda: answers)
        server.workers()[0].kill()
        wait_for(lambda: server.metric("convlet_worker_restarts_total"))
        before = len(answers)
        wait_for(lambda: len(answers) > before + 5)
    assert {found for _, found in answers} == {"red"}


def test_overload_is_refused_at_once_and_the_rest_are_answered(server, stub):
    with frozen(server.workers()):
        waiting = [stub.ModelInfer.future(photos()) for _ in range(4)]
        wait_for(lambda: server.metric("convlet_queue_depth") == 3)
        assert refusal(stub.ModelInfer, photos())[:2] == ("UNAVAILABLE", "overloaded")
    assert [label(each.result()) for each in waiting] == ["red"] * 4


@pytest.mark.parametrize(("timeout", "status"), [(None, "499"), (0.8, "504")])
def test_a_call_whose_client_left_or_ran_out_of_time_is_never_run(server, stub, timeout, status):
    before = runs(server)
    with frozen(server.workers()):
        running = stub.ModelInfer.future(photos())
        wait_for(lambda: server.metric("convlet_workers_busy"))
        leaving = stub.ModelInfer.future(photos(), timeout=timeout)
        if not timeout:
            wait_for(lambda: server.metric("convlet_queue_depth"))
            leaving.cancel()
        wait_for(lambda: server.metric("convlet_requests_total", status=status), 20)
        assert server.metric("convlet_queue_depth") == 0
    assert label(running.result()) == label(stub.ModelInfer(photos())) == "red"
    assert runs(server) == before + 2


def test_stalled_uploads_shut_out_neither_probes_nor_other_calls(stub):
    never, infer = queue.Queue(), "/inference.GRPCInferenceService/ModelInfer"
    stalled = [stub.channel.stream_unary(infer).future(iter(never.get, None)) for _ in range(3)]
    health = health_pb2_grpc.HealthStub(stub.channel)
    assert health.Check(health_pb2.HealthCheckRequest(), timeout=30).status == 1
    assert stub.ModelReady(service_pb2.ModelReadyRequest(name="tiny"), timeout=30).ready
    assert label(stub.ModelInfer(photos(), timeout=30)) == "red"
    assert wait_for(lambda: [c for c in stalled if c.done()])[0].code().name == "UNAVAILABLE"
    for _ in stalled:
        never.put(None)


def test_a_swap_and_then_a_drain_fail_no_call(models):
    settings = {**SETTINGS, "watch_interval": 0.05, "lame_duck": 2}
    with Server("--models", models, **settings) as server, stub_for(server) as stub:
        with traffic(stub) as answers:
            wait_for(lambda: answers)
            tiny.write_onnx(models / "tiny/tiny.onnx", shift=1)
            wait_for(lambda: answers[-1][1] == "green")
        assert len(set(answers)) == len(dict(answers)) == 2

        watch = health_pb2_grpc.HealthStub(stub.channel).Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        with frozen(server.workers()):
            server.process.send_signal(signal.SIGTERM)
            assert [each.status for each in watch] == [health_pb2.HealthCheckResponse.NOT_SERVING]
            assert not stub.ServerReady(service_pb2.ServerReadyRequest()).ready
            accepted = stub.ModelInfer.future(photos())  # as a lame duck

            def is_closed():
                live = stub.ServerLive.future(service_pb2.ServerLiveRequest())
                return live.code() != grpc.StatusCode.OK

            wait_for(is_closed, 20)
        assert label(accepted.result()) == "green"
        assert server.process.wait(30) == 0
        assert all(line.startswith("{") for line in server.log_file.read_text().splitlines())
