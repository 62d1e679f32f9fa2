"""/classify/batch, and how batches share the workers."""

import base64
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests import tiny
from tests.image.samples import huge_jpeg
from tests.service import grpc_clients
from tests.service.clients import RED, STRIPES, assert_refused, frozen, label, noise
from tests.service.harness import Server, wait_for

BATCH = "/classify/batch"
INVALID = "invalid_parameter"
SETTINGS = {"max_batch": 40, "grpc_port": 0}


def outcomes(response):
    assert response.status_code == 200, response.text
    return [r.get("code") or r["predictions"][0]["label"] for r in response.json()["results"]]


def test_results_come_in_order_and_a_bad_image_fails_alone(server):
    images = [*map(tiny.picture, tiny.LABELS), b"Dear diary\n", b"", noise("JPEG")[:3000]] * 6
    expected = [*tiny.LABELS, "unsupported_image", "damaged_image", "damaged_image"] * 6
    response = server.client.post(BATCH, files=[("image", image) for image in images])
    assert outcomes(response) == expected
    body = response.json()
    assert list(body) == ["model", "version", "results", "timing_ms"]
    alone = server.classify(RED).json()
    assert body["results"][0] == {"predictions": alone["predictions"], "blank": True}
    assert body["results"][3] == server.classify(images[3]).json()
    texts = [base64.b64encode(image).decode() for image in images]
    response = server.client.post(BATCH, json={"images": [*texts, "?"], "top_k": 1})
    assert outcomes(response) == [*expected, "bad_request"]


def test_regions_of_one_image(server):
    crops = ["0,0,30,30", "30,0,30,30", "90,0,30,30", "60,0,30,30", "0,0,9,9"] * 7
    expected = ["red", "green", "invalid_parameter", "blue", "red"] * 7
    post = server.client.post
    assert outcomes(post(BATCH, content=STRIPES, params={"crop": crops})) == expected
    assert outcomes(post(BATCH, files={"image": STRIPES}, data={"crop": crops})) == expected
    boxes = [json.loads(f"[{crop}]") for crop in crops]
    document = {"image": base64.b64encode(STRIPES).decode(), "crop": boxes}
    assert outcomes(post(BATCH, json=document)) == expected
    damaged = post(BATCH, content=STRIPES[:60], params={"crop": crops})
    assert outcomes(damaged) == ["damaged_image"] * 35


@pytest.mark.parametrize("bad", ["10,10,0,50", "", "1,2,3", "nan,0,5,5"])
def test_a_bad_crop_fails_alone_and_in_its_place(server, bad):
    crops, post = [bad, "0,0,30,30", bad, "60,0,30,30", bad], server.client.post
    for response in (
        post(BATCH, content=STRIPES, params={"crop": crops}),
        post(BATCH, files={"image": STRIPES}, data={"crop": crops}),
        post(BATCH, json={"image": base64.b64encode(STRIPES).decode(), "crop": crops}),
    ):
        assert outcomes(response) == [INVALID, "red", INVALID, "blue", INVALID]
        assert "x,y,w,h" in response.json()["results"][2]["error"]


@pytest.mark.parametrize("bad", [None, [], [10, 10, -5, 5], {"x": 1}, 7], ids=str)
def test_so_does_any_other_value_in_json(server, bad):
    document = {"image": base64.b64encode(STRIPES).decode(), "crop": [bad, [30, 0, 30, 30]]}
    assert outcomes(server.client.post(BATCH, json=document)) == [INVALID, "green"]


def test_a_null_image_fails_alone(server):
    document = {"images": [None, base64.b64encode(RED).decode()]}
    assert outcomes(server.client.post(BATCH, json=document)) == ["damaged_image", "red"]


def test_a_json_batch_costs_the_front_what_the_budget_counts(models):
    def peak():
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])

    text = base64.b64encode(tiny.picture("red", (700, 700), "BMP")).decode()
    body = json.dumps({"images": [text] * 15, "note": "🦓"}, ensure_ascii=False).encode()
    with Server("--models", models, workers=1) as server:
        assert outcomes(server.client.post(BATCH, json=as_batch(1)[1])) == ["red"]
        before = peak()
        assert outcomes(server.client.post(BATCH, content=body)) == ["red"] * 15
        spaces = '{"image": "🦓"'.encode().ljust(len(body)) + b"}"
        assert_refused(server.client.post(BATCH, content=spaces), 400, "bad_request", "beside")
        assert peak() - before < len(body) + (12 << 20)  # the allocator keeps up to 8 MiB


def test_a_200_megapixel_jpeg_over_http_and_grpc(server):
    assert label(server.classify(photo := huge_jpeg("blue"))) == "blue"
    with grpc_clients.stub_for(server) as stub:
        assert grpc_clients.label(stub.ModelInfer(grpc_clients.photos(photo))) == "blue"


def test_one_crop_serves_every_image(server):
    response = server.client.post(BATCH, files=[("image", STRIPES)] * 2, data={"crop": "60,0,9,9"})
    assert outcomes(response) == ["blue", "blue"]


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ({"files": [("image", RED)] * 41}, "limit of 40"),
        ({"files": [("image", RED)] * 500}, "limit of 40"),
        ({"json": {"images": ["AAAA"] * 41}}, "limit of 40"),
        ({"content": RED, "params": {"crop": ["0,0,5,5"] * 41}}, "limit of 40"),
        ({"files": [("image", RED)] * 2, "params": {"crop": ["0,0,5,5"] * 2}}, "one crop"),
    ],
)
def test_too_many_items(server, how, words):
    assert_refused(server.client.post(BATCH, **how), 400, "bad_request", words)


def as_batch(count):
    return BATCH, {"images": [base64.b64encode(RED).decode()] * count}


def as_infer(count):
    tensor = {"name": "x", "datatype": "BYTES", "shape": [count]}
    return "/v2/models/tiny/infer", {"inputs": [tensor | {"data": as_batch(count)[1]["images"]}]}


@pytest.mark.parametrize("kind", [as_batch, as_infer])
def test_a_batch_spreads_over_the_workers(server, kind):
    """With either worker held still, the other runs all that it was not given."""
    path, document = kind(40)
    runs = server.client.get("/models/tiny").json()["runs"]
    stuck = []
    for worker in server.workers():
        with ThreadPoolExecutor(1) as thread, frozen([worker]):
            sent = thread.submit(server.client.post, path, json=document)
            time.sleep(0.3)
            stuck.append(not sent.done())
        assert sent.result().status_code == 200
    assert stuck == [True, True]
    assert server.client.get("/models/tiny").json()["runs"] == runs + 80


def test_a_single_request_waits_for_only_a_few_of_a_batch(server):
    path, document = as_batch(40)
    with ThreadPoolExecutor(2) as threads, frozen(server.workers()):
        batch = threads.submit(server.client.post, path, json=document)
        wait_for(lambda: server.metric("convlet_queue_depth") == 2)
        single = threads.submit(server.classify, tiny.picture("blue"))
        wait_for(lambda: server.metric("convlet_queue_depth") == 3)
    assert (label(single.result()), outcomes(batch.result())) == ("blue", ["red"] * 40)
