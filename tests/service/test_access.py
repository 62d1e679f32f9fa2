import ssl

import grpc
import httpx
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc

from tests import tiny
from tests.service import grpc_clients
from tests.service.clients import RED, assert_refused, label
from tests.service.grpc_clients import OPTIONS, photos, refusal, stub_for
from tests.service.harness import Server

ORIGIN = "https://app.example"
SETTINGS = {"workers": 1, "api_key": "s3cret\n", "cors_origins": f"{ORIGIN},https://other.example"}


@pytest.fixture
def keyless(server):
    with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as client:
        yield client


def test_all_but_the_probes_need_the_key(server, keyless):
    open_paths = {"/healthz", "/readyz", "/metrics", "/v2/health/live", "/v2/health/ready"}
    for path in open_paths:
        assert keyless.get(path).status_code == 200
    for path in {"/", "/docs", *server.client.get("/openapi.json").json()["paths"]} - open_paths:
        for method in ("GET", "POST"):
            assert_refused(keyless.request(method, path), 401, "unauthorized")


@pytest.mark.parametrize("value", [b"Bearer s3cre", b"Bearer \xe9", b"s3cret", b"Basic s3cret"])
def test_wrong_key(keyless, value):
    response = keyless.post("/classify", content=RED, headers={"authorization": value})
    assert_refused(response, 401, "unauthorized", "Bearer")
    assert response.headers["www-authenticate"] == "Bearer"


def test_right_key_is_accepted_and_never_logged(server):
    assert label(server.classify(RED)) == "red"
    assert "s3cret" not in server.log_file.read_text()


def test_cors(keyless):
    def allowed(origin):
        asking = {"access-control-request-method": "POST", "origin": origin}
        asking["access-control-request-headers"] = "authorization"
        response = keyless.options("/classify", headers=asking)
        return response.headers.get("access-control-allow-origin")

    assert (allowed(ORIGIN), allowed("https://else.example")) == (ORIGIN, None)
    refused = keyless.post("/classify", headers={"origin": ORIGIN})
    assert refused.headers["access-control-allow-origin"] == ORIGIN


@pytest.fixture(scope="module")
def secure(certificate, tmp_path_factory):
    model, (cert, key) = tiny.write_folder(tmp_path_factory.mktemp("models") / "tiny"), certificate
    settings = {"api_key": "secret", "tls_cert": cert, "tls_key": key}
    with Server("--model", model, workers=1, grpc_port=0, **settings) as running:
        yield running


def test_tls(secure, certificate):
    options = {"verify": ssl.create_default_context(cafile=certificate[0]), "trust_env": False}
    response = httpx.post(f"{secure.url}/classify", content=RED, auth=("", "secret"), **options)
    assert label(response) == "red"


def test_the_key_and_tls_over_grpc(secure, certificate):
    trusting = grpc.ssl_channel_credentials(certificate[0].read_bytes())
    with grpc.secure_channel(secure.grpc_address, trusting, OPTIONS) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        key = [("authorization", "Bearer secret")]
        assert grpc_clients.label(stub.ModelInfer(photos(), metadata=key)) == "red"
        for wrong in ([], [("authorization", "Bearer other")]):
            found = refusal(stub.ModelInfer, photos(bytes(8 << 20)), metadata=wrong)
            assert found[:2] == ("UNAUTHENTICATED", "unauthorized")
        for name in ("ServerMetadata", "ModelReady", "ModelConfig", "RepositoryIndex"):
            request = getattr(service_pb2, f"{name}Request")()
            assert refusal(getattr(stub, name), request)[0] == "UNAUTHENTICATED"
        assert stub.ServerReady(service_pb2.ServerReadyRequest()).ready
        answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert answer.status == answer.SERVING
        with stub_for(secure) as plain:
            assert refusal(plain.ServerLive, service_pb2.ServerLiveRequest())[0] == "UNAVAILABLE"
