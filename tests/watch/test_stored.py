"""What a watch folder holds: it opens in every release, and no accident loses any of it."""

import os
import resource
import shutil
import threading
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest
from starlette.testclient import TestClient

from convlet_watch.config.file import ConfigFile
from convlet_watch.watcher import Watcher
from convlet_watch.web.app import create_app
from tests import tiny
from tests.service.harness import wait_for
from tests.watch import broker as brokers
from tests.watch import parking
from tests.watch.harness import Watch

SENSOR, MODEL, OPEN = "Tor/Süd", "gate/1", "open/ajar"


@pytest.fixture
def stored(tmp_path):
    """A copy of the frozen folder. It has no model, since no weights are committed."""
    folder = shutil.copytree(Path(__file__).with_name("format1"), tmp_path / "home")
    tiny.write_folder(folder / "base", size=64)
    return folder


def opened(folder, port=None, **variables):
    if not port:
        text = (folder / "watch.toml").read_text()
        without_mqtt = text[: text.find("[mqtt]")] + text[text.find("[inbox]") :]
        (folder / "watch.toml").write_text(without_mqtt if "[mqtt]" in text else text)
    return Watch(folder, BROKER_PORT=str(port), BROKER_PASSWORD=brokers.PASSWORD, **variables)


@pytest.fixture
def page(stored, monkeypatch):
    """A client of the page's routes in this process, with no cameras, server or broker running."""
    monkeypatch.setenv("BROKER_PORT", "1")
    monkeypatch.setenv("BROKER_PASSWORD", "unused")
    watcher = Watcher(stored, ConfigFile(stored).read(), None)
    watcher._apply_sensors()
    return TestClient(create_app(watcher, None), "http://localhost")


def contents(*folders):
    files = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return sorted((path.name, path.read_bytes()) for path in files)


def test_a_folder_of_format_1_opens_whole_and_a_worse_model_stays_out(stored, broker):
    with opened(stored, broker.port) as watch:
        model = watch.overview("models", MODEL)
        assert model["states"] == [{"name": OPEN, "photos": 5}, {"name": "shut", "photos": 3}]
        assert (len(model["inbox"]), model["untaught"]) == (1, 0)
        assert len(watch.client.get("/api/photos", params={"model": MODEL}).json()["removed"]) == 1
        assert "Learnt 2 classes from 7 photos" in watch.teach(MODEL)["outcome"]
        broker.wait_until({"home/garden/Tor%2FSüd/state": OPEN, "home/garden/status": "online"})
        assert broker.retained["discovery/sensor/home_garden-ad88f826/Tor_S_d-ddcc581b/config"]
        assert broker.payloads("discovery/sensor/old/gone/config") == [""]
        [reading] = watch.client.get("/sensors", headers={"host": "garden.example"}).json()[
            "sensors"
        ]
        assert list(reading) == ["id", "state", "score", "since", "available"]

        # The states are swapped, for all photos but the one that is held back.
        live = contents(stored / "models")
        places = watch.client.get("/api/photos", params={"model": MODEL}).json()
        green, red = f"state:{OPEN}", "state:shut"
        for old, new, names in (green, red, places[green][1:]), (red, green, places[red]):
            for name in names:
                watch.post("move-photo", model=MODEL, name=name, old=old, new=new)
        (stored / "photos/gate%2F1/open%2Fajar/z.png").write_bytes(tiny.picture("red"))
        job = watch.teach(MODEL)
        assert job["failed"] and "clearly worse" in job["outcome"]
        assert contents(stored / "models") == live
        assert watch.changes(SENSOR) == [OPEN]


