import gzip
import re
import zlib
from urllib.parse import urljoin

import pytest

from tests import tiny
from tests.service.clients import RED, assert_refused, label, noise


def test_answer_has_the_documented_shape(server):
    response = server.client.post("/classify", files={"image": ("a.png", RED)})
    body = response.json()
    assert list(body) == ["model", "version", "predictions", "blank", "timing_ms"]  # one colour
    assert (body["model"], body["version"]) == ("tiny", server.models()["tiny"]["version"])
    assert body["predictions"][0] == {"index": 0, "label": "red", "score": pytest.approx(1, 1e-3)}
    *stages, total = body["timing_ms"].values()
    assert list(body["timing_ms"]) == ["queue", "decode", "preprocess", "inference", "total"]
    assert 0 < sum(stages) < total
    timing = dict(re.findall(r"(\w+);dur=([\d.]+)", response.headers["server-timing"]))
    assert float(timing["inference"]) == body["timing_ms"]["inference"]


@pytest.mark.parametrize(
    "how",
    [
        {"files": {"file": ("wrong.txt", RED, "text/plain")}},
        {"files": {"image": (None, RED)}},
        {"files": {"file": ("", b""), "image": RED}},
        {"content": RED},
        {"content": RED, "headers": {"content-type": "application/x-www-form-urlencoded"}},
        {"content": RED, "headers": {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c"}},
        {"content": [RED[:10], RED[10:]]},
        {"content": gzip.compress(RED), "headers": {"content-encoding": "gzip"}},
        {"content": zlib.compress(RED), "headers": {"content-encoding": "deflate"}},
        {
            "content": gzip.compress(RED[:9]) + gzip.compress(RED[9:]),
            "headers": {"content-encoding": "gzip"},
        },
    ],
)
def test_ways_to_send_an_image(server, how):
    assert label(server.client.post("/classify", **how)) == "red"


def test_a_gzip_body_of_many_steps_arrives_whole(server):
    body = gzip.compress(tiny.picture("blue", (1024, 1024), "BMP"))
    headers = {"content-encoding": "gzip"}
    assert label(server.client.post("/classify", content=body, headers=headers)) == "blue"


@pytest.mark.parametrize("place", ["params", "data"])
@pytest.mark.parametrize(
    ("options", "count"),
    [({"top_k": 2}, 2), ({"top_k": 10**30}, 3), ({"threshold": 0.5, "model": "tiny"}, 1)],
)
def test_options_in_the_query_or_the_form(server, place, options, count):
    response = server.client.post("/classify", files={"image": RED}, **{place: options})
    assert len(response.json()["predictions"]) == count


FORM = {"content-type": "multipart/form-data; boundary=b"}
PART = b'--b\r\nContent-Disposition: form-data; name="image"\r\n\r\n' + RED
GZIP = {"content-encoding": "gzip"}


@pytest.mark.parametrize(
    ("how", "status", "code", "words"),
    [
        ({"files": {"image": b"Dear diary\n"}}, 415, "unsupported_image", "text"),
        ({}, 400, "missing_image", "empty"),
        ({"content": noise("JPEG")[:3000]}, 422, "damaged_image", "cut off"),
        ({"content": RED, "params": {"model": "nope"}}, 404, "unknown_model", "'nope'"),
        ({"files": {"image": RED}, "data": {"model": "nope"}}, 404, "unknown_model", "tiny"),
        ({"content": RED, "params": {"top_k": -1}}, 422, "invalid_parameter", "top_k"),
        ({"content": RED, "params": {"top_k": "x"}}, 422, "invalid_parameter", "top_k"),
        ({"content": RED, "params": {"threshold": "nan"}}, 422, "invalid_parameter", "threshold"),
        ({"files": {"photo": RED}}, 400, "missing_image", "'photo'"),
        ({"files": {"image": RED, "file": RED}}, 400, "bad_request", "2 images"),
        ({"files": [("x", b"")] * 100}, 400, "bad_request", "fields"),
        ({"content": PART, "headers": FORM}, 400, "bad_request", "closing boundary"),
        ({"content": b"--b\r\n\x00", "headers": FORM}, 400, "bad_request", "malformed"),
        ({"headers": {"content-type": "multipart/form-data"}}, 400, "bad_request", "boundary"),
        ({"content": RED, "headers": GZIP}, 400, "bad_request", "damaged"),
        ({"content": gzip.compress(RED)[:-5], "headers": GZIP}, 400, "bad_request", "cut off"),
        ({"headers": {"content-encoding": "br"}}, 415, "unsupported_encoding", "'br'"),
    ],
)
def test_refusal_names_the_cause_and_the_next_request_succeeds(server, how, status, code, words):
    assert_refused(server.client.post("/classify", **how), status, code, words)
    assert label(server.classify(RED)) == "red"


def test_unknown_routes_get_the_same_kind_of_error(server):
    assert_refused(server.client.get("/nothing"), 404, "not_found", "/nothing")
    assert_refused(server.client.get("/models/nope"), 404, "unknown_model", "nope")
    response = server.client.get("/classify")
    assert_refused(response, 405, "method_not_allowed")
    assert response.headers["allow"] == "POST"


def test_every_awkward_image_is_classified(server, data):
    for path in (data / "images").rglob("*.*"):
        assert server.classify(path.read_bytes()).status_code == 200, path
    assert server.metric("convlet_worker_restarts_total") == 0


def test_model_details(server):
    server.classify(RED)
    details = server.client.get("/models/tiny").json()
    assert details.items() >= server.models()["tiny"].items()
    assert details["input"] == {"name": "image", "shape": [1, 3, 16, 16], "dtype": "float32"}
    assert (details["state"], details["classes"], details["error"]) == ("ready", 3, None)
    times = {step["name"]: step["mean_ms"] for step in details["steps"]}
    assert all(times[name] > 0 for name in tiny.CONVOLUTIONS)


def test_request_id_reaches_the_answer_and_the_log(server):
    response = server.client.post("/classify", content=RED, headers={"x-request-id": "abc-1"})
    assert response.headers["x-request-id"] == "abc-1"
    [line] = [line for line in server.log() if line.get("request_id") == "abc-1"]
    assert line.items() >= {"path": "/classify", "status": 200, "model": "tiny"}.items()


def test_odd_names_stay_text_in_the_log(server):
    response = server.client.get('/x%0A{"level":"forged"}', headers={"x-request-id": '"<b>'})
    assert re.fullmatch("[0-9a-f]{16}", response.headers["x-request-id"])
    assert server.log()[-1]["path"] == '/x\n{"level":"forged"}'


@pytest.mark.parametrize(
    "path", ["/", "/docs", "/models", "/models/tiny", "/metrics", "/readyz", "/v2/health/live"]
)
def test_head_is_get_without_the_body(server, path):
    response = server.client.head(path)
    assert (response.status_code, response.content) == (200, b"")
    assert response.headers["content-type"] == server.client.get(path).headers["content-type"]


def test_api_reference_works_behind_a_prefix(server):
    page = "http://proxy/prefix/docs"
    links = re.findall(r"""(?:href="|src="|url: ')([^"']+)""", server.client.get("/docs").text)
    assert len(links) == 4
    for link in links:
        assert (resolved := urljoin(page, link)).startswith("http://proxy/prefix/")
        assert server.client.get(resolved.removeprefix("http://proxy/prefix")).status_code == 200
    [base] = server.client.get("/openapi.json").json()["servers"]
    assert urljoin(page, base["url"]) == "http://proxy/prefix/"
