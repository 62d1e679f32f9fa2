"""Embeddings, /explain, and what else comes from the one run."""

import io

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image

import convlet
from tests import tiny
from tests.image.samples import turned
from tests.service.clients import RED, STRIPES, assert_refused, label, noise
from tests.service.harness import Server, wait_for

SIZE = 32


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Beside `tiny`, one without labels and one whose head reads the whole map at once."""
    root = tmp_path_factory.mktemp("models")
    tiny.write_folder(root / "tiny", size=SIZE, ending="Softmax")
    manifest = tiny.write_folder(root / "bare") / "model.toml"
    manifest.write_text(manifest.read_text().replace('labels = "labels.txt"\n', ""))
    model = onnx.load(file := tiny.write_folder(root / "flat") / "tiny.onnx")
    model.graph.node[3].CopyFrom(helper.make_node("Relu", ["conv2"], ["pool"], "pool"))
    weights = np.ones((3, 8 * tiny.SIZE**2), np.float32)
    model.graph.initializer[2].CopyFrom(numpy_helper.from_array(weights, "w3"))
    onnx.save(model, file)
    return root


@pytest.fixture(scope="module")
def server(folder):
    with Server(
        "--models", folder, workers=2, default_model="tiny", watch_interval=0.05
    ) as running:
        yield running


def embed(server, image, **query):
    response = server.client.post("/embed", content=image, params=query)
    assert response.status_code == 200, response.text
    return np.float32(response.json()["embedding"])


def explain(server, image, **query):
    return server.client.post("/explain", content=image, params=query)


def pixels(response):
    assert response.headers["content-type"] == "image/png", response.text
    return np.asarray(Image.open(io.BytesIO(response.content)), int)


@pytest.mark.parametrize("id", ["tiny", "bare"])
def test_embed_equals_the_librarys(server, folder, id):
    model, image = convlet.load(folder / id), noise()
    assert np.array_equal(embed(server, image, model=id), model.embed(image))
    raw = embed(server, image, model=id, normalize="false", crop="5,9,40,30")
    assert np.array_equal(raw, model.embed(image, normalize=False, crop=(5, 9, 40, 30)))


def test_one_run_gives_the_classes_and_the_embedding(server, folder):
    image, runs = noise(), server.client.get("/models/tiny").json()["runs"]
    both = server.classify(image, embedding="true").json()
    assert server.client.get("/models/tiny").json()["runs"] == runs + 1
    assert np.array_equal(np.float32(both["embedding"]), convlet.load(folder / "tiny").embed(image))
    plain = server.classify(image).json()
    assert both["predictions"] == plain["predictions"] and "embedding" not in plain


@pytest.mark.parametrize("route", ["/embed/batch", "/classify/batch"])
def test_a_batch_has_each_items_embedding(server, route):
    query = {"embedding": "true"} if "classify" in route else {}
    crops = [f"{n},0,40,40" for n in range(20)]
    crops[3] = "900,0,5,5"
    answer = server.client.post(route, content=noise(), params={"crop": crops, **query}).json()
    assert answer["results"].pop(3)["code"] == "invalid_parameter" and crops.pop(3)
    for crop, result in zip(crops, answer["results"], strict=True):
        assert np.array_equal(np.float32(result["embedding"]), embed(server, noise(), crop=crop))
        assert ("predictions" in result) == bool(query)
    files = [("image", each) for each in (RED, b"words", noise())]
    first, bad, last = server.client.post(route, files=files, params=query).json()["results"]
    assert (np.argmax(first["embedding"]), bad["code"]) == (0, "unsupported_image")
    assert np.array_equal(np.float32(last["embedding"]), embed(server, noise()))


def test_an_image_without_detail_is_called_blank_and_counted(server):
    before = server.metric("convlet_blank_images_total", model="tiny")
    assert server.classify(RED).json()["blank"] is True
    assert "blank" not in server.classify(STRIPES).json()
    crops = {"crop": ["0,0,30,30", "15,0,30,30"]}
    results = server.client.post("/classify/batch", content=STRIPES, params=crops).json()["results"]
    assert [result.get("blank") for result in results] == [True, None]
    assert server.metric("convlet_blank_images_total", model="tiny") == before + 2


def test_the_front_maps_neither_the_kernels_nor_a_decoder(server):
    assert embed(server, RED).size and pixels(explain(server, RED)).size
    front, worker = (
        " ".join(region.path for region in process.memory_maps())
        for process in (server.processes()[0], server.workers()[0])
    )
    for library in ("libconvlet", "_imaging"):
        assert library in worker and library not in front


def test_a_models_details_have_its_crop_and_follow_made(server, folder):
    def details():
        return server.client.get("/models/porch").json()

    file = tiny.write_folder(folder / ".porch") / "model.toml"
    file.write_text("crop = [30, 0, 30, 30]\ncrop_frame = [90, 30]\n" + file.read_text())
    file = file.parent.rename(folder / "porch") / "model.toml"
    version = wait_for(lambda: details().get("version"))
    assert (details()["crop"], details()["crop_frame"]) == ([30, 0, 30, 30], [90, 30])
    assert label(server.classify(STRIPES, model="porch")) == "green"
    assert_refused(server.classify(RED, model="porch"), 422, "invalid_parameter", "90 x 30")
    file.write_text(file.read_text() + "[made]\nunknown = true\nphotos = 1\naccuracy = 0.5\n")
    made = wait_for(lambda: details()["made"])
    assert repr(made) == "{'unknown': True, 'photos': 1, 'accuracy': 0.5}"
    assert server.models()["porch"]["version"] == version


def test_a_model_without_labels_says_what_it_serves(server):
    assert server.models()["bare"].items() >= {"state": "ready", "classes": 0}.items()
    for route in ("/classify", "/classify/batch"):
        response = server.client.post(route, content=RED, params={"model": "bare"})
        assert_refused(response, 400, "no_labels", "/embed")


def test_embeddings_follow_a_new_version(server, folder):
    manifest = tiny.write_folder(folder / ".changing").rename(folder / "changing") / "model.toml"
    wait_for(lambda: server.classify(RED, model="changing").is_success)
    first = server.client.post("/embed?model=changing", content=RED).json()
    manifest.write_text(manifest.read_text() + 'channels = "bgr"\n')
    wait_for(lambda: label(server.classify(RED, model="changing")) == "blue")
    second = server.client.post("/embed?model=changing", content=RED).json()
    assert first["version"] != second["version"] == server.models()["changing"]["version"]
    assert [np.argmax(answer["embedding"]) for answer in (first, second)] == [0, 2]


def test_without_heat_it_is_the_models_input(server, folder):
    image, crop = noise(), (3, 5, 70, 50)
    x = convlet.load(folder / "tiny").preprocess(image, crop=crop)
    seen = pixels(explain(server, image, heat="false", crop="3,5,70,50"))
    assert np.array_equal(seen, np.rint(255 * x[0].transpose(1, 2, 0)))


@pytest.mark.parametrize("corner", list(np.ndindex(2, 2)))
def test_the_heat_lies_on_the_class(server, corner):
    picture, file = Image.new("RGB", (SIZE, SIZE), (20, 20, 20)), io.BytesIO()
    for colour, (row, column) in (("blue", corner), ((0, 99, 0), np.subtract(1, corner))):
        picture.paste(colour, tuple(map(int, 16 * np.array([column, row, column + 1, row + 1]))))
    picture.save(file, "PNG")
    for query, index, where in (({}, "2", corner), ({"class": 1}, "1", np.subtract(1, corner))):
        response = explain(server, file.getvalue(), crop=f"0,0,{SIZE},{SIZE}", **query)
        change = np.abs(pixels(response) - np.asarray(picture)).sum(-1)
        peak = np.unravel_index(change.argmax(), change.shape)
        assert (response.headers["x-class-index"], [*np.array(peak) // 16]) == (index, [*where])


@pytest.mark.parametrize(("id", "words"), [("flat", "mixes the positions"), ("bare", "no classes")])
def test_a_model_without_a_map_still_shows_its_input(server, id, words):
    for _ in range(2):
        assert_refused(explain(server, RED, model=id), 400, "no_heat_map", words)
    assert (pixels(explain(server, RED, model=id, heat="false")) == (255, 0, 0)).all()


@pytest.mark.parametrize("query", [{"class": 3}, {"class": -1}, {"class": "red"}, {"heat": "hot"}])
def test_bad_parameters(server, query):
    assert_refused(explain(server, RED, **query), 422, "invalid_parameter", *query)


def test_the_whole_photo_comes_upright(server):
    upright = Image.open(io.BytesIO(STRIPES))
    response = explain(server, turned(upright, "PNG", 6), whole="true", crop="0,0,5,5")
    assert np.array_equal(pixels(response), upright)
    response = explain(server, tiny.picture("red", (3000, 1000), "JPEG"), whole="true")
    assert (response.headers["x-image-size"], pixels(response).shape) == (
        "3000x1000",
        (256, 768, 3),
    )
