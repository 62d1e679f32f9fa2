"""The models of the benchmarks, made once and kept under build/.

They come from the test data. Without it, those that tests.networks knows are built in code.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import tflite

from convlet.graph import Array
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
ATTENTION = (
    "deit_tiny",
    "dinov2_small",
    "vit_base",
    "swin_tiny",
    "mobilevit_xs",
    "mobilenet_v4_hybrid",
    "efficientvit_b0",
    "efficientvit_m0",
)
SETS = {"float": FLOAT, "int8": INT8, "attention": ATTENTION}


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


def noise(shape: tuple[int, ...], dtype: str) -> Array:
    """A seeded input."""
    random = np.random.default_rng(0)
    floats = np.dtype(dtype).kind == "f"
    values = random.standard_normal(shape) if floats else random.integers(0, 256, shape)
    return values.astype(dtype)


def available(name: str) -> bool:
    """Whether a model of SETS can be had on this machine."""
    return DATA.is_dir() or name.removesuffix("_qdq") in networks.ARCHITECTURES


def is_quantized(file: Path) -> bool:
    if file.suffix == ".tflite":
        graph = tflite.Model.GetRootAs(file.read_bytes()).Subgraphs(0)
        types = {graph.Tensors(index).Type() for index in range(graph.TensorsLength())}
        return bool(types & {tflite.TensorType.INT8, tflite.TensorType.UINT8})
    nodes = onnx.load(file, load_external_data=False).graph.node
    return any(node.op_type in ("QuantizeLinear", "DequantizeLinear") for node in nodes)
