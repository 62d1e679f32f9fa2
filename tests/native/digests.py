"""Prints a hash of each quantised model's output, for comparing builds and instruction sets."""

import hashlib

import numpy as np

import convlet
from tests.data import DATA

MODELS = (
    "tflite/mobilenet_v1_0.25_128_quant.tflite",
    "tflite/pretrainedResnet_quant.tflite",
    "tflite/vww_96_int8.tflite",
)

if __name__ == "__main__":
    for path in (DATA / "models" / name for name in MODELS if DATA.is_dir()):
        model = convlet.load(path)
        _, rows, columns, channels = np.indices(model.input_shape)
        ramp = rows * columns // 9 + 70 * channels
        output = model.run(ramp.astype(np.uint8).view(model.input_dtype))
        print(path.name, hashlib.sha256(output.tobytes()).hexdigest()[:16])
