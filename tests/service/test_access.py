import ssl

import httpx
import pytest

from tests.service.clients import RED, assert_refused, label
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
    refusal = keyless.post("/classify", headers={"origin": ORIGIN})
    assert refusal.headers["access-control-allow-origin"] == ORIGIN


def test_tls(models, certificate):
    cert, key = certificate
    with Server("--models", models, workers=1, tls_cert=cert, tls_key=key) as server:
        options = {"verify": ssl.create_default_context(cafile=cert), "trust_env": False}
        assert label(httpx.post(f"{server.url}/classify", content=RED, **options)) == "red"
