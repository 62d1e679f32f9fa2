"""From real cameras' protocols to a real broker, and through the failure of each part in turn."""

import json
import signal
from itertools import cycle
from types import SimpleNamespace

import pytest
from PIL import Image

from tests import tiny
from tests.data import DATA
from tests.deploy.test_dashboards import DASHBOARDS, ask, prometheus
from tests.service.harness import Server, wait_for
from tests.watch import parking
from tests.watch.broker import Broker
from tests.watch.cameras import (
    LEFT,
    LOGIN,
    PASSWORD,
    RIGHT,
    SIZE,
    Encoder,
    RtspServer,
    WebCamera,
    jpeg,
    scene,
)
from tests.watch.harness import Watch, write_config

DISCOVERY = "homeassistant/sensor/convlet/{}/config"
YARD = ("snapshot", "mjpeg", "rtsp")  # three sensors that see one scene, each in its own way


def sensor(camera, crop=LEFT, **more):
    return {"camera": camera, "crop": crop, "crop_frame": SIZE, "model": "colours", **more}


def online(name, state):
    return {f"convlet/{name}/state": state, f"convlet/{name}/availability": "online"}


def test_a_parking_space_is_followed_in_a_stream_and_in_snapshots(tmp_path, broker, base):
    if DATA.is_dir():
        day, _ = parking.spaces(DATA)[0]
        parking.first_examples(day, tmp_path / "photos/space")
        frames = {shot.label: shot.file.read_bytes() for shot in reversed(day[50:])}
        crop, base = list(day[0].box), str(DATA / "models/tflite/mobilenet_v2_1.0_224_quant.tflite")
    else:
        frames, crop = {"free": scene("green"), "taken": scene("red")}, LEFT
        for label, colour in ("free", "green"), ("taken", "red"):
            (tmp_path / "photos/space" / label).mkdir(parents=True)
            for side in 20, 30, 40:
                photo = tiny.picture(colour, (side, side))
                (tmp_path / "photos/space" / label / f"{side}.png").write_bytes(photo)

    with WebCamera(frames["taken"]) as camera, RtspServer(tmp_path) as rtsp, Encoder(camera, rtsp):
        sources = {"stream": rtsp.url, "snapshots": camera.url()}
        write_config(
            tmp_path,
            mqtt=broker.config,
            teach={"base": base},
            cameras={name: {"source": source, "every": 0.3} for name, source in sources.items()},
            sensors={name: {"camera": name, "crop": crop, "model": "space"} for name in sources},
        )
        with Watch(tmp_path) as watch:
            assert not watch.teach("space")["failed"]
            for state in "taken", "free", "taken":
                camera.picture = frames[state]
                broker.wait_until(online("stream", state) | online("snapshots", state))
            for name in sources:
                assert broker.payloads(f"convlet/{name}/state") == ["taken", "free", "taken"]
                assert watch.changes(name) == ["taken", "free", "taken"]
            watch.process.terminate()
            assert watch.process.wait() == 0
            broker.wait_until({"convlet/status": "offline"})


@pytest.fixture(scope="module")
def running_home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    tiny.write_folder(folder / "models/colours", size=64)
    with (
        Broker(folder) as broker,
        WebCamera() as yard,
        WebCamera() as porch,
        RtspServer(folder) as rtsp,
        Encoder(yard, rtsp),
    ):
        sources = {
            "snapshot": yard.url("digest/snapshot", "admin:${SECRET}"),
            "mjpeg": yard.url("digest/mjpeg", LOGIN),
            "rtsp": rtsp.url,
            "porch": porch.url("basic/snapshot?password=${SECRET}", LOGIN),
        }
        cameras = {name: {"source": source, "every": 0.15} for name, source in sources.items()}
        sensors = {name: sensor(name) for name in YARD} | {"porch": sensor("porch", RIGHT)}
        write_config(folder, mqtt=broker.config, cameras=cameras, sensors=sensors)
        with Watch(folder, SECRET=PASSWORD) as watch:
            yield SimpleNamespace(watch=watch, broker=broker, yard=yard, porch=porch, rtsp=rtsp)


def settle(home, colour):
    home.yard.picture = scene(colour)
    home.watch.wait_until(dict.fromkeys(YARD, colour) | {"porch": "blue"})
    for name in YARD:
        home.broker.wait_until(online(name, colour) | {"convlet/status": "online"})


@pytest.fixture
def home(running_home):
    """The yard starts red. No test may show a password, or get a state that was never so."""
    home = running_home
    settle(home, "red")
    home.watch.output.clear()
    home.broker.messages.clear()
    yield home
    for name in YARD:
        assert set(home.watch.changes(name)) <= {"red", "green", None}
        assert set(home.broker.payloads(f"convlet/{name}/state")) <= {"red", "green"}
    pages = [home.watch.client.get(path).text for path in ("/api/overview", "/metrics")]
    commands = [process.as_dict(["cmdline"]) for process in home.watch.processes()]
    assert "s3cret" not in str([home.watch.log, pages, commands, home.broker.messages])


def test_a_login_is_sent_only_in_the_way_that_the_camera_asks_for(home):
    assert set(home.yard.logins) == {"digest ", "digest Digest"}
    assert set(home.porch.logins) == {"basic ", "basic Basic"}


def test_the_dashboards_row_has_data(home, tmp_path):
    panels = [panel for board in DASHBOARDS for panel in board["panels"]]
    queries = [t["expr"] for p in panels if "convlet_watch_" in str(p) for t in p["targets"]]
    assert len(queries) == 5
    with prometheus(tmp_path / "prometheus", home.watch.url.removeprefix("http://")) as client:
        wait_for(lambda: all(ask(client, query) for query in queries))


