"""`convlet quantize`, from photos to a folder that both runtimes open."""

import shlex

import numpy as np
import onnx
import pytest

import convlet
from convlet.formats.onnx.writer import write
from convlet.graph import Builder
from convlet.loading.options import LoadOptions
from convlet.loading.prepare import prepare
from convlet.runner import Runner
from convlet.tools import quantize as quantizer
from convlet.tools.quantize import quantize
from convlet_cli import main
from tests import tiny
from tests.data import assert_close
from tests.onnx_format.helpers import noise, ours, peer, save


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "photos"
    folder.mkdir()
    for colour in ("red", "lime", "blue", "orange", "seagreen", "navy"):
        (folder / f"{colour}.png").write_bytes(tiny.picture(colour))
    return folder


@pytest.fixture
def model(tmp_path):
    return tiny.write_folder(tmp_path / "float")


def run_command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["quantize", *map(str, arguments)])
    return stop.value.code


def test_the_command_writes_a_folder_that_classifies(model, photos, tmp_path, capsys):
    (photos / "broken.jpg").write_bytes(tiny.picture(format="JPEG")[:200])
    out = tmp_path / "models" / "small"
    assert run_command(model, "--images", photos, "--out", out) == 0
    printed = capsys.readouterr()
    assert "100.0%" in printed.out and "6 of 6" in printed.out and "MB" in printed.out
    assert "broken.jpg" in printed.err
    assert convlet.load(out).classify(tiny.picture("blue"))[0].label == "blue"
    assert prepare(out).precision == "int8"
    assert prepare(out).recipe.preprocess == prepare(model).recipe.preprocess
    assert {*tiny.CONVOLUTIONS, "fc"} <= {layer.name for layer in prepare(out).layers}


def test_the_file_is_standard_qdq(model, photos, tmp_path):
    quantize(model, photos, tmp_path / "out")
    path = tmp_path / "out" / "model.onnx"
    onnx.checker.check_model(path, full_check=True)
    nodes = onnx.load(path).graph.node
    makers = {node.output[0]: node.op_type for node in nodes}
    inputs = [name for node in nodes if node.op_type in ("Conv", "Gemm") for name in node.input]
    assert [makers[name] for name in inputs] == ["DequantizeLinear"] * 9
    x = np.random.default_rng(0).random((2, 3, tiny.SIZE, tiny.SIZE), np.float32)
    assert_close(peer(path, x)[0], ours(model, x), 0.02)


def test_branches_and_channels_of_very_different_sizes(photos, tmp_path):
    """One scale for all weights would round the small channels to nothing."""
    body = """
        a = Conv <pads=[1, 1, 1, 1]> (x, w)
        r = Relu(a)
        d = Conv <group=8, pads=[1, 1, 1, 1]> (r, k, b)
        s = Add(d, r)
        h = HardSwish(s)
        j = Concat <axis=1> (h, r)
        m = MaxPool <kernel_shape=[2, 2]> (j)
        c = Conv(m, v)
        y = GlobalAveragePool(c)"""
    sizes = np.float32([1, 1e-3, 1e3, 1e-6]).reshape(4, 1, 1, 1)
    k = noise(8, 1, 3, 3) / 3
    k[0] = 1e-30  # switched off, but with a bias
    weights = {
        "w": noise(8, 3, 3, 3),
        "k": k,
        "b": noise(8),
        "v": np.abs(noise(4, 16, 1, 1)) * sizes,
    }
    source = save(tmp_path / "m.onnx", "float[1, 3, 12, 12]", body, **weights)
    quantize(source, photos, tmp_path / "out", LoadOptions(preset="unit"))
    x = np.broadcast_to(np.float32([0, 0, 1]).reshape(1, 3, 1, 1), (1, 3, 12, 12)).copy()
    np.testing.assert_allclose(ours(tmp_path / "out", x), peer(source, x)[0], rtol=0.03)


