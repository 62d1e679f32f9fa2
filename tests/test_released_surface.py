"""What programs written against the releases e6ebf3c and 5a51c04 may rely on.

Never take from these lists. Everything is checked from outside: by a signature, a command's
answer or a real server's.
"""

import base64
import inspect
import json
import operator
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import convlet
from convlet_cli import main
from tests import tiny
from tests.deploy.tools import write_tree
from tests.service.clients import RED, connect, final_answer, frozen, label, noise, upload
from tests.service.harness import Server, wait_for

SIGNATURES = {
    "load": "model * threads=None device=None preset=None labels=None weights=None size=None "
    "precision=None resize=None channels=None mean=None std=None crop=None scores=None "
    "features=None",
    "Prediction": "index label score",
    "Model.classify": "self image top_k=5 threshold=0.0 * crop=None",
    "Model.embed": "self image * normalize=True crop=None",
    "Model.preprocess": "self image * crop=None",
    "Model.run": "self x",
    "Model.extract": "self x name",
    "ops.Conv2d": "weights bias=None * stride=1 padding=0 dilation=1 groups=1 algorithm='auto' "
    "threads=None",
    "ops.FullyConnected": "weights bias=None * threads=None",
    "ops.max_pool": "x kernel * stride=None padding=0 threads=None",
    "ops.softmax": "x axis=-1 * threads=None",
}
LOAD_FLAGS = """
    --preset --labels --weights --size --resize --channels --mean --std --crop --scores --features
    --precision
"""
FLAGS = {  # beside LOAD_FLAGS, which all have
    "serve": "--model --models --host --port --workers --device",
    "classify": "--model --top-k --json --csv --jsonl --threads --device",
    "embed": "--out --model --threads --device",
    "add": "--models --id --images --copy --force --device",
    "inspect": "--device",
    "bench": "--threads --json --trace --device",
    "tune": "--threads",
    "quantize": "--images --out --force",
    "eval": "--images --json --device",
    "teach": "--images --out --base --unknown --force",
}
# The other variables take any text, and the tests below that start a server use them.
CHECKED_VARIABLES = """
    PORT WORKERS DEVICE SIZE TLS_KEY MAX_BODY MAX_PIXELS MAX_BATCH DECODE_MEMORY QUEUE_LENGTH
    QUEUE_BYTES UPLOAD_TIMEOUT DEADLINE WORKER_TIMEOUT LAME_DUCK DRAIN_TIMEOUT WATCH_INTERVAL
    LOG_FORMAT LOG_REQUESTS PRECISION RESIZE CHANNELS MEAN STD CROP IMAGE_FORMATS MAX_CONNECTIONS
    COMPILE_TIMEOUT
"""
MODEL_KEYS = "id state default error version precision device adapter input classes"
ROUTES = {  # with the keys of their JSON
    "GET /": "",
    "GET /docs": "",
    "GET /openapi.json": "paths",
    "GET /healthz": "",
    "GET /readyz": "",
    "GET /metrics": "",
    "GET /models": "models",
    "GET /models/tiny": f"{MODEL_KEYS} runs steps",
    "GET /v2": "name version extensions",
    "GET /v2/health/live": "live",
    "GET /v2/health/ready": "ready",
    "POST /v2/repository/index": "",
    "GET /v2/models/tiny": "name versions platform inputs outputs",
    "GET /v2/models/tiny/ready": "name ready",
    "GET /v2/models/tiny/config": "name platform backend max_batch_size input output",
}
METRICS = {  # with their labels
    "convlet_requests_total": "model status",
    "convlet_request_duration_seconds_bucket": "model le",
    "convlet_stage_duration_seconds_bucket": "model stage le",
    "convlet_layer_duration_seconds_bucket": "model layer op algorithm le",
    "convlet_top_score_bucket": "model le",
    "convlet_predictions_total": "model label",
    "convlet_queue_depth": "",
    "convlet_queue_bytes": "",
    "convlet_workers": "",
    "convlet_workers_busy": "",
    "convlet_worker_restarts_total": "",
    "convlet_memory_bytes": "process",
    "convlet_model_ready": "model",
    "convlet_model_load_failed": "model",
    "convlet_model_info": "model version precision",
    "convlet_build_info": "version isa arch",
    "convlet_temperature_celsius": "zone type",
    "convlet_cpu_frequency_hertz": "cpu",
    "convlet_cpu_max_frequency_hertz": "cpu",
    "process_resident_memory_bytes": "",
}
SYSFS = {
    "class/thermal/thermal_zone0/temp": "50000",
    "class/thermal/thermal_zone0/type": "cpu",
    "devices/system/cpu/cpufreq/policy0/scaling_cur_freq": "600000",
    "devices/system/cpu/cpufreq/policy0/cpuinfo_max_freq": "1500000",
}
CRASH_ON_GIF = """
import os, sys
sys.addaudithook(lambda e, a: e == "exec" and "GifImagePlugin" in str(a[0]) and os._exit(1))
"""


