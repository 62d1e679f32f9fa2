"""The compose example and the systemd unit, each checked by its validator."""

import json
import sys
from pathlib import Path

from convlet_watch.config.file import ConfigFile
from tests.deploy.tools import DEPLOY, edited, need, run


def test_the_compose_example_gives_its_watch_toml_all_that_it_names(monkeypatch):
    for name in "CONVLET_API_KEY", "MQTT_PASSWORD", "CAMERA":
        monkeypatch.setenv(name, "given")
    config = run(
        "docker-compose", "--file", DEPLOY / "watch/compose.yaml", "config", "--format=json"
    )
    services = json.loads(config)["services"]
    [volume] = services["watch"]["volumes"]
    assert volume["target"] in services["watch"]["command"]
    monkeypatch.setattr("os.environ", services["watch"]["environment"])
    mqtt = ConfigFile(Path(volume["source"])).read().mqtt
    assert services[mqtt.host]["environment"]["MQTT_PASSWORD"] == mqtt.password
    assert f"/tmp/passwords {mqtt.username} " in services[mqtt.host]["command"][-1]


def test_the_systemd_unit_is_valid(tmp_path):
    need("systemd-analyze")
    unit = tmp_path / "convlet-watch.service"
    text = edited(DEPLOY / "systemd" / unit.name, {"/opt/convlet/bin/convlet": sys.executable})
    unit.write_text(text)
    assert unit.name not in run("sh", "-c", 'systemd-analyze verify "$0" 2>&1', unit)
