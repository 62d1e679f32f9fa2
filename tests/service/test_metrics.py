import shutil
import subprocess

import numpy as np
import pytest
from prometheus_client import Histogram

from convlet.backends.interface import Layer
from convlet.system import native
from convlet_service.metrics import layers
from tests import tiny
from tests.service.clients import RED
from tests.service.harness import Server


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_promtool_accepts_every_metric(models, tmp_path):
    tiny.write_folder(models / 'odd "name" \\ é')
    sensors = {
        "class/thermal/thermal_zone0/temp": "61350\n",
        "class/thermal/thermal_zone0/type": "cpu-thermal\n",
        "class/thermal/thermal_zone1/temp": "unreadable\n",
        "devices/system/cpu/cpufreq/policy0/scaling_cur_freq": "1500000\n",
        "devices/system/cpu/cpufreq/policy0/cpuinfo_max_freq": "2400000\n",
    }
    for name, text in sensors.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    with Server("--models", models, sysfs=tmp_path, workers=1) as server:
        for model in server.models():
            assert server.classify(RED, model=model).status_code == 200
        text = server.client.get("/metrics").content
        check = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True)
        assert (check.returncode, check.stdout + check.stderr) == (0, b"")
        assert server.metric("convlet_temperature_celsius") == 61.35
        assert server.metric("convlet_cpu_frequency_hertz", cpu="0") == 1.5e9
        assert server.metric("convlet_cpu_max_frequency_hertz") == 2.4e9


def test_each_request_is_counted_in_every_histogram(server):
    for image in (RED, RED, RED, b"text"):
        server.classify(image)
    server.classify(RED, model="chosen-by-a-client")
    assert server.metric("convlet_requests_total", model="tiny", status="200") == 3
    assert server.metric("convlet_requests_total", model="tiny", status="415") == 1
    assert server.metric("convlet_requests_total", model="", status="404") == 1
    assert "chosen-by-a-client" not in server.client.get("/metrics").text
    assert server.metric("convlet_request_duration_seconds_count", model="tiny") == 3
    for stage in ("queue", "decode", "preprocess", "inference"):
        assert server.metric("convlet_stage_duration_seconds_count", stage=stage) == 3
    for name in tiny.CONVOLUTIONS:
        assert server.metric("convlet_layer_duration_seconds_count", layer=name) == 3


def test_gauges_describe_the_server(server):
    version = server.models()["tiny"]["version"]
    assert server.metric("convlet_model_info", version=version, precision="f32") == 1
    assert server.metric("convlet_model_ready", model="tiny") == 1
    assert server.metric("convlet_build_info", isa=native.isa()) == 1
    assert server.metric("convlet_workers") == 2
    for process in ("front", "workers"):
        assert 5e6 < server.metric("convlet_memory_bytes", process=process) < 1e9


def test_layer_histogram_equals_the_client_librarys():
    times = layers.LayerTimes([Layer("conv", "Conv", "gemm", (1,), 1, "f32")])
    expected = Histogram("expected", "", registry=None, buckets=layers.BOUNDS)
    for seconds in (0, *layers.BOUNDS, *np.geomspace(1e-7, 5, 50)):
        times.observe(np.float64(seconds).tobytes())
        expected.observe(seconds)
    family = layers.family()
    times.add_to(family, "model")
    theirs = [s for s in expected.collect()[0].samples if not s.name.endswith("_created")]
    assert [s.labels.get("le") for s in family.samples] == [s.labels.get("le") for s in theirs]
    assert [s.value for s in family.samples] == pytest.approx([s.value for s in theirs])
