"""OpenTelemetry traces, as a receiver of the published protobuf gets them."""

import os
import signal
import sys
import time
from itertools import pairwise

import pytest

from convlet_service.tracing.setup import tracer_if_wanted
from tests import tiny
from tests.service import grpc_clients
from tests.service.clients import RED, STRIPES, label, plant
from tests.service.collector import attributes, collecting
from tests.service.harness import Server, wait_for, with_constant

STAGES = ["queue", "decode", "preprocess", "inference"]
RAW = {"inference-header-content-length": "0"}
CALLER = "00f067aa0ba902b7"


@pytest.fixture(scope="module")
def collector():
    with collecting() as collector:
        yield collector


@pytest.fixture(scope="module")
def server(collector, tmp_path_factory):
    folder = tiny.write_folder(tmp_path_factory.mktemp("models") / "tiny")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        patch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
        patch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "16")
        patch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "512")  # the usual value, over that queue
        patch.setenv("no_proxy", "127.0.0.1")
        program = with_constant("tracing.exporting._FLUSH_SECONDS", 0.2)
        started = Server("--model", folder, program=program, workers=2, grpc_port=0)
    with started as running:
        yield running


def traceparent(flags="01"):
    id = os.urandom(16).hex()
    return id, {"traceparent": f"00-{id}-{CALLER}-{flags}"}


def length(span):
    return span.end_time_unix_nano - span.start_time_unix_nano


def children(spans, parent):
    return [span for span in spans if span.parent_span_id == parent.span_id]


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_a_request_is_one_trace_whose_layers_add_up(server, collector, transport):
    (id, headers), before = traceparent(), time.time_ns()
    if transport == "http":
        assert label(server.client.post("/classify", content=RED, headers=headers)) == "red"
    else:
        with grpc_clients.stub_for(server) as stub:
            stub.ModelInfer(grpc_clients.photos(), metadata=[*headers.items()])
    spans = wait_for(lambda: collector.traces.get(id), 30)
    [root] = [span for span in spans if span.parent_span_id.hex() == CALLER]
    assert root.kind == root.SPAN_KIND_SERVER and attributes(root)["convlet.model"] == "tiny"
    assert root.name in ("POST /classify", "inference.GRPCInferenceService/ModelInfer")
    assert before < root.start_time_unix_nano < root.end_time_unix_nano < time.time_ns()
    stages = children(spans, root)
    layers = children(spans, stages[-1])
    assert [span.name for span in stages] == STAGES
    steps = server.client.get("/models/tiny").json()["steps"]
    assert [(s.name, attributes(s)["convlet.op"]) for s in layers] == [
        (step["name"], step["op"]) for step in steps
    ]
    assert len({span.span_id for span in spans}) == len(spans) == 1 + len(stages) + len(layers)
    assert sum(map(length, layers)) == length(stages[-1]) > 0
    for parent, parts in (root, stages), (stages[-1], layers):
        assert parent.start_time_unix_nano <= parts[0].start_time_unix_nano
        assert parts[-1].end_time_unix_nano <= parent.end_time_unix_nano
        assert all(a.end_time_unix_nano <= b.start_time_unix_nano for a, b in pairwise(parts))
    assert [line for line in server.log() if line.get("trace_id") == id]
    assert collector.resource["service.name"] == "convlet"


def test_the_callers_choice_not_to_sample_is_followed(server, collector):
    unsampled, headers = traceparent("00")
    server.client.post("/classify", content=RED, headers=headers)
    server.client.post("/classify", content=RED, headers={"traceparent": "nonsense"})
    fresh = [line["trace_id"] for line in server.log() if "trace_id" in line][-1]
    assert not wait_for(lambda: collector.traces.get(fresh), 30)[0].parent_span_id
    assert unsampled not in collector.traces


def test_a_batch_has_the_layers_of_each_region_and_a_refusal_its_code(server, collector):
    (id, headers), crops = traceparent(), {"crop": ["0,0,30,30", "30,0,30,30"]}
    server.client.post("/classify/batch", content=STRIPES, params=crops, headers=headers)
    assert [s.name for s in wait_for(lambda: collector.traces.get(id), 30)].count("conv1") == 2
    id, headers = traceparent()
    server.client.post("/classify", content=b"words", headers=headers)
    root, waiting = wait_for(lambda: collector.traces.get(id), 30)
    assert (attributes(root)["error.type"], waiting.name) == ("unsupported_image", "queue")


def test_a_stalled_collector_costs_no_request_and_only_whole_traces(server, collector):
    """The last test, since it stops the server."""
    collector.answering.clear()
    ids = []
    for _ in range(60):
        id, headers = traceparent()
        assert label(server.client.post("/classify", content=RED, headers=headers)) == "red"
        ids.append(id)
    collector.answering.set()
    wait_for(lambda: ids[-1] in collector.traces, 30)
    sizes = [len(collector.traces[id]) for id in ids if id in collector.traces]
    assert len(set(sizes)) == 1 and len(sizes) <= 2 * 16  # the queue, and the batch on its way

    collector.answering.clear()
    server.classify(RED)
    server.process.send_signal(signal.SIGINT)
    assert server.process.wait(60) == 0


def test_with_both_off_neither_library_is_imported(models, tmp_path, monkeypatch):
    hook = f"""
        import sys
        def note(event, arguments):
            names = "grpc", "opentelemetry.sdk", "google.protobuf"
            if event == "import" and arguments[0].startswith(names):
                open({str(tmp_path / "imported")!r}, "a").write(arguments[0])
        if not any("compiler" in word for word in sys.orig_argv):
            sys.addaudithook(note)
    """
    plant(hook, tmp_path, monkeypatch)
    with Server("--models", models, workers=1) as server:
        assert server.client.post("/v2/models/tiny/infer", content=RED, headers=RAW).is_success
        assert not [line for line in server.log() if "trace_id" in line]
    assert not (tmp_path / "imported").exists()


@pytest.mark.parametrize(
    ("variables", "warning"),
    [
        ({}, "pip install 'convlet[tracing]'"),
        ({"EXPORTER_OTLP_PROTOCOL": "grpc"}, "only OTLP over http/protobuf"),
        ({"SDK_DISABLED": "true"}, None),
        ({"TRACES_EXPORTER": "none"}, None),
    ],
)
def test_tracing_that_cannot_start_gives_one_warning(monkeypatch, caplog, variables, warning):
    monkeypatch.setitem(sys.modules, "convlet_service.tracing.exporting", None)
    for name, value in {"EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:9", **variables}.items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    assert tracer_if_wanted() is None
    assert [warning in line for line in caplog.messages] == ([True] if warning else [])