@pytest.fixture
def command(capsys):
    """Runs the command line, and gives all that it printed."""

    def run(*arguments):
        with pytest.raises(SystemExit):
            main([str(argument) for argument in arguments])
        return "".join(capsys.readouterr())

    return run


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("released")
    tiny.write_folder(root / "models/tiny")
    tiny.write_folder(root / "models/log", ending="Log")  # which a black picture overflows
    write_tree(root, {"models/broken/model.toml": "?"})
    bare = tiny.write_folder(root / "models/bare") / "model.toml"
    bare.write_text(bare.read_text().replace('labels = "labels.txt"\n', ""))
    variables = {
        "models": root / "models",
        "workers": 1,
        "api_key": "secret",
        "cors_origins": "https://app.example",
        "max_body": "1MiB",
        "max_pixels": 100_000,
        "sysfs": write_tree(root / "sys", SYSFS),
    }
    with Server(**variables) as running:
        yield running


def infer(server, path="/v2/models/tiny/infer", value=1.0):
    x = np.full((1, 3, tiny.SIZE, tiny.SIZE), value)
    tensor = {"name": "image", "datatype": "FP32", "shape": x.shape, "data": x.ravel().tolist()}
    return server.client.post(path, content=json.dumps({"inputs": [tensor]}))


def last_words(model, port=0):
    """The error of a server that does not start."""
    serve = [sys.executable, "-m", "convlet_service", "serve", "--workers=1", f"--port={port}"]
    ended = subprocess.run([*serve, "--model", model], capture_output=True, text=True, timeout=60)
    return ended.stderr.rpartition("error: ")[2] if ended.returncode == 1 else ""


def refusal(response):
    assert response.json()["error"]
    return response.status_code, response.json()["code"]


def test_names(tmp_path):
    assert {"ConvletError", "Model", "Prediction", "load", "ops"} <= set(convlet.__all__)
    assert {"Conv2d", "FullyConnected", "max_pool", "softmax"} <= set(convlet.ops.__all__)
    model = convlet.load(tiny.write_folder(tmp_path / "tiny"))
    assert isinstance(model, convlet.Model)
    assert (model.id, model.labels) == ("tiny", tiny.LABELS)
    assert (model.input_shape, model.input_dtype) == ((1, 3, tiny.SIZE, tiny.SIZE), "float32")
    assert isinstance(model.classify(RED)[0], convlet.Prediction)


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    """New parameters are fine, after the old ones and with a default."""
    now = inspect.signature(operator.attrgetter(name)(convlet)).parameters.values()
    spelled = {p.name if p.default is p.empty else f"{p.name}={p.default!r}": p for p in now}
    positional, _, keywords = map(str.split, SIGNATURES[name].partition("*"))
    assert list(spelled)[: len(positional)] == positional
    assert all(spelled[p].kind == inspect.Parameter.POSITIONAL_OR_KEYWORD for p in positional)
    assert set(keywords) <= spelled.keys()
    assert all("=" in new for new in spelled.keys() - {*positional})


