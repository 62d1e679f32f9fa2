"""The Python interface, against ONNX Runtime."""

import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import convlet
from convlet import ConvletError
from tests import tiny
from tests.data import assert_close

X = np.random.default_rng(0).normal(size=(5, 3, tiny.SIZE, tiny.SIZE)).astype(np.float32)


def test_importing_is_light_and_the_rest_comes_on_demand():
    code = (
        "import sys, convlet; assert 'numpy' not in sys.modules; "
        "[getattr(convlet, name) for name in convlet.__all__]"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_classify_takes_a_path_bytes_or_an_image(colours, tmp_path):
    model, data, path = convlet.load(colours), tiny.picture("blue"), tmp_path / "sky.png"
    path.write_bytes(data)
    top = convlet.Prediction(2, "blue", pytest.approx(1 / (1 + 2 * np.exp(-8))))
    for image in (data, path, str(path), Image.open(io.BytesIO(data))):
        assert model.classify(image, top_k=1) == [top]
    assert [p.index for p in model.classify(data)] == [2, 0, 1]
    assert model.classify(data, threshold=0.5) == [top]


def test_softmax_is_applied_once(colours, tmp_path):
    ended = convlet.load(tiny.write_folder(tmp_path / "ended", ending="Softmax"))
    expected = convlet.load(colours).classify(tiny.picture("orange"))[0].score
    assert ended.classify(tiny.picture("orange"))[0].score == pytest.approx(expected, abs=1e-5)


def test_a_bare_file_runs_any_batch_but_does_not_classify(colours):
    model = convlet.load(colours / "tiny.onnx")
    expected = onnxruntime.InferenceSession(colours / "tiny.onnx").run(None, {"image": X})[0]
    assert_close(model.run(X), expected)
    assert_close(model.run(np.asfortranarray(X[::2], np.float64)), expected[::2])
    assert model.run(X[:0]).shape == (0, 3)
    assert (model.id, model.labels, model.input_shape) == ("tiny", None, (1, *X.shape[1:]))
    with pytest.raises(ConvletError, match=r"preset.*labels"):
        model.classify(tiny.picture())


def test_options_win_over_the_manifest(tmp_path):
    folder = tiny.write_folder(tmp_path / "open", size="side")
    model = convlet.load(folder, preset="caffe", labels="index", size=(8, 12))
    assert model.input_shape == (1, 3, 8, 12)
    assert model.classify(tiny.picture("red"))[0].label == "2"


def test_extract(colours):
    model = convlet.load(colours)
    assert_close(model.extract(X, "conv1")[:, :3], X)
    assert_close(model.extract(X, "pool")[:, :3], X.clip(0).mean((2, 3), keepdims=True))
    with pytest.raises(ConvletError, match="pool5"):
        model.extract(X, "pool5")


def test_extract_never_answers_for_another_model(colours):
    model = convlet.load(colours)
    tiny.write_folder(colours, shift=1)
    with pytest.raises(ConvletError, match="changed"):
        model.extract(X, "logits")


def test_threads_share_a_model(colours):
    model = convlet.load(colours, threads=2)
    expected = model.run(X)
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda i: model.run(X[None, i % 5]), range(300)))
    assert np.array_equal(np.concatenate(found), np.tile(expected, (60, 1)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.run(X[0]), r"shape \(3, 16, 16\).*\(batch, 3, 16, 16\)"),
        (lambda m: m.run(X.astype(np.uint8)), "is uint8.*takes float32"),
        (lambda m: m.run([[1], [1, 2]]), "not an array"),
        (lambda m: m.classify(tiny.picture(), top_k=0), "top_k"),
        (lambda m: m.classify(tiny.picture(), threshold=float("nan")), "threshold"),
        (lambda m: m.classify("absent.jpg"), "absent.jpg"),
        (lambda m: m.classify(X), "must be uint8.*is float32"),
        (lambda m: convlet.load("resnet19"), "built-in.*resnet18"),
        (lambda m: convlet.load(None), "name or a path"),
        (lambda m: convlet.load("hf:resnet"), "hf:owner/name"),
        (lambda m: convlet.load("resnet18", preset="keras"), "torchvision"),
        (lambda m: convlet.load("resnet18", size=224), "height, width"),
        (lambda m: convlet.load("resnet18", threads=0), "threads"),
        (lambda m: convlet.load("resnet18", device="tpu"), "tpu.*cpu"),
    ],
)
def test_every_refusal_is_a_convlet_error(colours, call, message):
    with pytest.raises(ConvletError, match=message):
        call(convlet.load(colours))


def test_a_model_may_outlive_every_module(colours):
    code = (
        "import sys, numpy, convlet; model = convlet.load(sys.argv[1], threads=2); "
        "model.run(numpy.ones(model.input_shape)); sys.addaudithook(lambda *_: model)"
    )
    assert subprocess.run([sys.executable, "-c", code, colours]).returncode == 0