def test_a_dead_camera_affects_only_its_own_sensors_and_old_states_do_not_return(home):
    home.yard.__exit__()
    home.rtsp.__exit__()
    home.watch.wait_until(dict.fromkeys(YARD))
    home.broker.wait_until({f"convlet/{name}/availability": "offline" for name in YARD})
    assert home.watch.metric("camera_up") == 1
    assert "connection refused" in home.watch.overview("sensors", "snapshot")["problem"]
    assert "s3cret" not in home.watch.client.get("/api/overview").text
    home.yard.picture = scene("green")
    home.yard.__enter__()
    home.rtsp.__enter__()
    settle(home, "green")
    assert [home.watch.changes(name) for name in YARD] == [[None, "green"]] * 3
    assert home.watch.changes("porch") == []


def test_a_camera_hangs(home):
    home.yard.hanging = True
    home.watch.wait_for_frames("porch", 5)
    home.watch.wait_until(dict.fromkeys(YARD))
    home.yard.picture, home.yard.hanging = scene("green"), False
    settle(home, "green")
    assert home.watch.changes("porch") == []


def test_decoders_are_killed(home):
    decoders = home.watch.children("convlet_watch.cameras.decoder")
    assert len(decoders) == 2
    for decoder in decoders:
        decoder.kill()
    settle(home, "green")


@pytest.mark.parametrize(
    ("picture", "problem"),
    [
        (b"<html>Please log in</html>", "not a whole JPEG"),
        (scene("red")[:6000], "not a whole JPEG"),
        (jpeg(Image.new("RGB", SIZE, "green")), "blank"),
        (scene("red", "green", (480, 480)), "chosen on 640 x 360, and the frame is now 480 x 480"),
    ],
    ids=["html", "cut off", "covered", "another shape"],
)
def test_a_useless_picture_makes_a_sensor_unavailable(home, picture, problem):
    home.porch.picture = picture
    home.watch.wait_until({"porch": None})
    assert problem in home.watch.overview("sensors", "porch")["problem"]
    home.porch.picture = scene()
    home.watch.wait_until({"porch": "blue"})
    assert home.watch.changes("porch") == [None, "blue"]


def test_regions_follow_a_change_of_size(home):
    home.yard.picture = scene("green", size=(320, 180))
    home.watch.wait_until(dict.fromkeys(YARD, "green"))


def test_the_server_is_killed(home):
    [server] = home.watch.children("serve")
    server.kill()
    wait_for(lambda: None in home.watch.changes("porch"))
    settle(home, "green")
    assert [home.watch.changes(name) for name in YARD] == [[None, "green"]] * 3
    assert home.watch.client.get("/readyz").status_code == 200


def test_a_restarted_broker_gets_only_the_current_states(home):
    home.broker.__exit__()
    wait_for(lambda: not home.watch.metric("mqtt_connected"))
    for colour in "green", "red", "green":
        home.porch.picture = scene(right=colour)
        home.watch.wait_until({"porch": colour})
    home.broker.__enter__()
    home.broker.wait_until(online("porch", "green") | {"convlet/status": "online"})
    assert home.broker.payloads("convlet/porch/state") == ["green"]
    announced = json.loads(home.broker.retained[DISCOVERY.format("porch")])
    assert announced["state_topic"] == "convlet/porch/state"
    home.porch.picture = scene()


def test_sensors_are_announced_again_when_home_assistant_starts(home):
    home.broker.publish("homeassistant/status", "online")
    wait_for(lambda: all(home.broker.payloads(DISCOVERY.format(name)) for name in YARD))


def test_edits_are_followed_and_removed_sensors_withdrawn(folder, camera, broker):
    """With a server of the user's own, which needs a key."""
    odd, topic = "Tür #1 / +", "convlet/Tür %231 %2F %2B"
    cameras = {"yard": {"source": camera.url(), "every": 0.05}}
    sensors = {"left": sensor("yard"), odd: sensor("yard", RIGHT), "third": sensor("yard")}

    def held():
        return sorted(topic for topic, payload in broker.retained.items() if payload)

    with Server("--models", folder / "models", api_key="key") as server:
        tables = {"server": server.url, "mqtt": broker.config, "cameras": cameras}
        with Watch(write_config(folder, **tables, sensors=sensors), CONVLET_API_KEY="key") as watch:
            broker.wait_until({f"{topic}/state": "blue"} | online("third", "red"))
            assert not watch.children("serve")

            # A still scene is not classified again, and a frame's regions share a request.
            camera.picture = cycle([scene(noise=8, seed=seed) for seed in range(5)]).__next__
            watch.wait_for_frames("yard", 10)
            assert server.metric("convlet_requests_total", model="colours", status="200") == 1
            assert watch.metric("regions_total", result="classified") == 3

            file = folder / "watch.toml"
            file.write_text(file.read_text().replace("every = 0.05", "evry = 0.05"))
            wait_for(lambda: any("cameras.yard.evry" in line for line in watch.log))
            camera.picture = scene("green")
            watch.wait_until({"left": "green"})

            write_config(
                folder, **tables, sensors={"left": sensor("yard", RIGHT), odd: sensors[odd]}
            )
            broker.wait_until({DISCOVERY.format("third"): None, "convlet/left/state": "blue"})
            assert list(watch.sensors()) == ["left", odd]
            watch.process.send_signal(signal.SIGKILL)
            broker.wait_until({"convlet/status": "offline"})  # the last will

        write_config(folder, **tables, sensors={"left": sensor("yard")})
        with Watch(folder, CONVLET_API_KEY="key"):
            broker.wait_until(online("left", "green") | {"convlet/status": "online"})
            left = ["convlet/left/availability", "convlet/left/state"]
            assert held() == [*left, "convlet/status", DISCOVERY.format("left")]
