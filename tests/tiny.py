"""A tiny real classifier for tests: it names a picture's colour."""

import io
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

LABELS = ("red", "green", "blue")
CONVOLUTIONS = ("conv1", "conv2")
SIZE = 16


def write_onnx(path, shift=0, size=SIZE, ending=None) -> Path:
    """Its logits are 8 times the mean red, green and blue of the input, rolled by `shift`.

    So with `shift=1` a red picture is called green. `size` may be a name, which leaves it open,
    and `ending` is a last operator such as "Softmax". Tensors: conv1, relu, conv2, pool, logits.
    """
    identity = np.eye(3, dtype=np.float32)
    spread = np.zeros((8, 3, 3, 3), np.float32)
    spread[:3, :, 1, 1] = identity
    weights = {
        "w1": spread,
        "w2": np.eye(8, dtype=np.float32).reshape(8, 8, 1, 1),
        "w3": np.pad(8 * np.roll(identity, shift, axis=0), ((0, 0), (0, 5))),
    }
    nodes = [
        helper.make_node("Conv", ["image", "w1"], ["conv1"], "conv1", pads=[1] * 4),
        helper.make_node("Relu", ["conv1"], ["relu"], "relu"),
        helper.make_node("Conv", ["relu", "w2"], ["conv2"], "conv2"),
        helper.make_node("GlobalAveragePool", ["conv2"], ["pool"], "pool"),
        helper.make_node("Flatten", ["pool"], ["features"], "flatten"),
        helper.make_node("Gemm", ["features", "w3"], ["logits"], "fc", transB=1),
    ]
    if ending:
        nodes.append(helper.make_node(ending, ["logits"], ["scores"], "ending"))
    graph = helper.make_graph(
        nodes,
        "tiny",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, size, size])],
        [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, ["batch", 3])],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return Path(path)


def write_folder(folder, shift=0, size=SIZE, ending=None) -> Path:
    """A model folder around `write_onnx`. Its id is the folder's name."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    write_onnx(folder / "tiny.onnx", shift, size, ending)
    (folder / "labels.txt").write_text("\n".join(LABELS) + "\n")
    (folder / "model.toml").write_text(
        'format = 1\nsource = "tiny.onnx"\nlabels = "labels.txt"\n\n[preprocess]\npreset = "unit"\n'
    )
    return folder


def picture(colour="red", size=(40, 30), format="PNG") -> bytes:
    """An image file of one colour."""
    file = io.BytesIO()
    Image.new("RGB", size, colour).save(file, format)
    return file.getvalue()
