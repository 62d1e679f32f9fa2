"""Who may use the page."""

import base64

import pytest
from starlette.responses import Response
from starlette.testclient import TestClient

from convlet_watch.web.access import Guard

BEARER = {"authorization": "Bearer key"}
LOGIN = {"authorization": "Basic " + base64.b64encode(b"anyone:key").decode()}


@pytest.mark.parametrize(
    ("key", "request_line", "headers", "status"),
    [
        (None, "POST /api/teach", {}, 200),
        (None, "POST /api/teach", {"host": "[::1]:8001", "origin": "http://[::1]:8001"}, 200),
        (None, "POST /api/teach", {"origin": "http://localhost:8002"}, 403),
        (None, "POST /api/teach", {"origin": "null"}, 403),
        (None, "GET /api/frame", {"sec-fetch-site": "same-site"}, 403),
        (None, "GET /", {"sec-fetch-site": "cross-site"}, 200),
        (None, "GET /", {"host": "other.example:8001"}, 403),
        (None, "GET /", {"host": "localhost.other.example"}, 403),
        (None, "GET /", {"host": "Garden.example"}, 200),
        ("key", "GET /sensors", {}, 401),
        ("key", "GET /sensors", {"authorization": "Bearer other"}, 401),
        ("key", "GET /sensors", {"authorization": "Basic %%%"}, 401),
        ("key", "GET /sensors", BEARER | {"host": "192.0.2.7:8001"}, 200),
        ("key", "GET /sensors", LOGIN | {"host": "raspberrypi.local:8001"}, 200),
        ("key", "GET /sensors", LOGIN | {"host": "other.example"}, 403),
        ("key", "POST /api/teach", LOGIN | {"origin": "http://other.example"}, 403),
        ("key", "GET /metrics", {"host": "watch:8001"}, 200),
        (None, "POST /api/teach", {"content-length": "99999999"}, 413),
    ],
)
def test_guard(key, request_line, headers, status):
    client = TestClient(Guard(Response(), key, lambda: ["garden.example"]))
    response = client.request(*request_line.split(), headers={"host": "localhost:8001"} | headers)
    assert response.status_code == status
    assert "frame-ancestors 'none'" in response.headers["content-security-policy"]
