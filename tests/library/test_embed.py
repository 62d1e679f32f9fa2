"""`Model.embed`, with and without a head."""

import numpy as np
import onnx
import pytest

import convlet
from convlet import ConvletError
from tests import tiny

PHOTO = tiny.picture((200, 100, 50))
MEANS = np.array([200, 100, 50, 0, 0, 0, 0, 0]) / 255


def test_the_default_is_what_enters_the_last_layer(colours):
    model = convlet.load(colours)
    assert model.embed(PHOTO, normalize=False) == pytest.approx(MEANS, abs=1e-5)
    unit = model.embed(PHOTO)
    assert unit.dtype == np.float32
    assert unit == pytest.approx(MEANS / np.linalg.norm(MEANS), abs=1e-5)
    assert not model.embed(tiny.picture("black")).any()


def test_features_names_another_tensor(colours):
    model = convlet.load(colours, features="logits")
    assert np.array_equal(
        model.embed(PHOTO, normalize=False), model.run(model.preprocess(PHOTO))[0]
    )
    assert convlet.load(colours, features="relu").embed(PHOTO).shape == (8 * 16 * 16,)
    with pytest.raises(ConvletError, match=r"no tensor named 'pol'.*'logits'.*'pool'"):
        convlet.load(colours, features="pol").embed(PHOTO)


@pytest.mark.parametrize("last", [("Relu", ["conv2"]), ("Add", ["conv2", "relu"])])
def test_a_model_without_a_head_gives_its_output(tmp_path, last):
    model = onnx.load(tiny.write_onnx(tmp_path / "m.onnx"))
    model.graph.node.pop()
    model.graph.node.insert(3, onnx.helper.make_node(*last, ["map"]))
    model.graph.node[4].input[0] = "map"
    model.graph.initializer[1].raw_data = np.ones((8, 8), np.float32).tobytes()
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("features", 1, ["batch", 8]))
    onnx.save(model, tmp_path / "m.onnx")
    headless = convlet.load(tmp_path / "m.onnx", preset="unit")
    output = headless.run(headless.preprocess(PHOTO))[0]
    assert headless.embed(PHOTO, normalize=False) == pytest.approx(output)
    with pytest.raises(ConvletError, match="no class names"):
        headless.classify(PHOTO)
