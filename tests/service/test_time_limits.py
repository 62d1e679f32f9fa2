"""The upload timeout and the deadline, over HTTP and gRPC."""

import base64
import json
import queue
from contextlib import suppress

from tests.service.clients import (
    RED,
    answer,
    assert_refused,
    connect,
    final_answer,
    frozen,
    label,
    upload,
)
from tests.service.grpc_clients import photos, refusal, stub_for
from tests.service.harness import wait_for

SETTINGS = {"workers": 1, "grpc_port": 0, "upload_timeout": 0.8, "deadline": 1}


def test_over_http(server):
    silent, in_head = connect(server), connect(server, b"POST /classify HTTP/1.1\r\nHo")
    in_body, refused = upload(server, RED[:20], len(RED)), upload(server, b"x", 1 << 40)
    with frozen(server.workers()):
        for late in [upload(server), upload(server)]:
            assert_refused(final_answer(late), 504, "deadline_exceeded", "1 s")
        assert server.metric("convlet_queue_depth") == 0
    assert_refused(answer(in_head), 408, "upload_timeout", "headers")
    assert_refused(answer(in_body), 408, "upload_timeout", "0.8 s")
    assert_refused(answer(refused), 413, "body_too_large")
    for connection in (silent, in_head, in_body, refused):
        with connection, suppress(ConnectionResetError):
            assert connection.recv(1) == b""
    wait_for(lambda: server.classify(RED).status_code == 200)


def test_over_grpc(server):
    infer, never = "/inference.GRPCInferenceService/ModelInfer", queue.Queue()
    with stub_for(server) as stub, frozen(server.workers()):
        stalled = stub.channel.stream_unary(infer).future(iter(never.get, None))
        assert refusal(stub.ModelInfer, photos())[:2] == ("DEADLINE_EXCEEDED", "deadline_exceeded")
        assert refusal(stalled.result)[:2] == ("DEADLINE_EXCEEDED", "upload_timeout")
        never.put(None)
    wait_for(lambda: server.classify(RED).status_code == 200)


def test_a_batch_ends_at_its_deadline_or_when_its_client_leaves(server):
    body = json.dumps({"images": [base64.b64encode(RED).decode()] * 30})
    head = f"POST /classify/batch HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n"
    request, left = (head + body).encode(), server.metric("convlet_requests_total", status="499")
    with frozen(server.workers()):
        assert_refused(final_answer(connect(server, request)), 504, "deadline_exceeded")
        with connect(server, request):
            wait_for(lambda: server.metric("convlet_queue_depth") >= 2)
        wait_for(lambda: server.metric("convlet_requests_total", status="499") > left, 10)
    assert label(server.classify(RED)) == "red"
    assert server.metric("convlet_queue_depth") == server.metric("convlet_queue_bytes") == 0
