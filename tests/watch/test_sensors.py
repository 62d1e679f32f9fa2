"""From answers to a steady state, and from frames to the regions that are worth classifying."""

import io
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from convlet.image.regions import Box
from convlet_watch.cameras.frame import Frame
from convlet_watch.config.schema import SensorConfig
from convlet_watch.errors import Unavailable
from convlet_watch.sensors import sensor as sensors
from convlet_watch.sensors.change import has_changed
from convlet_watch.server.client import Answer
from tests.watch import parking
from tests.watch.cameras import LEFT, RIGHT, SIZE, jpeg, scene

GREY = np.full((4, 4, 3), 100, np.int16)


def new_sensor(**keys):
    return sensors.Sensor("gate", SensorConfig(camera="drive", **keys), lambda _: None)


def answer(letter):
    """A capital is sure, a small letter doubtful, and "_" blank."""
    return Answer(letter.upper(), 0.6 if letter.islower() else 0.9, letter == "_", None, "v1")


@pytest.mark.parametrize(
    ("answers", "shown"),
    [
        ("AAABBB", "--AAAB"),
        ("AAABBABBABB", "--AAAAAAAAA"),
        ("AAAbbbbb", "--AAAAAA"),
        ("AAABBbBBB", "--AAAAAAB"),
        ("aaaAAA", "--???A"),
        ("AAA__A___A", "--AAAAAA-A"),
        ("AAA!BBB", "--A---B"),
        ("AAA!A", "--A-A"),
        ("AAA!aaa", "--A---A"),
        ("AAA!bbaaa", "--A-----A"),
        ("AAA!bbbb", "--A-----"),
        ("AAABB!B", "--AAA--"),
    ],
)
def test_the_state_changes_only_when_confirmed(answers, shown):
    """An outage is "!". "-" is unavailable, and "?" available without a state."""
    sensor, seen = new_sensor(), ""
    for letter in answers:
        if letter == "!":
            sensor.mark_unavailable("Away.")
        else:
            sensor.take_answer(answer(letter), GREY, SIZE)
        seen += "-" if sensor.problem else sensor.state or "?"
    assert seen == shown


def test_an_answer_holds_until_the_region_or_the_model_changes_or_a_minute_passes(monkeypatch):
    sensor = new_sensor()
    sensor.take_answer(answer("A"), GREY, SIZE)
    assert sensor.repeat_answer(GREY + 9, "v1") and sensor.repeat_answer(GREY + 15, "v1")
    assert sensor.state == "A"
    assert not sensor.repeat_answer(GREY + 18, "v1")
    assert not sensor.repeat_answer(GREY, "v2")
    monkeypatch.setattr(sensors, "_RECHECK_SECONDS", -1)
    assert not sensor.repeat_answer(GREY, "v1")


def test_crop_frame_defaults_to_the_size_of_the_first_picture():
    sensor = new_sensor(crop=LEFT)
    with pytest.raises(Unavailable, match="outside the frame"):
        sensor.region((32, 32))
    sensor.take_answer(answer("A"), GREY, SIZE)
    assert sensor.region((1280, 720)) == (80, 200, 320, 320)


def changed(old, new, box):
    return has_changed(*(Frame(picture).thumbnail(Box(*box)) for picture in (old, new)))


@pytest.mark.parametrize("noise", [2, 8, 16])
def test_noise_is_no_change_and_a_small_lamp_is(noise):
    first, second = (scene(noise=noise, seed=seed) for seed in (1, 2))
    assert not changed(first, second, LEFT) and not changed(first, second, (0, 0, *SIZE))
    lit = Image.open(io.BytesIO(second))
    unlit = jpeg(lit)
    lit.paste("#007a00", (100, 150, 108, 158))  # as bright as the red around it
    assert changed(unlit, jpeg(lit), LEFT) and not changed(unlit, jpeg(lit), RIGHT)


@pytest.mark.parametrize("light", [1, 0.25])
def test_every_car_that_comes_or_goes_is_a_change(data, light):
    def dimmed(shot):
        return jpeg(ImageEnhance.Brightness(Image.open(shot.file)).enhance(light))

    days = [day for day, _ in parking.spaces(data)]
    pairs = [(a, b) for day in days for a, b in pairwise(day) if a.label != b.label]
    assert len(pairs) > 10
    assert all(changed(dimmed(a), dimmed(b), a.box) for a, b in pairs)


def test_a_turned_photo_is_measured_and_cut_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    frame = Frame(jpeg(Image.open(io.BytesIO(scene())).rotate(90, expand=True), exif=exif))
    assert frame.size == SIZE
    [cut] = frame.cut([Box(*RIGHT)])
    for pixels in np.asarray(Image.open(io.BytesIO(cut))), frame.thumbnail(Box(*RIGHT)):
        red, green, blue = pixels.mean((0, 1))
        assert blue > 150 > 20 > red + green