def test_presets_and_built_in_ids(tmp_path):
    file = tiny.write_onnx(tmp_path / "tiny.onnx")
    for preset in "torchvision", "inception", "caffe", "unit", "raw", "ultralytics", "teachable":
        assert convlet.load(file, preset=preset, labels="index").classify(RED)
    with pytest.raises(convlet.ConvletError) as unknown:
        convlet.load("absent")
    offered = set(re.findall(r"\w+", str(unknown.value)))
    assert {"resnet18", "resnet50", "mobilenet_v1", "mobilenet_v2"} <= offered


@pytest.mark.parametrize(
    "program",
    [[Path(sys.executable).with_name("convlet")], [sys.executable, "-m", "convlet_service"]],
    ids=["script", "module"],
)
def test_the_command_starts(program):
    assert subprocess.check_output([*program, "--version"], text=True).startswith("convlet ")


@pytest.mark.parametrize("name", FLAGS)
def test_flags(command, name):
    listed = re.findall(r"^  (?:-\w, )?(--[\w-]+)", command(name, "-h"), re.MULTILINE)
    assert {*LOAD_FLAGS.split(), *FLAGS[name].split()} <= set(listed)


def test_the_commands_json(command, tmp_path, monkeypatch):
    model, photo = tiny.write_folder(tmp_path / "tiny"), tmp_path / "photos/red/1.png"
    photo.parent.mkdir(parents=True)
    photo.write_bytes(RED)
    [answer] = json.loads(command("classify", photo, "--model", model, "--json"))
    assert answer["image"] == str(photo)
    assert {"index", "label", "score"} <= answer["predictions"][0].keys()
    report = json.loads(command("eval", model, "--images", photo.parents[1], "--json"))
    assert {"model", "images", "top1", "top5", "confusions", "unreadable"} <= report.keys()
    assert {"balanced", "classes", "wrong", "unknown", "latency_ms", "arithmetic"} <= report.keys()
    lines = command("classify", photo, "--model", model, "--csv", "--top-k", 2).splitlines()
    assert lines[0] == "image,label,score,label_2,score_2,error"
    assert json.loads(command("classify", photo, "--model", model, "--jsonl")) == answer
    command("embed", photo, "--model", model, "--out", tmp_path / "features.npz")
    assert set(np.load(tmp_path / "features.npz")) == {"files", "embeddings"}
    clock = time.perf_counter  # `bench` runs for a fixed time, which a faster clock shortens
    monkeypatch.setattr(time, "perf_counter", lambda: 100 * clock())
    timed = json.loads(command("bench", model, "--threads", 1, "--json"))
    assert {"model", "isa", "threads", "adapter", "runs", "peak_gflops"} <= timed.keys()
    assert {"precision", "precisions", "arithmetic", "operators_ms"} <= timed.keys()
    assert {"min", "median", "p90"} <= timed["latency_ms"].keys()
    layer = {"name", "op", "algorithm", "schedule", "precision", "ms", "gflops", "share_of_peak"}
    assert layer <= timed["layers"][0].keys()


@pytest.mark.parametrize("name", CHECKED_VARIABLES.split())
def test_variables_that_refuse_nonsense(command, monkeypatch, tmp_path, name):
    monkeypatch.setenv("CONVLET_PORT", "0")
    monkeypatch.setenv(f"CONVLET_{name}", "nonsense")
    refused = command("serve", "--models", tmp_path / "absent")
    assert f"CONVLET_{name} " in refused or f"--{name.lower()} " in refused


