"""Outputs that restate the scores go, and the others keep their order."""

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

import convlet
from convlet import ConvletError, formats
from tests.data import assert_close
from tests.formats.small import TFLiteModel, save_tflite
from tests.onnx_format.helpers import noise, save

BODY = """features = Relu(x) logits = MatMul(features, w) y = Softmax(logits)
    best = ArgMax<axis=1>(y) top, places = TopK(y, one) rounded = Cast<to=1>(best)
    odd = Cos(features) other = MatMul(odd, w) late = Cos(logits)
    named = ai.onnx.ml.ZipMap<classlabels_strings=["ant", "bee", "fly"]>(y)"""


def with_outputs(folder, names):
    path = save(folder / "m.onnx", "float[1, 8]", BODY, w=noise(8, 3), one=[1])
    model = onnx.load(path)
    del model.graph.output[:]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names.split()))
    onnx.save(model, path)
    return path


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("y places", "y"),
        ("rounded features top y", "features y"),
        ("best named", "y"),
        ("named features y", "y features"),
    ],
)
def test_onnx(given, kept, tmp_path):
    graph = formats.read(with_outputs(tmp_path, given))
    assert [port.name for port in graph.outputs] == kept.split()


def test_a_zip_map_gives_its_scores_and_names(tmp_path):
    path, x = with_outputs(tmp_path, "best named"), noise(1, 8)
    assert formats.read(path).metadata.labels == ("ant", "bee", "fly")
    powers = np.exp(x.clip(0) @ noise(8, 3))
    assert_close(convlet.load(path).run(x), powers / powers.sum())


@pytest.mark.parametrize("given", ["best", "features other", "features late"])
def test_an_output_that_may_hold_the_scores_is_never_dropped(given, tmp_path):
    with pytest.raises(ConvletError, match="unsupported ONNX operators"):
        formats.read(with_outputs(tmp_path, given))


def test_tflite(tmp_path):
    model = TFLiteModel((1, 5))
    scores = model.add("SOFTMAX", 0, options=schema.SoftmaxOptionsT(1.0))
    model.graph.outputs = [model.add("ARG_MAX", scores, [1], dtype=np.int64), scores]
    graph = formats.read(save_tflite(model.model, tmp_path / "m.tflite"))
    assert [port.tensor.shape for port in graph.outputs] == [(1, 5)]