def test_a_transformer_keeps_its_sums_and_attention_in_float(photos, tmp_path, capsys):
    """One channel of its sums is a thousand times the others, as in trained ones."""
    b = Builder()
    x = b.conv(b.input("image", (1, 12, 12, 3)), noise(16, 3, 3, 3), stride=(3, 3))
    x = b.binary("add", b.reshape(x, (1, 16, 16)), np.float32([3000, *[0] * 15]))
    b.layer = "mixing"
    small = np.float32([0, *[300] * 15])  # a norm's scale makes up for it
    q, k, v = (b.dense(b.layer_norm(x, 1e-5), noise(16, 16) / n) for n in (4, 5, 6))
    x = b.binary("add", x, b.dense(b.attention(q, k, v, 2), noise(16, 16) / 40))
    b.layer = "end"
    x = b.binary("mul", b.layer_norm(x, 1e-5), small)
    x = b.dense(b.unary(b.binary("add", x, small / 3.873), "tanh"), noise(8, 16))
    write(b.finish({"y": b.reduce(x, "mean", [1], keep=False)}), source := tmp_path / "m.onnx")
    assert (
        run_command(source, "--preset", "unit", "--images", photos, "--out", tmp_path / "out") == 0
    )
    printed = capsys.readouterr().out
    assert "Left in float: 1 attention layer" in printed and printed.count("Left in") == 1
    assert "Cosine with the float model's output: 1.000" in printed
    x = convlet.load(tmp_path / "out").preprocess(photos / "orange.png")
    for found in (ours(tmp_path / "out", x), peer(tmp_path / "out" / "model.onnx", x)[0]):
        assert_close(found, peer(source, x)[0], 0.03)


def test_force_replaces_even_the_source_and_prints_the_rollback_command(model, photos, capsys):
    size = (model / "tiny.onnx").stat().st_size
    assert run_command(model, "--images", photos, "--out", model) == 1
    assert "--force" in capsys.readouterr().err
    assert run_command(model, "--images", photos, "--out", model, "--force") == 0
    printed = capsys.readouterr().out
    assert prepare(model).precision == "int8" and "Every convolution" in printed
    with pytest.raises(SystemExit):
        main(shlex.split(printed.split("replaced with: convlet ")[1]))
    assert prepare(model).precision == "f32" and (model / "tiny.onnx").stat().st_size == size


def test_the_choice_of_features_and_precision_stays(model, photos, tmp_path):
    quantize(model, photos, tmp_path / "out", LoadOptions(features="relu", precision="fast"))
    assert convlet.load(tmp_path / "out").embed(tiny.picture()).size == 8 * tiny.SIZE**2
    assert 'precision = "fast"' in (tmp_path / "out" / "model.toml").read_text()


def test_calibrating_in_two_runs_changes_nothing(model, photos, tmp_path, monkeypatch):
    quantize(model, photos, tmp_path / "one")
    monkeypatch.setattr("convlet.tools.quantize.calibration.LATE_VALUES", 3000)
    stages = set()
    quantize(model, photos, tmp_path / "two", progress=lambda stage, *_: stages.add(stage))
    assert "Calibrating the first layers" in stages
    assert (tmp_path / "one/model.onnx").read_bytes() == (tmp_path / "two/model.onnx").read_bytes()


def test_a_large_folder_is_sampled(model, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(quantizer, "MAX_PHOTOS", 3)
    read, heard, tensor = [], [], Runner.tensor
    monkeypatch.setattr(Runner, "tensor", lambda self, p: read.append(p.stem) or tensor(self, p))
    quantize(model, photos, tmp_path / "out", progress=lambda *step: heard.append(step))
    assert read == ["blue", "navy", "red"] * 2
    assert heard == [(stage, n, 3) for stage in ("Calibrating", "Comparing") for n in range(4)]


def test_refusals_leave_nothing_behind(model, photos, tmp_path, capsys):
    quantize(model, photos, tmp_path / "int8")
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "a.jpg").write_text("not a photo")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    for source, images, out, message in [
        (model, photos, "int8", "already exists"),
        (tmp_path / "int8", photos, "new", "already quantised"),
        (model / "tiny.onnx", photos, "new", "--preset"),
        (model, tmp_path / "broken", "new", "no photo"),
        (model, tmp_path / "absent", "new", "absent"),
    ]:
        assert run_command(source, "--images", images, "--out", tmp_path / out) == 1
        assert message in capsys.readouterr().err
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}


def test_a_trained_model_keeps_its_answers(data, tmp_path):
    source = data / "models" / "ncnn" / "squeezenet_v1.1.param"
    options = {"preset": "caffe", "labels": "index"}
    report = quantize(
        source, data / "photos" / "custom" / "train", tmp_path / "out", LoadOptions(**options)
    )
    assert report.agreeing >= 0.9 * report.photos
    original, small = convlet.load(source, **options), convlet.load(tmp_path / "out")
    for photo in (data / "photos" / "clear").glob("*.jp*g"):
        assert small.classify(photo)[0].index == original.classify(photo)[0].index
