"""A real Prometheus scrapes a real server under load, and answers the dashboards' queries."""

import json
import math
import re
import shutil
import string
import time
from contextlib import contextmanager

import httpx
import pytest
from PIL import Image, ImageOps

from convlet.tools.teach import teach
from tests.data import ROOT
from tests.deploy.tools import DEPLOY, edited, free_port, listens, load, need, running, write_tree
from tests.service.harness import Server, wait_for
from tests.teach import simulated

SENSORS = {
    "class/hwmon/hwmon1/name": "rpi_volt\n",
    "class/hwmon/hwmon1/in0_lcrit_alarm": "1\n",
    "class/thermal/thermal_zone0/type": "cpu-thermal\n",
    "class/thermal/thermal_zone0/temp": "58400\n",
    "devices/system/cpu/cpufreq/policy0/cpuinfo_max_freq": "2400000\n",
    "devices/system/cpu/cpufreq/policy0/scaling_cur_freq": "1800000\n",
}
DASHBOARDS = [json.loads(path.read_text()) for path in DEPLOY.glob("grafana/dashboards/*.json")]
PANELS = {
    panel["title"]: [target["expr"] for target in panel["targets"]]
    for dashboard in DASHBOARDS
    for panel in dashboard["panels"]
    if panel["type"] != "row" and "convlet_watch_" not in str(panel)  # see tests/watch
}


@contextmanager
def prometheus(folder, target, hurried=False):
    """The committed configuration, with only the address and the pace changed.

    For `hurried` rules, a minute passes in 0.4 s.
    """
    config = shutil.copytree(DEPLOY / "prometheus", folder) / "prometheus.yml"
    config.write_text(edited(config, {"convlet:8000": target, "15s": "200ms" if hurried else "1s"}))
    for rules in (folder / "recording.yml", folder / "alerts.yml") if hurried else ():
        rules.write_text(re.sub(r"\b(\d+)m\b", lambda m: f"{int(m[1]) * 400}ms", rules.read_text()))
    port = free_port()
    options = [f"--config.file={config}", f"--storage.tsdb.path={folder}/data", "--log.level=warn"]
    with (
        running("prometheus", *options, f"--web.listen-address=127.0.0.1:{port}"),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):
        wait_for(lambda: listens(port) and client.get("/-/ready").is_success)
        yield client


def ask(client, query, **variables) -> list[float]:
    """The numbers that a query gives. Its variables are filled in as Grafana does."""
    variables = {"instance": ".*", "model": ".*", **variables}
    query = string.Template(query).substitute(variables, __rate_interval="5m", __range="30m")
    answer = client.get("/api/v1/query", params={"query": query, "time": time.time()}).json()
    assert answer["status"] == "success", answer
    values = (float(series["value"][1]) for series in answer["data"]["result"])
    return list(filter(math.isfinite, values))


def test_every_query_has_data(tmp_path, model, photos):
    need("prometheus", "k6")
    other = shutil.copytree(model, tmp_path / "other")
    sysfs = write_tree(tmp_path / "sys", SENSORS)
    rules = re.findall(r"record: (\S+)", (DEPLOY / "prometheus/recording.yml").read_text())
    rules.remove("instance_model:convlet_unknown:ratio10m")  # these models lack that class
    with (
        Server("--model", model, "--model", other, sysfs=sysfs, workers=1) as server,
        prometheus(tmp_path / "prometheus", instance := f"127.0.0.1:{server.port}") as client,
        load(photos, server.url, tmp_path / "tiny.json", MODEL="tiny"),
        load(photos, server.url, tmp_path / "other.json", MODEL="other"),
    ):
        busy = "min(increase(convlet_layer_duration_seconds_count[5m])) > 20"
        for query in ("count(convlet_requests_total > 10) == 2", busy, *rules):
            wait_for(lambda query=query: time.sleep(0.2) or ask(client, query))

        for title, queries in PANELS.items():
            for query in queries:
                assert ask(client, query), title
                assert ask(client, query, instance=instance, model="tiny"), title
                assert not ask(client, query, instance="elsewhere"), title
        for dashboard in DASHBOARDS:
            for variable in dashboard["templating"]["list"][1:]:
                series, label = re.match(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
                assert ask(client, f"count({series}) by ({label}) unless on ({label}) vector(0)")

        assert ask(client, PANELS["Temperature"][0]) == [58.4]
        assert [ask(client, query) for query in PANELS["Clock asked for"]] == [[1.8e9], [2.4e9]]
        assert ask(client, PANELS["Undervoltage"][0]) == [1]
        assert [ask(client, query) for query in PANELS["Errors"]] == [[0], [0]]
        assert len(ask(client, PANELS["Inference"][0])) == 2
        by_operator, by_algorithm = (
            PANELS[f"Share by {by}"][0] for by in ("operator", "algorithm")
        )
        assert ask(client, f"sum({by_operator}) / sum({by_algorithm})") == [pytest.approx(1)]


def test_a_covered_lens_fires_the_alerts_and_a_night_does_not(tmp_path, model):
    need("prometheus")
    day = Image.open(ROOT / "zebra.jpg").resize((320, 240))
    for name, left in (("left", 0), ("right", 100)):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for n in range(3):
            day.crop((left + n, 0, left + 200, 240)).save(tmp_path / "photos" / name / f"{n}.png")
    teach(model, tmp_path / "photos", tmp_path / "taught", unknown=True)
    nights, covered = list(simulated.nights(day, 0)), list(simulated.covered(day, 0))

    taught = [photo.read_bytes() for photo in (tmp_path / "photos").glob("*/*")]
    elsewhere = simulated.jpeg(ImageOps.colorize(day.convert("L"), "black", "blue"))  # not blank

    def send(frames, query):
        for frame in frames:
            for name in ("tiny", "taught"):
                server.classify(frame, model=name).raise_for_status()
        return ask(client, query)

    with (
        Server("--model", model, "--model", tmp_path / "taught", workers=1) as server,
        prometheus(tmp_path / "prometheus", f"127.0.0.1:{server.port}", hurried=True) as client,
    ):
        blank, unknown = (
            f"instance_model:convlet_{n}:ratio10m" for n in ("blank_images", "unknown")
        )
        wait_for(lambda: send(nights + taught, f"{unknown} offset 8s"))  # the norm for a rise
        assert ask(client, f"max_over_time({blank}[1h])") == [0, 0]
        alerts = 'ALERTS{alertname=~"ConvletCameraBlind|ConvletUnknownRose"}'
        assert not ask(client, f"count_over_time({alerts}[1h])")
        firing = 'count_over_time(ALERTS{alertname="%s", alertstate="firing"}[1h])'
        wait_for(lambda: send([elsewhere], firing % "ConvletUnknownRose"))
        wait_for(lambda: len(send(covered, firing % "ConvletCameraBlind")) == 2)
        assert min(ask(client, PANELS["Blank images"][0])) > 0
