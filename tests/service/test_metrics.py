import asyncio
import gzip
import shutil
import subprocess
from unittest.mock import Mock

import numpy as np
import prometheus_client
import pytest
from prometheus_client import CollectorRegistry

from convlet.system import native
from convlet_service.metrics import LAYER_BUCKETS
from convlet_service.metrics.board import BoardSensors
from convlet_service.metrics.histograms import Histogram, HistogramFamily, Histograms
from convlet_service.metrics.scrape import Scrapes
from tests import tiny
from tests.service.clients import RED
from tests.service.harness import Server


def write_files(root, texts):
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_promtool_accepts_every_metric(models, tmp_path):
    tiny.write_folder(models / 'odd "name" \\ é')
    sensors = {
        "class/thermal/thermal_zone0/temp": "61350\n",
        "class/thermal/thermal_zone0/type": "cpu-thermal\n",
        "class/thermal/thermal_zone1/temp": "unreadable\n",
        "devices/system/cpu/cpufreq/policy0/scaling_cur_freq": "1500000\n",
        "devices/system/cpu/cpufreq/policy0/cpuinfo_max_freq": "2400000\n",
        "class/hwmon/hwmon0/name": "rpi_volt\n",
        "class/hwmon/hwmon0/in0_lcrit_alarm": "1\n",
    }
    write_files(tmp_path, sensors)
    with Server("--models", models, sysfs=tmp_path, workers=1) as server:
        for model in server.models():
            assert server.classify(RED, model=model).status_code == 200
        text = server.client.get("/metrics").content
        check = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True)
        assert (check.returncode, check.stdout + check.stderr) == (0, b"")
        assert server.metric("convlet_temperature_celsius") == 61.35
        assert server.metric("convlet_cpu_frequency_hertz", cpu="0") == 1.5e9
        assert server.metric("convlet_cpu_max_frequency_hertz") == 2.4e9
        assert server.metric("convlet_undervoltage") == 1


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


def test_histograms_print_what_the_client_library_would():
    labels = {"model": 'odd "name" \\ é', "layer": "two\nlines %d"}
    family, registry = HistogramFamily("times", "Times.", LAYER_BUCKETS), CollectorRegistry()
    one, many = Histogram(family, **labels), Histograms(family, [labels])
    theirs = prometheus_client.Histogram(
        "times", "Times.", labels, registry=registry, buckets=LAYER_BUCKETS
    )
    for seconds in (0, *LAYER_BUCKETS, *np.geomspace(1e-7, 5, 50).tolist()):
        one.observe(seconds)
        many.observe(np.array([seconds, np.nan, -1]).tobytes())  # only the first is a time
        many.totals()  # so that the sums are rounded in the same order
        theirs.labels(**labels).observe(seconds)
    lines = prometheus_client.generate_latest(registry).splitlines(keepends=True)
    expected = b"".join(line for line in lines if b"_created" not in line)
    assert family.heading + one.text() == family.heading + many.text() == expected


@pytest.mark.parametrize(
    ("accepted", "encoding"),
    [("gzip", "gzip"), ("br, GZIP;q=0.5", "gzip"), ("gzip;q=0", None), ("identity", None)],
)
def test_scrape_is_compressed_for_those_who_ask(server, accepted, encoding):
    response = server.client.get("/metrics", headers={"accept-encoding": accepted})
    assert response.headers.get("content-encoding") == encoding
    assert response.text.splitlines()[-1].startswith("convlet_layer_duration_seconds_sum")


def test_those_who_wait_share_one_rendering():
    noise = np.random.default_rng(0).bytes(100_000) + bytes(1_000_000)
    metrics = Mock(**{"text.return_value": [noise]})

    async def scrape_eight_times():
        scrapes = Scrapes(metrics)
        return await asyncio.gather(*(scrapes.latest() for _ in range(8)))

    for rendering in asyncio.run(scrape_eight_times()):
        assert b"".join(rendering.plain(4096)) == gzip.decompress(rendering.gzipped) == noise
    assert metrics.text.call_count == 1


def test_board_gives_its_true_clock_and_its_supply(tmp_path):
    def read():
        return {
            s.name: s.value for family in BoardSensors(tmp_path).collect() for s in family.samples
        }

    policy = "devices/system/cpu/cpufreq/policy0"
    write_files(tmp_path, {f"{policy}/scaling_cur_freq": "2400000", "class/hwmon/hwmon0/name": "x"})
    assert read() == {"convlet_cpu_frequency_hertz": 2.4e9}
    write_files(
        tmp_path, {f"{policy}/cpuinfo_cur_freq": "600000", "class/hwmon/hwmon1/name": "rpi_volt\n"}
    )
    for alarm in (0, 1):
        write_files(tmp_path, {"class/hwmon/hwmon1/in0_lcrit_alarm": f"{alarm}\n"})
        assert read() == {"convlet_cpu_frequency_hertz": 6e8, "convlet_undervoltage": alarm}
