import gzip
import io
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from PIL import Image

from tests import tiny
from tests.service.clients import (
    RED,
    answer,
    assert_refused,
    connect,
    final_answer,
    frozen,
    label,
    noise,
    upload,
)
from tests.service.harness import wait_for

SETTINGS = {
    "workers": 1,
    "max_body": "4MiB",
    "max_pixels": 20_000_000,
    "decode_memory": "40MiB",
    "queue_length": 3,
    "queue_bytes": "8MiB",
}
MIB = 1 << 20


def depth(server):
    return server.metric("convlet_queue_depth") + server.metric("convlet_workers_busy")


@pytest.mark.parametrize(
    "how",
    [
        {"content": bytes(4 * MIB + 1)},
        {"content": [bytes(MIB)] * 5},
        {"content": gzip.compress(bytes(100 * MIB), 1), "headers": {"content-encoding": "gzip"}},
    ],
    ids=["declared", "streamed", "inflated"],
)
@pytest.mark.parametrize("path", ["/classify", "/v2/models/tiny/infer"])
def test_body_limit(server, how, path):
    assert_refused(server.client.post(path, **how), 413, "body_too_large", "4 MiB")
    assert label(server.classify(RED)) == "red"


def test_early_refusal_reaches_a_client_that_sends_everything_first(server):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # "Connection: close"
    with pytest.raises(urllib.error.HTTPError, match="413"):
        opener.open(f"{server.url}/classify", bytes(40 * MIB))


def test_oversized_body_is_refused_before_it_is_sent(server):
    asking = upload(server, b"", 5 * MIB, "Expect: 100-continue\r\n")
    with asking:
        assert asking.recv(12) == b"HTTP/1.1 413"


def test_connection_is_not_reused_after_a_body_that_was_never_asked_for(server):
    with upload(server, b"", 5 * MIB, "Expect: 100-continue\r\n") as asking:
        assert answer(asking).headers["connection"] == "close"
        asking.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
        asking.settimeout(10)
        assert asking.recv(1) == b""


@pytest.mark.parametrize("length", ["0 ", "00\t", "0" * 5000], ids=["space", "tab", "long"])
def test_oddly_written_length(server, length):
    assert_refused(final_answer(upload(server, b"", length)), 400, "missing_image")


def test_pixel_and_memory_limits(server):
    file = io.BytesIO()
    Image.new("1", (5000, 5000)).save(file, "PNG")
    assert_refused(server.classify(file.getvalue()), 413, "image_too_large", "20 megapixels")
    reducible = tiny.picture("red", (5000, 5000), "JPEG")
    assert_refused(server.classify(reducible), 413, "image_too_large", "20 megapixels")
    large = tiny.picture("red", (4000, 3000))
    assert_refused(server.classify(large), 413, "image_too_large", "CONVLET_DECODE_MEMORY")
    assert label(server.classify(tiny.picture("red", (4000, 3000), "JPEG"))) == "red"
    assert label(server.classify(tiny.picture("blue", (100_000, 1)))) == "blue"


def test_images_that_borrow_memory_take_turns(server):
    pictures = [tiny.picture(colour, (2500, 2500)) for colour in tiny.LABELS]
    with ThreadPoolExecutor(3) as threads:
        assert tuple(map(label, threads.map(server.classify, pictures))) == tiny.LABELS


def test_uploads_never_touch_the_disk(server):
    picture, front = noise("BMP", (1000, 1000)), server.processes()[0]
    server.classify(RED)
    written, files = front.io_counters().write_bytes, {file.path for file in front.open_files()}
    with frozen(server.workers()), ThreadPoolExecutor(1) as threads:
        pending = threads.submit(server.client.post, "/classify", files={"image": picture})
        wait_for(lambda: depth(server) == 1)
        held = {file.path for file in front.open_files() if not file.path.startswith("/proc")}
        server.workers()[0].resume()
    assert pending.result().status_code == 200
    assert held <= files
    assert front.io_counters().write_bytes - written < MIB // 2


def test_full_queue_refuses_at_once_and_probes_still_answer(server):
    with frozen(server.workers()):
        accepted = [upload(server) for _ in range(4)]
        wait_for(lambda: depth(server) == 4)
        response = server.classify(RED)
        assert_refused(response, 503, "overloaded", "queue is full")
        assert response.headers["retry-after"] == "1"
        assert server.client.get("/healthz").status_code == 200
    assert [label(final_answer(connection)) for connection in accepted] == ["red"] * 4


def test_uploads_in_progress_count_against_the_queues_bytes(server):
    large = noise("BMP", (1000, 1000))
    stalled = [upload(server, large[:-1], len(large)) for _ in range(2)]
    wait_for(lambda: server.metric("convlet_queue_bytes") == 2 * (len(large) - 1))
    assert_refused(server.classify(large), 503, "overloaded", "uploads")
    assert label(server.classify(RED)) == "red"
    for connection in stalled:
        connection.close()
    wait_for(lambda: server.metric("convlet_queue_bytes") == 0)
    assert server.classify(large).status_code == 200


def test_stalled_uploads_take_no_place_in_the_queue(server):
    stalled = [upload(server, RED[:20], len(RED)) for _ in range(200)]
    assert label(server.classify(RED)) == "red"
    for connection in stalled:
        connection.sendall(RED[20:])
        assert label(final_answer(connection)) == "red"


def test_request_of_a_client_that_left_is_not_run(server):
    runs = server.client.get("/models/tiny").json()["runs"]
    with frozen(server.workers()):
        first = upload(server)
        wait_for(lambda: depth(server) == 1)
        with upload(server, headers="X-Request-Id: left\r\n"):
            wait_for(lambda: depth(server) == 2)
        wait_for(lambda: depth(server) == 1)
    assert label(final_answer(first)) == "red"
    assert server.client.get("/models/tiny").json()["runs"] == runs + 1
    assert [line["status"] for line in server.log() if line.get("request_id") == "left"] == [499]


def test_header_size(server):
    head = b"GET /healthz HTTP/1.1\r\nCookie: %s\r\n\r\n"
    assert final_answer(connect(server, head % (b"x" * 60_000))).status_code == 200
    assert_refused(final_answer(connect(server, head % (b"x" * 70_000))), 431, "headers_too_large")
    assert_refused(final_answer(connect(server, b"hello\r\n\r\n")), 400, "bad_request", "HTTP")


def test_refused_uploads_are_freed_while_their_clients_go_on_sending(server):
    before = server.metric("convlet_memory_bytes", process="front")
    head = b"POST /v2/models/tiny/infer HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n900000\r\n"
    with ExitStack() as stack:
        for _ in range(15):
            connection = stack.enter_context(connect(server, head + bytes(5 * MIB)))
            assert_refused(answer(connection), 413, "body_too_large")
        assert server.metric("convlet_memory_bytes", process="front") - before < 30 * MIB
