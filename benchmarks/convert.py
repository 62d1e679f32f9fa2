"""ONNX files in the formats of the peers that do not read ONNX. Each is converted once."""

import subprocess
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import xxhash

from benchmarks.models import FOLDER


def as_ncnn(source: Path, shape: tuple[int, ...]) -> Path:
    """Converts with pnnx, ncnn's own converter, and gives the .param file."""
    param = _folder(source) / "model.ncnn.param"
    if not param.exists():
        if not (spec := find_spec("pnnx")) or not spec.origin:
            raise RuntimeError("needs `pip install --no-deps pnnx`")
        options = [f"inputshape=[{','.join(map(str, shape))}]", "fp16=0"]
        command = [str(Path(spec.origin).with_name("pnnx")), _simplified(source).name, *options]
        if subprocess.run(command, cwd=param.parent, capture_output=True).returncode:
            raise RuntimeError("its converter fails")
    return param


def as_tflite(source: Path) -> Path:
    """Converts for LiteRT. The result takes its input with channels last."""
    from benchmarks import onnx_to_tflite

    target = _folder(source) / "model.tflite"
    if not target.exists():
        target.write_bytes(onnx_to_tflite.convert(onnx.load(_simplified(source))))
    return target


def _folder(source: Path) -> Path:
    folder = FOLDER / "converted" / xxhash.xxh3_64_hexdigest(source.read_bytes())
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _simplified(source: Path) -> Path:
    target = _folder(source) / "model.onnx"
    if not target.exists():
        _without_shape_arithmetic(source, target)
    return target


def _without_shape_arithmetic(source: Path, target: Path) -> None:
    """Removes what ncnn lacks: shape arithmetic, and the Gather that PyTorch uses to flatten."""
    model = onnx.load(source)
    for port in (model.graph.input[0], *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_value = 1
    del model.graph.value_info[:]
    folding = onnxruntime.SessionOptions()
    folding.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    folding.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(model.SerializeToString(), folding)
    model = onnx.load(target)
    constants = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
    writers = {node.output[0]: node for node in model.graph.node}
    for node in model.graph.node:
        picks = constants.get(node.input[-1]) if node.op_type == "Gather" else None
        if picks is None or picks.size < 2 or (picks.ravel() != np.arange(picks.size)).any():
            continue
        # A Gather with four axes of indices only undoes the flattening before it, so both go.
        for idle in (writers[node.input[0]], node) if picks.ndim == 4 else (node,):
            idle.CopyFrom(onnx.helper.make_node("Identity", idle.input[:1], idle.output))
    del model.graph.value_info[:]
    onnx.save(model, target)
