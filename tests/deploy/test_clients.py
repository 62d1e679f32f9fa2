"""The load tests and the image's health check must pass a good server and fail a bad one."""

import itertools
import json
import os
import re
import socket
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests import tiny
from tests.deploy.tools import DEPLOY, free_port, k6, run
from tests.service.harness import Server, wait_for

THRESHOLD_CROSSED, ABORTED = 99, 108  # k6's exit statuses


@pytest.fixture(scope="module")
def server(model):
    with Server("--model", model, "--port", free_port(), workers=1, api_key="secret") as running:
        yield running


@contextmanager
def turning_bad(status, index):
    """A server that answers class 0 while k6 sets up, and from then on as given, or never."""
    numbers, over = itertools.count(), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            bad = next(numbers) >= len(tiny.LABELS)
            if bad and status is None:
                over.wait()
                return
            self.send_response(status if bad else 200)
            self.end_headers()
            answer = {"predictions": [{"index": index if bad else 0, "score": 1}]}
            self.wfile.write(json.dumps(answer).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as mock:
        threading.Thread(target=mock.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{mock.server_port}"
        finally:
            over.set()
            mock.shutdown()


@pytest.mark.parametrize("script", ["smoke", "steady", "soak"])
def test_fixed_rates_pass_and_stop(server, photos, script):
    before = server.metric("convlet_requests_total", status="200")
    run(*k6(script, photos, server.url, DURATION="1s", CONVLET_API_KEY="secret"))
    assert server.metric("convlet_requests_total", status="200") > before + len(tiny.LABELS)


@pytest.mark.parametrize("route", ["classify/batch", "embed", "explain"])
def test_the_other_routes(server, photos, route):
    variables = {"ROUTE": route, "QUERY": "crop=0,0,9,9", "CONVLET_API_KEY": "secret"}
    run(*k6("smoke", photos, server.url, DURATION="1s", **variables))
    assert server.log()[-1].items() >= {"path": f"/{route}", "status": 200}.items()


def test_refusal_at_the_start_ends_the_test(server, photos):
    run(*k6("smoke", photos, server.url), status=ABORTED)


@pytest.mark.parametrize(("status", "index"), [(200, 1), (503, 0)])
def test_wrong_or_missing_answers_fail(photos, status, index):
    with turning_bad(status, index) as url:
        run(*k6("steady", photos, url, DURATION="1s"), status=THRESHOLD_CROSSED)


def test_ramp_stops_at_the_first_step_that_fails(photos):
    with turning_bad(503, 0) as url:
        report = run(*k6("ramp", photos, url, RATE=50), status=THRESHOLD_CROSSED)
    assert "Saturated at 5 requests/s (http_req_failed)" in report


def test_ramp_gives_no_time_for_a_step_without_answers(photos):
    with turning_bad(None, 0) as url:
        report = run(*k6("ramp", photos, url, RATE=50, CLIENTS=1), status=THRESHOLD_CROSSED)
    assert re.search(r"5\.0 +no answer +no answer\nSaturated at 5 ", report)


def test_folder_without_photos_is_refused(server, tmp_path):
    run(*k6("smoke", tmp_path, server.url), status=2)


@contextmanager
def unused_port():
    """It is ours, but refuses connections."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def healthcheck(status, pid, **variables):
    variables = {f"CONVLET_{name.upper()}": str(value) for name, value in variables.items()}
    script = DEPLOY / "images/healthcheck.py"
    run(sys.executable, "-IS", script, str(pid), env=os.environ | variables, status=status)


def test_health_check_needs_a_listening_server(server):
    healthcheck(0, os.getpid(), port=server.port)
    with unused_port() as port:
        healthcheck(1, os.getpid(), port=port)


def test_health_check_follows_the_port_flag(server):
    with unused_port() as port:
        healthcheck(0, server.process.pid, port=port)


def test_health_check_follows_tls_and_readiness(tmp_path, model):
    pem = tmp_path / "both.pem"
    options = ["-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=board.example"]
    run("openssl", "req", *options, "-keyout", pem, "-out", pem)
    with Server("--model", model, workers=1, tls_cert=pem, lame_duck=600) as secure:
        healthcheck(0, os.getpid(), port=secure.port, tls_cert=pem)
        secure.process.terminate()
        wait_for(lambda: secure.client.get("/readyz").status_code == 503)
        healthcheck(1, os.getpid(), port=secure.port, tls_cert=pem)
