"""The default model, against what timm itself answers."""

import csv
import statistics
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from benchmarks.service.inputs import QUANTIZED_MOBILENET
from benchmarks.service.insight import corners_found
from tests.image.samples import FORMS, turned
from tests.service.clients import RED, assert_refused, label
from tests.service.harness import Server


@pytest.fixture(scope="module")
def resnet(data):
    with Server() as server:
        yield server


def test_zebra(resnet, data):
    with (data / "photos/clear/zebra.jpg").open("rb") as photo:
        assert label(resnet.client.post("/classify", files={"image": photo})) == "zebra"


def test_every_form_and_orientation_gets_the_clean_files_answer(resnet, data):
    with Image.open(data / "photos/clear/zebra.jpg") as file:
        photo = file.resize((320, 240))
    for name, save in FORMS.items():
        whole = save(photo)
        assert label(resnet.classify(whole)) == "zebra", name
        assert_refused(resnet.classify(whole[: len(whole) // 2]), 422, "damaged_image")
    answers = [resnet.classify(turned(photo, "PNG", turn)).json() for turn in range(1, 9)]
    scores = [answer["predictions"][0]["score"] for answer in answers]
    assert scores == pytest.approx(scores[:1] * 8, abs=1e-5)


def test_photos_get_timms_answers(resnet, data):
    with (data / "photos/timm_resnet18.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))

    def compare(row):
        response = resnet.classify((data / "photos" / row["file"]).read_bytes())
        best = response.json()["predictions"][0]
        return best["index"] == int(row["top1_index"]), best["score"] - float(row["top1_score"])

    with ThreadPoolExecutor(2) as threads:
        same, differences = zip(*threads.map(compare, rows), strict=True)
    difference = statistics.median(map(abs, differences))
    print(f"{sum(same)} of {len(rows)} agree, median score difference {difference:.5f}")
    assert statistics.mean(same) >= 0.99
    assert difference < 0.005


def test_every_convolution_is_timed_and_the_layers_add_up(resnet, data):
    for _ in range(50):
        resnet.classify((data / "photos/clear/cat.jpg").read_bytes())
    sums = resnet.samples("convlet_layer_duration_seconds_sum")
    blocks = [f"layer{stage}.{block}" for stage in (1, 2, 3, 4) for block in (0, 1)]
    names = {f"{block}.conv{n}" for block in blocks for n in (1, 2)}
    names |= {"conv1", *(f"layer{stage}.0.downsample.0" for stage in (2, 3, 4))}
    assert names <= {sample.labels["layer"] for sample in sums if sample.value > 0}
    inference = resnet.metric("convlet_stage_duration_seconds_sum", stage="inference")
    share = sum(sample.value for sample in sums) / inference
    print(f"the layers are {share:.1%} of the inference stage")
    assert 0.95 <= share <= 1


def test_a_region_gets_the_answer_of_the_clients_own_crop(resnet, data):
    with Image.open(data / "photos/clear/dog.jpg") as file:
        photo = file.resize((400, 300))
    for x, y, width, height in ((31, 17, 201, 201), (120, 40, 280, 150)):
        own = turned(photo.crop((x, y, x + width, y + height)), "PNG", 1)
        [expected] = resnet.classify(own, top_k=1, crop="0,0,999,999").json()["predictions"]
        for turn in range(1, 9):
            crop = f"{x},{y},{width},{height}"
            answer = resnet.classify(turned(photo, "PNG", turn), top_k=1, crop=crop).json()
            assert answer["predictions"] == [pytest.approx(expected, abs=1e-4)]


def test_the_heat_maps_peak_lies_on_the_subject(resnet, data):
    photo = data / "photos/clear/dog.jpg"
    assert corners_found(resnet, photo) == 4
    with Server("--model", data / QUANTIZED_MOBILENET, "--labels", "imagenet") as mobilenet:
        assert corners_found(mobilenet, photo) == 4


def test_a_batch_may_ask_for_every_class(resnet):
    crops = [f"{left},0,9,9" for left in range(20)]
    answer = resnet.client.post(
        "/classify/batch", content=RED, params={"crop": crops, "top_k": 9999}
    )
    assert [len(result["predictions"]) for result in answer.json()["results"]] == [1000] * 20
    assert not resnet.samples("convlet_predictions_total")  # too many classes to count each
