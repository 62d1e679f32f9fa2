"""A small classifier in ONNX, with the ending and the properties that a test gives it."""

import onnx
from onnx import helper

from tests import tiny
from tests.onnx_format.helpers import noise, save

NAMES = ("ant", "bee", "fly")
ULTRALYTICS = {"task": "classify", "imgsz": [8, 8], "names": dict(enumerate(NAMES))}
TRUNK = "p = GlobalAveragePool(x) m = Flatten(p) features = MatMul(m, v) z = MatMul(features, w)"
WHITE = tiny.picture("white")
SOFTMAX = "y = Softmax(z)"


def export(path, ending=SOFTMAX, keys=None, outputs=("y",), shape="1, 3, 8, 8", **constants):
    path.parent.mkdir(exist_ok=True)
    weights = {"v": noise(3, 8), "w": noise(8, 3)}
    model = onnx.load(save(path, f"float[{shape}]", f"{TRUNK} {ending}", **weights, **constants))
    helper.set_model_props(model, {key: str(value) for key, value in (keys or {}).items()})
    del model.graph.output[:]
    model.graph.output.extend(helper.make_tensor_value_info(name, 1, None) for name in outputs)
    onnx.save(model, path)
    return path
