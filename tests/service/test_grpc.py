"""The Open Inference Protocol over gRPC, against Triton's clients and gRPC's health client."""

import asyncio
import subprocess
import sys

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio
import tritonclient.http as triton_http
from grpc_health.v1 import health_pb2, health_pb2_grpc
from hypothesis import given
from hypothesis import strategies as st
from tritonclient.grpc import service_pb2

from tests import tiny
from tests.service.clients import RED, noise, plant
from tests.service.grpc_clients import OPTIONS, label, photos, refusal, stub_for
from tests.service.harness import wait_for

SETTINGS = {"grpc_port": 0, "max_body": "1MiB", "max_batch": 4}
X = np.random.default_rng(0).random((2, 3, 16, 16), np.float32)
PHOTOS = np.array([RED, noise(), tiny.picture("blue", format="JPEG")], object)


@pytest.fixture(scope="module")
def stub(server):
    with stub_for(server) as stub:
        yield stub


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.grpc_address, channel_args=OPTIONS) as client:
        yield client


def arguments(module, array, classes=0):
    tensor = module.InferInput("image", array.shape, "BYTES" if array.dtype == object else "FP32")
    tensor.set_data_from_numpy(array)
    outputs = [module.InferRequestedOutput("logits", class_count=classes)]
    return {"model_name": "tiny", "inputs": [tensor], "outputs": outputs, "request_id": "seven"}


def over_http(server, array, classes=0):
    with triton_http.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        return client.infer(**arguments(triton_http, array, classes)).as_numpy("logits")