def test_the_engines_variables(monkeypatch, tmp_path):
    monkeypatch.setenv("CONVLET_CACHE_DIR", str(tmp_path / "cache"))
    convlet.load(folder := tiny.write_folder(tmp_path / "tiny"))
    assert any((tmp_path / "cache").iterdir())
    monkeypatch.setenv("CONVLET_ISA", "nonsense")
    with pytest.raises(convlet.ConvletError, match="CONVLET_ISA"):
        convlet.load(folder)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("WEIGHTS", "weights"),
        ("DEFAULT_MODEL", "CONVLET_DEFAULT_MODEL"),
        ("TLS_CERT", "TLS"),
        ("SCORES", "no tensor"),
    ],
)
def test_variables_that_stop_the_start(tmp_path, monkeypatch, name, words):
    monkeypatch.setenv(f"CONVLET_{name}", "nonsense")
    assert words in last_words(tiny.write_folder(tmp_path / "tiny"))


def test_the_host_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVLET_HOST", "127.0.0.2")
    with socket.create_server(("127.0.0.2", 0)) as taken:
        assert "127.0.0.2" in last_words(tmp_path, port=taken.getsockname()[1])


@pytest.mark.parametrize("route", ROUTES)
def test_routes(server, route):
    for spelling in {route, route.replace("/v2/models/tiny", "/v2/models/tiny/versions/1")}:
        response = server.client.request(*spelling.split())
        assert response.status_code == 200
        assert all(key in response.json() for key in ROUTES[route].split())


def test_answers(server):
    response = server.client.post(
        "/classify?model=tiny&top_k=2&threshold=0.0001",
        files={"image": RED},
        headers={"x-request-id": "mine", "origin": "https://app.example"},
    )
    answer = response.json()
    assert (answer["model"], answer["version"]) == ("tiny", server.models()["tiny"]["version"])
    assert [(p["index"], p["label"]) for p in answer["predictions"]] == [(0, "red"), (1, "green")]
    assert {"queue", "decode", "preprocess", "inference", "total"} <= answer["timing_ms"].keys()
    assert response.headers["x-request-id"] == "mine"
    assert {"server-timing", "access-control-allow-origin"} <= set(response.headers)
    assert label(server.client.post("/classify", files={"file": RED}, data={"model": "tiny"}))
    assert set(MODEL_KEYS.split()) <= server.models()["tiny"].keys()
    assert server.models()["tiny"]["precision"] == "f32"
    for path in "/v2/models/tiny/infer", "/v2/models/tiny/versions/1/infer":
        assert {"model_name", "model_version", "outputs"} <= infer(server, path).json().keys()


def test_regions_frames_batches_embeddings_and_heat_maps(server):
    def post(path, content=RED, **query):
        response = server.client.post(path, content=content, params={"model": "tiny", **query})
        assert response.status_code == 200, response.text
        return response

    assert label(post("/classify", crop="1,2,9,9")) == "red"
    for layout, size in {"rgb": 48, "bgr": 48, "gray": 16, "nv12": 24, "i420": 24}.items():
        assert label(post("/classify", bytes(size), frame=f"4x4:{layout}"))
    text = base64.b64encode(RED).decode()
    assert label(post("/classify", json.dumps({"image": text, "crop": [1, 2, 9, 9]}))) == "red"
    assert "top_k" in post("/classify", topk=1).json()["warnings"][0]
    assert len(post("/classify/batch", json.dumps({"images": [text] * 2})).json()["results"]) == 2
    good, bad = post("/classify/batch", crop=["0,0,9,9", "500,0,9,9"]).json()["results"]
    assert good["predictions"][0]["label"] == "red" and bad.keys() == {"error", "code"}
    embedded = post("/embed", normalize="false").json()
    assert {"model", "version", "embedding", "timing_ms"} <= embedded.keys()
    assert embedded["embedding"][0] == pytest.approx(1)
    explained = post("/explain", **{"class": 1, "other": 1}).headers
    assert (explained["x-class-index"], explained["x-image-size"]) == ("1", "40x30")
    assert explained["content-type"] == "image/png" and json.loads(explained["x-warnings"])
    assert post("/explain", heat="false").content != post("/explain", whole="true").content