def test_a_full_disk_and_a_kill_lose_no_photo_and_no_model(stored, tmp_path):
    def photos():
        found = contents(stored / "photos", stored / "inbox")
        return [(name, data) for name, data in found if name.endswith(".jpg")]

    def move_to_and_fro():
        with suppress(httpx.HTTPError, RuntimeError):
            while True:
                for old, new in ("inbox", "state:shut"), ("state:shut", "inbox"):
                    move = {"model": MODEL, "name": waiting, "old": old, "new": new}
                    moves.append(watch.client.post("/api/move-photo", json=move).is_success)

    before, moves = photos(), []
    (scratch := tmp_path / "scratch").mkdir()
    with opened(stored, TMPDIR=str(scratch)) as watch:
        assert not watch.teach(MODEL)["failed"]
        watch.wait_until({SENSOR: OPEN})
        model, config = contents(stored / "models"), (stored / "watch.toml").read_bytes()
        [waiting] = watch.overview("models", MODEL)["inbox"]

        # A limit on the size of files fails writes half way, as a full disk does.
        front, most = psutil.Process(watch.process.pid), resource.RLIM_INFINITY
        front.rlimit(resource.RLIMIT_FSIZE, (100, most))
        frame = watch.client.get("/api/frame?camera=drive").headers["x-frame"]
        example = {"sensor": SENSOR, "state": "shut", "frame": frame}
        assert watch.client.post("/api/take-example", json=example).status_code == 507
        assert watch.client.post("/api/remove-sensor", json={"name": SENSOR}).status_code == 507
        assert watch.teach(MODEL)["failed"]
        assert contents(stored / "models") == model
        assert (stored / "watch.toml").read_bytes() == config
        assert not list(stored.rglob("*.partial"))
        assert not list(scratch.iterdir())
        front.rlimit(resource.RLIMIT_FSIZE, (most, most))

        # The kill comes while the new model is half written, and a photo is being moved.
        watch.post("teach", model=MODEL)
        [teacher] = wait_for(lambda: watch.children("teach"))
        assert teacher.nice() == min(front.nice() + 10, 19)
        [links] = scratch.glob("convlet-watch-*")
        assert links.stat().st_mode & 0o777 == 0o700
        children = front.children(recursive=True)
        wait_for(lambda: list(stored.glob("models/.convlet-*/*")) or not teacher.is_running())
        with suppress(psutil.NoSuchProcess):
            teacher.suspend()
        (labelling := threading.Thread(target=move_to_and_fro)).start()
        wait_for(lambda: sum(moves) >= 10)
        watch.process.kill()
        labelling.join()
        wait_for(lambda: all(map(has_ended, children)))
        assert watch.changes(SENSOR) == [OPEN]

    assert photos() == before
    with opened(stored, TMPDIR=str(scratch)) as watch:
        watch.wait_until({SENSOR: OPEN})
        assert not list(scratch.iterdir())


def test_a_models_own_region_is_not_cut_out_of_regions_again(stored, page):
    manifest = tiny.write_folder(stored / "models/gate%2F1", size=64) / "model.toml"
    manifest.write_text("crop = [0, 0, 8, 8]\n" + manifest.read_text())
    before = contents(stored / "models")
    response = page.post("/api/teach", json={"model": MODEL})
    assert response.is_error
    assert "a region of its own" in response.json()["error"]
    assert contents(stored / "models") == before


def test_file_names_that_are_not_utf8_do_not_break_the_page(stored, page):
    latin = os.fsdecode("grün".encode("latin-1"))
    (folder := stored / "photos/gate%2F1" / latin).mkdir()
    (folder / f"{latin}.png").write_bytes(tiny.picture("green"))
    [model] = page.get("/api/overview").json()["models"]
    assert {"name": latin, "photos": 1} in model["states"]
    places = page.get("/api/photos", params={"model": MODEL}).json()
    assert places[f"state:{latin}"] == [f"{latin}.png"]


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_a_day_in_the_car_park_needs_few_labels(data, tmp_path):
    """One space, on a quick base. The benchmark replays both, on any."""
    base = data / "models/tflite/mobilenet_v2_1.0_224_quant.tflite"
    found = parking.replay(tmp_path, *parking.spaces(data)[1], base=str(base))
    assert 0 < found.asked <= found.played / 4
    assert found.after >= 0.93
