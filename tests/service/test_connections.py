"""Clients that pipeline, hoard connections or do not read."""

import base64
import re
import socket
from contextlib import ExitStack, suppress

import numpy as np
import onnx
from onnx import numpy_helper

from tests.service.clients import RED, answer, assert_refused, connect, label
from tests.service.harness import Server, wait_for

SETTINGS = {"workers": 1, "max_connections": 300, "log_requests": False}
MIB = 1 << 20
HEALTH = b"GET /healthz HTTP/1.1\r\n\r\n"


def front_memory(server):
    return server.metric("convlet_memory_bytes", process="front")


def is_closed(connection):
    connection.setblocking(False)
    try:
        while connection.recv(1 << 20):
            pass
    except BlockingIOError:
        return False
    except ConnectionError:
        pass
    return True


def test_pipelined_requests_are_answered_in_order(server):
    def post(number):
        head = b"POST /classify HTTP/1.1\r\nX-Request-Id: %d\r\n" % number
        if number % 2:
            return head + b"Content-Length: %d\r\n\r\n%s" % (len(RED), RED)
        return head + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(RED), RED)

    last = b"GET /healthz HTTP/1.1\r\nConnection: close\r\n\r\n"
    with connect(server, b"".join(post(n) + HEALTH * 5 for n in range(50)) + last) as connection:
        answers = connection.makefile("rb").read()
    assert re.findall(rb"HTTP/1.1 (\d+)", answers) == [b"200"] * 301
    assert re.findall(rb"x-request-id: (\d\d?)\r", answers) == [b"%d" % n for n in range(50)]


def test_pipelining_without_reading_takes_no_memory(server):
    before = front_memory(server)
    with connect(server) as connection:
        connection.settimeout(0.5)
        with suppress(TimeoutError):
            connection.sendall(b"GET /models HTTP/1.1\r\n\r\n" * 100_000)
        assert label(server.classify(RED)) == "red"
        assert front_memory(server) - before < 10 * MIB


def test_connections_that_hold_most_are_dropped(server):
    head = b"GET /healthz HTTP/1.1\r\n" + b"a:b\r\n" * 12_000  # each becomes three objects
    before = front_memory(server)
    with ExitStack() as stack:
        modest = stack.enter_context(connect(server))
        greedy = [stack.enter_context(connect(server, head)) for _ in range(60)]
        wait_for(lambda: sum(map(is_closed, greedy)) >= 50, 5)
        modest.sendall(HEALTH)
        assert answer(modest).status_code == 200
        assert front_memory(server) - before < 40 * MIB


def test_quietest_connection_makes_room(server):
    with ExitStack() as stack:
        quiet, lively = (stack.enter_context(connect(server, HEALTH)) for _ in range(2))
        assert answer(quiet).status_code == answer(lively).status_code == 200
        for _ in range(4):
            for _ in range(80):
                stack.enter_context(connect(server))
            lively.sendall(HEALTH)
            assert answer(lively).status_code == 200
        wait_for(lambda: is_closed(quiet), 5)
        assert label(server.classify(RED)) == "red"


def test_unread_answers_count_against_the_budget(models):
    model = onnx.load(file := models / "tiny/tiny.onnx")
    model.graph.initializer[2].CopyFrom(numpy_helper.from_array(np.ones((4000, 8), "f4"), "w3"))
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 4000
    onnx.save(model, file)
    (models / "tiny/labels.txt").write_text("".join(f"{n:0200}\n" for n in range(4000)))

    def ask(count):
        image = base64.b64encode(RED)
        body = (
            b'{"inputs": [{"name": "x", "datatype": "BYTES", "shape": [%d], "data": [%s]}],'
            b'"outputs": [{"name": "logits", "parameters": {"classification": 4000}}]}'
        ) % (count, b",".join([b'"%s"' % image] * count))
        head = b"POST /v2/models/tiny/infer HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(body)
        return connect(server, head + body)

    settings = {"workers": 1, "queue_bytes": "24MiB", "max_body": "1MiB", "upload_timeout": 3}
    with Server("--models", models, **settings) as server:
        with ask(16) as unread:
            assert unread.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200"
            assert server.metric("convlet_queue_bytes") > 13e6
            with ask(16) as second:
                assert_refused(answer(second), 503, "overloaded", "answers")
            assert server.classify(RED).status_code == 200
            wait_for(lambda: server.metric("convlet_queue_bytes") == 0, 20)
        with ask(16) as patient:
            assert len(answer(patient).json()["outputs"][0]["data"]) == 16 * 4000
        with ask(32) as greedy:
            assert_refused(answer(greedy), 400, "bad_request", "24 MiB")
