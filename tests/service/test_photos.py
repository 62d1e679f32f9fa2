"""Regions, raw frames, JSON and warnings: what every route for photos takes."""

import base64
import io
import json

import cv2
import numpy as np
import pytest
from PIL import Image

from tests import tiny
from tests.service.clients import RED, STRIPES, assert_refused, label, noise

ROUTES = ["/classify", "/classify/batch", "/embed", "/explain"]
TEXT = base64.b64encode(RED).decode()
SETTINGS = {"api_key": "key", "max_body": "1MiB", "max_pixels": 100_000}


@pytest.mark.parametrize(
    ("crop", "colour"),
    [("0,0,30,30", "red"), ("30.4,0,30,30", "green"), ("70,-5,999,999", "blue")],
)
def test_crop_in_the_query_the_form_or_json(server, crop, colour):
    post, text = server.client.post, base64.b64encode(STRIPES).decode()
    assert label(server.classify(STRIPES, crop=crop)) == colour
    assert label(post("/classify", files={"image": STRIPES}, data={"crop": crop})) == colour
    for given in (crop, json.loads(f"[{crop}]")):
        assert label(post("/classify", json={"image": text, "crop": given})) == colour


@pytest.mark.parametrize("format", ["rgb", "bgr", "i420", "nv12"])
def test_raw_frames(server, format):
    rgb = np.asarray(Image.open(io.BytesIO(STRIPES)))
    planes = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420).ravel()
    luma, chroma = np.split(planes, [90 * 30])
    nv12 = np.concatenate([luma, chroma.reshape(2, -1).T.ravel()])
    raw = {"rgb": rgb, "bgr": rgb[..., ::-1], "i420": planes, "nv12": nv12}[format].tobytes()
    frame = f"90x30:{format}"
    for left, colour in zip((1, 31, 61), tiny.LABELS, strict=True):
        assert label(server.classify(raw, frame=frame, crop=f"{left},1,28,29")) == colour
    document = {"image": base64.b64encode(raw).decode(), "frame": frame, "crop": "30,0,30,30"}
    assert label(server.client.post("/classify", json=document)) == "green"


@pytest.mark.parametrize(
    ("format", "pixels", "color", "expected"),
    [
        ("rgbx", (200, 90, 30, 255) * 2, "", (200, 90, 30)),
        ("bgrx", (30, 90, 200, 255) * 2, "", (200, 90, 30)),
        # Yellow in each standard's 75% colour bars.
        ("yuyv", (162, 44, 162, 142), "", (191, 191, 0)),
        ("yuyv", (168, 44, 168, 136), "bt709", (191, 191, 0)),
        ("yuyv", (169, 33, 169, 144), "jpeg", (191, 191, 0)),
    ],
)
def test_stride_and_color_in_the_query_the_form_or_json(server, format, pixels, color, expected):
    raw = (bytes(pixels) * 4).ljust(64, b"\0") * 8
    given = {"frame": f"8x8:{format}", "stride": 64, "color": color, "heat": "false"}
    for how in (
        {"content": raw, "params": given},
        {"files": {"image": raw}, "data": given},
        {"json": {"image": base64.b64encode(raw).decode(), **given}},
    ):
        response = server.client.post("/explain", **how)
        assert response.status_code == 200 and "x-warnings" not in response.headers, response.text
        assert np.abs(np.array(Image.open(io.BytesIO(response.content)), int) - expected).max() <= 2


def test_stride_and_color_need_a_frame(server):
    [warning] = server.classify(RED, color="red").json()["warnings"]
    assert "'color' needs 'frame'" in warning
    for name in ("stride", "color"):
        response = server.classify(bytes(64), frame="8x8:gray", **{name: "7"})
        assert_refused(response, 422, "invalid_parameter", f"{name} is '7'")


def test_blank_parameters_count_as_none(server):
    blanks = {"model": "", "frame": "", "top_k": "", "crop": ["", "0,0,9,9"]}
    assert label(server.client.post("/classify", json={"image": TEXT}, params=blanks)) == "red"


LONG_TEXT = base64.encodebytes(noise("PNG", (200, 200))).decode()
LONG_JSON = json.dumps({"note": '"\\' * 999, "image": LONG_TEXT, "by": "🦓"}, ensure_ascii=False)


@pytest.mark.parametrize(
    "body",
    [
        LONG_JSON.encode(),
        LONG_JSON.encode("utf-16"),
        LONG_JSON.replace("/", r"\/").replace("+", r"\u002B").encode(),
        ('{"image": "' + "".join(rf"\u{ord(c):04x}" for c in LONG_TEXT) + '"}').encode(),
    ],
    ids=["line breaks", "utf-16", "as PHP and .NET", "all escaped"],
)
def test_a_long_image_however_json_writes_it(server, body):
    headers = {"content-type": "application/json"}
    answer = server.client.post("/classify", content=body, headers=headers).json()
    expected = server.classify(base64.b64decode(LONG_TEXT)).json()
    assert answer["predictions"] == expected["predictions"]


def test_a_frame_may_start_as_json_does(server):
    assert server.classify(b"{" * 64, frame="8x8:gray").status_code == 200


