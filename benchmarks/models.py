"""The models of the benchmarks, made once from the test data and kept under build/."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from tests import networks
from tests.data import DATA, ROOT

FOLDER = ROOT / "build" / "benchmarks"

FLOAT = (
    "mobilenet_v1",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "mobilenet_v3_large",
    "squeezenet1_1",
    "efficientnet_b0",
    "googlenet",
    "resnet18",
    "resnet50",
)
INT8 = (
    "resnet18_qdq",
    "mobilenet_v2_qdq",
    "mobilenet_v1_0.75_192_quant",
    "mobilenet_v2_1.0_224_quant",
    "tf2_mobilenet_v2_1.0_224_ptq",
)


def path(name: str) -> Path:
    """A file's own path, a published TFLite file, or an architecture with seeded weights.

    NAME@SIZE is always built in code, for that many pixels a side. NAME_qdq is NAME quantised.
    """
    published, made = DATA / "models" / "tflite" / f"{name}.tflite", FOLDER / f"{name}.onnx"
    for candidate in (Path(name), published, made):
        if candidate.is_file():
            return candidate
    FOLDER.mkdir(parents=True, exist_ok=True)
    architecture, _, size = name.partition("@")
    if name.endswith("_qdq"):
        networks.quantize(path(name.removesuffix("_qdq")), made)
    elif skeleton := next((DATA / "zoo").rglob(f"{name}.skeleton"), None):
        command = [sys.executable, str(DATA / "zoo" / "fill.py"), str(FOLDER), str(skeleton)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    elif architecture in networks.ARCHITECTURES:
        networks.write(architecture, made, int(size or 224))
    else:
        sys.exit(
            f"{name} is not a model file, is not in the test data ({DATA}) and cannot be built."
        )
    return made


def as_ncnn(source: Path, shape: tuple[int, ...]) -> Path:
    """Converts an ONNX file with pnnx, ncnn's own converter, and gives the .param file."""
    folder = FOLDER / "ncnn"
    param = folder / "".join(c if c.isalnum() else "_" for c in source.stem) / "model.ncnn.param"
    if not param.exists():
        if not (spec := find_spec("pnnx")) or not spec.origin:
            raise RuntimeError("needs `pip install --no-deps pnnx`")
        param.parent.mkdir(parents=True, exist_ok=True)
        copy = param.with_name("model.onnx")
        _without_shape_arithmetic(source, copy)
        options = [f"inputshape=[{','.join(map(str, shape))}]", "fp16=0"]
        command = [str(Path(spec.origin).with_name("pnnx")), copy.name, *options]
        subprocess.run(command, cwd=param.parent, check=True, capture_output=True)
    return param


def _without_shape_arithmetic(source: Path, target: Path) -> None:
    """ncnn has none, nor the Gather of every element that PyTorch's exporter flattens with."""
    model = onnx.load(source)
    for port in (model.graph.input[0], *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_value = 1
    del model.graph.value_info[:]
    folding = onnxruntime.SessionOptions()
    folding.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    folding.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(model.SerializeToString(), folding)
    model = onnx.load(target)
    constants = {t.name: onnx.numpy_helper.to_array(t).ravel() for t in model.graph.initializer}
    for node in model.graph.node:
        picks = constants.get(node.input[-1], ()) if node.op_type == "Gather" else ()
        if len(picks) > 1 and np.array_equal(picks, np.arange(len(picks))):
            node.CopyFrom(onnx.helper.make_node("Identity", node.input[:1], node.output))
    del model.graph.value_info[:]
    onnx.save(model, target)