def test_the_command_that_force_printed_brings_a_model_back(command, tmp_path):
    models = tmp_path / "models"
    tiny.write_folder(models / "m", shift=1)
    kept = tiny.write_folder(models / ".m.replaced-1")
    command("add", kept, "--models", models, "--id", "m", "--force")
    assert convlet.load(models / "m").classify(RED)[0].label == "red"


def test_metrics(server):
    assert label(server.classify(RED, model="tiny")) == "red"
    families = text_string_to_metric_families(server.client.get("/metrics").text)
    found = {sample.name: set(sample.labels) for family in families for sample in family.samples}
    assert all(set(labels.split()) <= found[name] for name, labels in METRICS.items())


def test_error_codes_of_requests(server):
    def classify(body=RED, headers=None, **query):
        query = {"model": "tiny", **query}
        return server.client.post("/classify", content=body, headers=headers, params=query)

    long_head = b"GET /healthz HTTP/1.1\r\nHost: x\r\nX-Long: " + b"a" * 70_000
    provoked = {
        (400, "bad_request"): server.client.post("/v2/models/tiny/infer", content="?"),
        (400, "missing_image"): classify(b""),
        (400, "model_required"): server.classify(RED),
        (400, "no_labels"): classify(model="bare"),
        (400, "no_heat_map"): server.client.post("/explain?model=bare", content=RED),
        (401, "unauthorized"): classify(headers={"authorization": "Bearer wrong"}),
        (404, "unknown_model"): classify(model="absent"),
        (404, "not_found"): server.client.get("/absent"),
        (405, "method_not_allowed"): server.client.put("/classify"),
        (413, "body_too_large"): classify(bytes(2 << 20)),
        (413, "image_too_large"): classify(tiny.picture(size=(400, 400))),
        (415, "unsupported_image"): classify(b"words"),
        (415, "unsupported_encoding"): classify(headers={"content-encoding": "rot13"}),
        (422, "damaged_image"): classify(noise()[:1000]),
        (422, "invalid_parameter"): classify(top_k=0),
        (422, "not_a_number"): infer(server, value=np.nan),
        (431, "headers_too_large"): final_answer(connect(server, long_head)),
        (500, "internal_error"): classify(tiny.picture("black"), model="log"),
        (503, "not_ready"): classify(model="broken"),
    }
    assert [refusal(response) for response in provoked.values()] == list(provoked)


def test_error_codes_of_workers_and_the_variables_of_a_model(tmp_path, monkeypatch):
    write_tree(tmp_path, {"sitecustomize.py": CRASH_ON_GIF})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    file = tiny.write_onnx(tmp_path / "bare.onnx", size="side")
    variables = {"model": file, "preset": "unit", "labels": "index", "size": "8x12"}
    with Server(**variables, workers=1, queue_length=0) as server:
        assert server.models()["bare"]["input"]["shape"] == [1, 3, 8, 12]
        assert label(server.classify(RED)) == "0"
        with frozen(server.processes()[1:]), upload(server):
            wait_for(lambda: server.metric("convlet_workers_busy"))
            assert refusal(server.classify(RED)) == (503, "overloaded")
        wait_for(lambda: server.classify(RED).status_code == 200)
        assert refusal(server.classify(tiny.picture(format="GIF"))) == (500, "worker_failed")


def test_error_codes_of_time(tmp_path):
    folder = tiny.write_folder(tmp_path / "tiny")
    with Server(model=folder, workers=1, upload_timeout=0.5, deadline=0.6) as server:
        unfinished = upload(server, length=len(RED) + 1)
        with frozen(server.processes()[1:]):
            assert refusal(server.classify(RED)) == (504, "deadline_exceeded")
        assert refusal(final_answer(unfinished)) == (408, "upload_timeout")
