"""`add --images`, on a model that is right only with its own preprocessing."""

import tomllib

import numpy as np
import pytest

from tests import tiny
from tests.onnx_format.helpers import save

COLOURS = {
    "dark": (40, 40, 40),
    "light": (215, 215, 215),
    "red": (200, 60, 60),
    "blue": (60, 60, 200),
}


@pytest.fixture
def photos(tmp_path):
    random = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        (tmp_path / "photos" / name).mkdir(parents=True)
        for number in range(4):
            shade = tuple((colour + random.integers(-9, 9, 3)).tolist())
            (tmp_path / f"photos/{name}/{number}.png").write_bytes(tiny.picture(shade))
    return tmp_path / "photos"


@pytest.fixture
def trial(cli, tmp_path, photos):
    def run(mean, std, step, *options, names=tuple(COLOURS)):
        """Each logit falls with the distance from its colour, as that preprocessing gives it."""
        centres = np.float32((np.array([*COLOURS.values()])[:, ::step] - mean) / std)
        body = """p = GlobalAveragePool(x) m = Flatten(p) d = Sub(m, centres) a = Abs(d)
            s = ReduceSum<keepdims = 0>(a, axes) t = Mul(s, gain) c = Max(t, floor)
            y = Reshape(c, row)"""
        numbers = {"axes": np.int64([1]), "row": np.int64([1, 4]), "floor": -5.0}
        path = tmp_path / "m.onnx"
        save(path, "float[1, 3, 8, 8]", body, centres=centres, gain=-std / 30, **numbers)
        (tmp_path / "labels.txt").write_text("\n".join(names))
        _, out, err = cli("add", path, "--models", tmp_path / "all", "--images", photos, *options)
        manifest = tmp_path / "all/m/model.toml"
        return out + err, manifest.exists() and tomllib.loads(manifest.read_text())["preprocess"]

    return run


@pytest.mark.parametrize(
    ("mean", "std", "channels"),
    [((0,) * 3, 255, "rgb"), ((127.5,) * 3, 127.5, "bgr"), ((104, 117, 123), 1, "bgr")],
)
def test_the_values_and_channel_order_are_found(trial, mean, std, channels):
    printed, keys = trial(mean, std, -1 if channels == "bgr" else 1)
    assert (keys["mean"], keys["std"], keys["channels"]) == ([*mean], [std] * 3, channels)
    assert "100.0%" in printed and "measured on the photos" in printed
    assert "cannot tell the chosen row from 2 more" in printed  # plain colours have no right crop


def test_what_is_given_is_not_varied_and_a_bad_photo_is_named(trial, photos):
    (photos / "red/cut.png").write_bytes(tiny.picture()[:40])
    printed, keys = trial(0, 255, 1, "--resize", "fill", "--channels", "rgb")
    assert keys["resize"] == "fill" and "bgr" not in printed and "stretch" not in printed
    assert "On 16 photos" in printed and "cut.png is left out" in printed


def test_labels_in_the_wrong_order_are_refused(trial):
    printed, keys = trial(0, 255, 1, "--preset", "unit", names=("red", "blue", "dark", "light"))
    assert not keys and "no better than chance" in printed
