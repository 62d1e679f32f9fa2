"""Prints a hash of each quantised model's output, for comparing builds and instruction sets.

    python -m tests.native.digests FOLDER

The first run leaves seeded models in FOLDER, and the runs that it is compared with read those.
The test data, where there is any, adds published ones.
"""

import hashlib
import sys
from pathlib import Path

import numpy as np

import convlet
from tests import networks
from tests.data import DATA

SEEDED = ("mobilenet_v2", "squeezenet1_1")
PUBLISHED = (
    "tflite/mobilenet_v1_0.25_128_quant.tflite",
    "tflite/pretrainedResnet_quant.tflite",
    "tflite/vww_96_int8.tflite",
)


def seeded(architecture, folder):
    path = folder / f"{architecture}_qdq.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        networks.quantize(networks.write(architecture, folder / "float.onnx", size=64), path)
    return path


def digest(path):
    model = convlet.load(path)
    _, first, second, third = np.indices(model.input_shape)
    ramp = (first * second // 9 + 70 * third + 3 * second).astype(np.uint8)
    floats = model.input_dtype == "float32"
    output = model.run(ramp / 64 - 2 if floats else ramp.view(model.input_dtype))
    assert len(np.unique(output)) > 1, f"{path.name} gives nothing to compare"
    return hashlib.sha256(output.tobytes()).hexdigest()[:16]


if __name__ == "__main__":
    paths = [seeded(architecture, Path(sys.argv[1])) for architecture in SEEDED]
    paths += [DATA / "models" / name for name in PUBLISHED if DATA.is_dir()]
    for path in paths:
        print(path.name, digest(path))