def test_health_metadata_config_and_index_are_those_of_http(server, client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.get_server_metadata(as_json=True) == server.client.get("/v2").json()
    expected = service_pb2.ModelMetadataResponse(**server.client.get("/v2/models/tiny").json())
    assert client.get_model_metadata("tiny") == expected
    config = server.client.get("/v2/models/tiny/config").json()
    assert client.get_model_config("tiny") == service_pb2.ModelConfigResponse(config=config)
    index = server.client.post("/v2/repository/index").json()
    assert client.get_model_repository_index() == service_pb2.RepositoryIndexResponse(models=index)
    assert all(client.is_model_ready("tiny", name) for name in ("", "1", *expected.versions))
    assert not client.is_model_ready("tiny", "2") and not client.is_model_ready("nope")


@pytest.mark.parametrize(
    "array", [X, X[:1], PHOTOS, PHOTOS[:1]], ids=lambda a: f"{a.dtype}{len(a)}"
)
@pytest.mark.parametrize(("classes", "compression"), [(0, None), (2, "gzip")])
def test_infer_gives_the_bytes_that_http_gives(server, client, array, classes, compression):
    result = client.infer(**arguments(triton, array, classes), compression_algorithm=compression)
    found, expected = result.as_numpy("logits"), over_http(server, array, classes)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert found.tolist() == expected.tolist()
    response = result.get_response()
    assert (response.id, response.model_version) == ("seven", server.models()["tiny"]["version"])


def test_the_asyncio_client(server):
    async def ask():
        address = server.grpc_address
        async with triton_aio.InferenceServerClient(address, channel_args=OPTIONS) as client:
            assert await client.is_model_ready("tiny")
            return await asyncio.gather(*(client.infer(**arguments(triton, X)) for _ in range(8)))

    expected = over_http(server, X)
    assert all(np.array_equal(each.as_numpy("logits"), expected) for each in asyncio.run(ask()))


def test_typed_contents(server, stub):
    request = service_pb2.ModelInferRequest(model_name="tiny")
    tensor = request.inputs.add(name="image", datatype="FP32", shape=X.shape)
    tensor.contents.fp32_contents.extend(X.ravel())
    assert stub.ModelInfer(request).raw_output_contents == [over_http(server, X).tobytes()]
    assert label(stub.ModelInfer(photos(RED, tiny.picture("blue")))) == "blue"


def changed(change):
    change(request := photos())
    return request


@pytest.mark.parametrize(
    ("message", "status", "code", "words"),
    [
        (photos(model="nope"), "NOT_FOUND", "unknown_model", "nope"),
        (photos(b"words"), "INVALID_ARGUMENT", "unsupported_image", "text"),
        (photos(noise()[:999]), "INVALID_ARGUMENT", "damaged_image", "cut off"),
        (photos(*[RED] * 5), "INVALID_ARGUMENT", "bad_request", "limit of 4"),
        (changed(lambda r: r.inputs.add()), "INVALID_ARGUMENT", "bad_request", "exactly one"),
        (changed(lambda r: r.outputs.add(name="é")), "INVALID_ARGUMENT", "bad_request", "'é'"),
        (
            changed(lambda r: r.raw_input_contents.append(RED)),
            "INVALID_ARGUMENT",
            "bad_request",
            "both",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(stub, message, status, code, words):
    found = refusal(stub.ModelInfer, message)
    assert found[:2] == (status, code) and words in found[2]


@given(st.integers(0, 60), st.binary(min_size=1, max_size=3))
def test_a_damaged_message_is_answered_or_refused(stub, at, junk):
    whole = photos().SerializeToString()
    at = at if at < 40 else len(whole) - (at - 39)  # around the photo
    try:
        infer = stub.channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
        assert infer(whole[:at] + junk + whole[at + len(junk) :])
    except grpc.RpcError as error:
        assert error.code().name in ("INVALID_ARGUMENT", "NOT_FOUND"), error.details()


@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip])
def test_an_oversized_message_is_refused_and_counted(server, stub, compression):
    before = server.metric("convlet_requests_total", status="499")
    found = refusal(stub.ModelInfer, photos(bytes(2 << 20)), compression=compression)
    assert found[0] == "RESOURCE_EXHAUSTED"
    wait_for(lambda: server.metric("convlet_requests_total", status="499") == before + 1, 10)
    assert label(stub.ModelInfer(photos())) == "red"


def test_calls_are_logged_and_counted_with_their_layers(server, stub):
    names = "convlet_request_duration_seconds_count", "convlet_layer_duration_seconds_count"
    before = [server.metric(name, model="tiny") for name in names]
    _, call = stub.ModelInfer.with_call(photos(), metadata=[("x-request-id", "mine")])
    assert dict(call.trailing_metadata())["x-request-id"] == "mine"
    [line] = [line for line in server.log() if line.get("request_id") == "mine"]
    assert (line["method"], line["status"], line["client"]) == ("gRPC", 200, "127.0.0.1")
    layers = len(server.client.get("/models/tiny").json()["steps"])
    assert [server.metric(name, model="tiny") for name in names] == [*np.add(before, [1, layers])]
    wait_for(lambda: server.metric("convlet_queue_bytes") == 0, 10)


def test_the_health_service(stub):
    health = health_pb2_grpc.HealthStub(stub.channel)
    for name in ("", "inference.GRPCInferenceService"):
        answer = health.Check(health_pb2.HealthCheckRequest(service=name))
        assert answer.status == answer.SERVING
    other = health_pb2.HealthCheckRequest(service="other")
    assert refusal(health.Check, other)[0] == "NOT_FOUND"
    watch = health.Watch(other)
    assert next(watch).status == answer.SERVICE_UNKNOWN
    watch.cancel()


def last_words(*arguments):
    command = [sys.executable, "-m", "convlet_service", "serve", "--port=0", "--workers=1"]
    ended = subprocess.run([*command, *map(str, arguments)], capture_output=True, timeout=120)
    assert ended.returncode == 1
    return ended.stderr.decode().splitlines()[-1]


def test_a_port_that_is_taken_is_an_error(server, models):
    taken = server.grpc_address.partition(":")[2]
    assert f"{taken} for gRPC" in last_words("--models", models, "--grpc-port", taken)


def test_without_the_extra_it_says_what_to_install(models, tmp_path, monkeypatch):
    plant("import sys; sys.modules['grpc'] = None", tmp_path, monkeypatch)
    assert "pip install 'convlet[grpc]'" in last_words("--models", models, "--grpc-port", 0)
