"""A version is complete when it takes over, so replacing its folder disturbs no route."""

import io
import itertools
from contextlib import contextmanager

import httpx
import numpy as np
import onnx
import pytest
from PIL import Image

from convlet.tools.folders.replacing import publish
from convlet.tools.folders.terms import Replacing
from tests import tiny
from tests.service.clients import RED, STRIPES, sending
from tests.service.harness import Server, wait_for

TWO = [("image", RED), ("image", RED)]


def write_version(folder, shift):
    """Its features and its top class are both those of red, moved on by `shift`."""
    model = onnx.load(file := tiny.write_folder(folder) / "tiny.onnx")
    moved = np.eye(8, dtype=np.float32)
    moved[:3, :3] = np.roll(moved[:3, :3], shift, axis=0)
    model.graph.initializer[1].raw_data = moved.tobytes()
    onnx.save(model, file)
    return folder


def with_nan_weights(folder):
    model = onnx.load(folder / "tiny.onnx")
    model.graph.initializer[2].raw_data = np.full(24, np.nan, np.float32).tobytes()
    onnx.save(model, folder / "tiny.onnx")


def with_unknown_features(folder):
    (folder / "model.toml").write_text('features = "nope"\n' + (folder / "model.toml").read_text())


BREAKS = {  # with words of the error
    "tiny.onnx": lambda folder: (folder / "tiny.onnx").write_bytes(b"\x08\x08\x3a\xff"),
    "1 labels": lambda folder: (folder / "labels.txt").write_text("one\n"),
    "not valid TOML": lambda folder: (folder / "model.toml").write_text("?"),
    "no tensor named": with_unknown_features,
    "not a number": with_nan_weights,
}
BROKEN_TURNS = {1, 2, 5, 6, 7}  # so that each kind of version follows each kind


def shifts_in(result):
    """Each way in which a result shows its version's shift."""
    found = [result["predictions"][0]["index"]] if "predictions" in result else []
    return found + ([int(np.argmax(result["embedding"]))] if "embedding" in result else [])


def ask_json(path, **request):
    def ask(client):
        answer = client.post(path, **request).raise_for_status().json()
        results = answer.get("results", [answer])
        return answer["version"], [shift for result in results for shift in shifts_in(result)]

    return ask


def ask_v2(client):
    x = np.zeros((2, 3, tiny.SIZE, tiny.SIZE))
    x[:, 0] = 1
    tensor = {"name": "image", "datatype": "FP32", "shape": x.shape, "data": x.ravel().tolist()}
    answer = client.post("/v2/models/tiny/infer", json={"inputs": [tensor]}).raise_for_status()
    scores = np.reshape(answer.json()["outputs"][0]["data"], (2, 3))
    return answer.json()["model_version"], scores.argmax(1).tolist()


def ask_explain(client):
    """Whatever the version, the top class of two red squares and a green one lies on the red."""
    answer = client.post("/explain", content=STRIPES, params={"crop": "-30,0,75,30"})
    seen = np.asarray(Image.open(io.BytesIO(answer.raise_for_status().content)))
    assert tuple(seen[8, -1]) == (0, 255, 0)  # no heat there
    return None, []


ROUTES = [
    ask_json("/classify", content=RED),
    ask_json("/classify?embedding=true", content=RED),
    ask_json("/classify/batch?embedding=true", files=TWO),
    ask_json("/embed", content=RED),
    ask_json("/embed/batch", files=TWO),
    ask_v2,
    ask_explain,
]


@contextmanager
def mixed_traffic(server, clients=3):
    """Yields a list that gains each answer's version and shifts. Any failure is raised."""
    answers = []

    def send(number, stop):
        with httpx.Client(base_url=server.url, timeout=120, trust_env=False) as client:
            for ask in itertools.islice(itertools.cycle(ROUTES), 2 * number, None):
                answers.append(ask(client))
                if stop.wait(0.01):
                    return

    with sending(send, clients):
        yield answers


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("replacements")


@pytest.fixture(scope="module")
def server(root):
    write_version(root / "models/tiny", 0)
    with Server("--models", root / "models", workers=2, watch_interval=0.02) as running:
        yield running


def served_shift(server):
    return server.classify(RED).json()["predictions"][0]["index"]


def test_replacements_that_work_and_broken_ones_fail_no_request(server, root):
    def model():
        return server.models()["tiny"]

    def open_plans():
        maps = (region for p in server.processes() for region in p.memory_maps())
        files = server.processes()[0].open_files()
        return len({found.path for found in (*maps, *files) if found.path.endswith(".plan")})

    shift, breaks = served_shift(server), iter(BREAKS.items())
    shifts = {model()["version"]: shift}
    with mixed_traffic(server) as answers:
        for turn in range(len(BREAKS) + 4):
            old, new = model()["version"], write_version(root / "next", (shift + 1) % 3)
            words, damage = next(breaks) if turn in BROKEN_TURNS else ("", lambda _: None)
            damage(new)
            publish(new, root / "models/tiny", Replacing(force=True))
            if words:
                wait_for(lambda words=words: words in (model()["error"] or ""))
                assert model()["version"] == old
            else:
                wait_for(lambda old=old: model()["version"] != old)
                shifts[model()["version"]] = shift = (shift + 1) % 3
            asked = len(answers)
            wait_for(lambda asked=asked: len(answers) > asked + 2 * len(ROUTES), 30)
    assert {version for version, _ in answers} == {None, *shifts} and len(shifts) == 3
    assert all(set(found) == {shifts[version]} for version, found in answers if version)
    wait_for(lambda: open_plans() == 1)


def test_a_ready_model_serves_every_route_without_its_files(server, root):
    shift = served_shift(server)
    for name in ("tiny.onnx", "labels.txt"):
        (root / "models/tiny" / name).write_text("damaged")
    wait_for(lambda: server.models()["tiny"]["error"])
    assert all(set(ask(server.client)[1]) <= {shift} for ask in ROUTES)
