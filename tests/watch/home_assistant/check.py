"""Run by .ci/home-assistant, which installs Home Assistant. It is no part of the suite."""

import json
import os
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

from tests.service.harness import wait_for
from tests.watch.broker import PASSWORD, USER
from tests.watch.cameras import LEFT, RIGHT, scene
from tests.watch.harness import Watch, write_config

GATE, BINS = "sensor.convlet_gate", "sensor.convlet_mull_tonne_1"


@contextmanager
def home_assistant(folder, broker):
    """Gives a function that waits for entities' states. None stands for no such entity."""
    folder.mkdir()
    (folder / "configuration.yaml").touch()
    program = [os.environ["HOME_ASSISTANT_PYTHON"], "-P", Path(__file__).with_name("program.py")]
    states = {}

    def follow():
        for line in process.stdout:
            states.update(json.loads(line))

    def reached(wanted):
        assert process.poll() is None
        return all(states.get(entity) == state for entity, state in wanted.items())

    command = [*program, folder, str(broker.port), USER, PASSWORD]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        (following := threading.Thread(target=follow)).start()
        try:
            yield lambda wanted: wait_for(lambda: reached(wanted), 240)
        finally:
            process.kill()
            following.join()
            print(states)


def test_a_sensor_appears_follows_and_goes(tmp_path, folder, camera, broker):
    tables = {"mqtt": broker.config, "cameras": {"yard": {"source": camera.url(), "every": 0.2}}}
    gate, bins = ({"camera": "yard", "crop": crop, "model": "colours"} for crop in (LEFT, RIGHT))
    write_config(folder, **tables, sensors={"gate": gate, "Müll/tonne #1": bins})
    with home_assistant(tmp_path / "assistant", broker) as wait_until:
        with Watch(folder):
            wait_until({GATE: "red", BINS: "blue"})
            camera.picture = scene("green")
            wait_until({GATE: "green"})
            camera.__exit__()
            wait_until({GATE: "unavailable", BINS: "unavailable"})
            camera.__enter__()
            wait_until({GATE: "green", BINS: "blue"})
            broker.__exit__()
            wait_until({GATE: "unavailable"})
            broker.__enter__()
            wait_until({GATE: "green", BINS: "blue"})
            write_config(folder, **tables, sensors={"gate": gate})
            wait_until({BINS: None})
        wait_until({GATE: "unavailable"})  # it has been killed
        with Watch(folder):
            wait_until({GATE: "green"})