@pytest.mark.parametrize(
    "how",
    [
        {"json": {"image": TEXT, "model": "tiny", "top_k": 1, "crop": None}},
        {"json": {"image": f"data:image/png;base64,{TEXT}"}},
        {"json": {"image": base64.urlsafe_b64encode(RED).decode().rstrip("=")}},
        {
            "content": b'{"image": "%s"}' % base64.encodebytes(RED)
        },  # as curl -d with $(base64 a.png)
        {"content": json.dumps({"image": TEXT}).encode("utf-8-sig")},
        {"content": RED, "headers": {"content-type": "application/json"}},
    ],
)
def test_json(server, how):
    response = server.client.post("/classify", **how)
    assert label(response) == "red" and "warnings" not in response.json()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("how", "status", "code", "words"),
    [
        ({"content": RED, "params": {"crop": "1,2,3"}}, 422, "invalid_parameter", "x,y,w,h"),
        ({"content": RED, "params": {"crop": "0,0,0,nan"}}, 422, "invalid_parameter", "x,y,w,h"),
        ({"content": RED, "params": {"frame": "big"}}, 422, "invalid_parameter", "1280x720:nv12"),
        ({"json": {"image": TEXT, "model": 3}}, 422, "invalid_parameter", "model"),
        ({"json": {"image": TEXT, "model": "nope"}}, 404, "unknown_model", "nope"),
        ({"json": {"photo": TEXT}}, 400, "missing_image", "'photo'"),
        ({"json": {"image": ""}}, 400, "missing_image", "empty"),
        ({"json": {"image": 7}}, 400, "bad_request", "base64"),
        ({"json": {"image": [0] * 20_000}}, 400, "bad_request", "values"),
        ({"json": [TEXT]}, 400, "bad_request", "object"),
        ({"content": b'{"image": '}, 400, "bad_request", "not valid JSON"),
        ({"content": b'{"image": "' + b"A" * 2000}, 400, "bad_request", "does not end"),
        ({"content": b'{"image": "%s\\q"}' % (b"A" * 2000)}, 400, "bad_request", "escape"),
        ({"content": b'{"a":' + b"[" * 9000}, 400, "bad_request", "not valid JSON"),
        ({"content": bytes(2**20 + 1)}, 413, "body_too_large", "1 MiB"),
        ({"content": RED, "headers": {"authorization": "Bearer x"}}, 401, "unauthorized", "key"),
    ],
)
def test_bad_requests(server, route, how, status, code, words):
    assert_refused(server.client.post(route, **how), status, code, words)


@pytest.mark.parametrize("route", ["/classify", "/embed", "/explain"])
@pytest.mark.parametrize(
    ("how", "status", "code", "words"),
    [
        ({"content": RED, "params": {"crop": "40,0,5,5"}}, 422, "invalid_parameter", "40 x 30"),
        ({"content": RED, "params": {"crop": ["0,0,5,5"] * 2}}, 422, "invalid_parameter", "batch"),
        ({"content": bytes(9), "params": {"frame": "4x2:nv12"}}, 422, "invalid_parameter", "12 b"),
        (
            {"content": bytes(160_000), "params": {"frame": "400x400:gray"}},
            *(413, "image_too_large", "400 x 400"),
        ),
        ({"json": {"image": "not base64!"}}, 400, "bad_request", "not valid base64"),
        ({"json": {"image": "https://example.com/a.png"}}, 400, "bad_request", "does not fetch"),
    ],
)
def test_bad_images(server, route, how, status, code, words):
    assert_refused(server.client.post(route, **how), status, code, words)


def test_unknown_parameters_get_a_warning(server):
    [warning] = server.classify(RED, topk=1).json()["warnings"]
    assert "'topk'" in warning and "'top_k'" in warning
    response = server.client.post("/embed", files={"image": RED}, data={"Corp": "1"})
    assert "'crop'" in response.json()["warnings"][0]
    response = server.client.post("/explain", content=RED, params={"hé\nat": "0"})
    assert "'heat'" in json.loads(response.headers["x-warnings"])[0]
    many = dict.fromkeys(map(str, range(1000)), 1)
    assert len(server.classify(RED, **many).json()["warnings"]) == 10


def test_every_route_is_counted_and_gives_its_budget_back(server):
    for route in ROUTES:
        before = server.metric("convlet_requests_total", model="tiny", status="200")
        assert "inference;dur=" in server.client.post(route, content=RED).headers["server-timing"]
        assert server.metric("convlet_requests_total", model="tiny", status="200") == before + 1
    assert server.metric("convlet_queue_bytes") == 0


def test_predictions_are_counted_even_below_the_threshold(server):
    def counts():
        greens = server.metric("convlet_predictions_total", model="tiny", label="green")
        return np.array([greens, server.metric("convlet_top_score_bucket", le="0.5")])

    before, murky = counts(), tiny.picture((10, 20, 10))
    assert server.classify(murky, threshold=0.9).json()["predictions"] == []
    server.client.post("/classify/batch", files=[("image", tiny.picture("lime"))] * 2)
    assert list(counts() - before) == [3, 1]
