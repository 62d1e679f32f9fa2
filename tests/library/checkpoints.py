"""Small seeded checkpoints in the hub's form, with the logits that PyTorch gives for them.

`against_pytorch.py` loads each into timm or transformers, and checks `LOGITS`.
"""

import json

import numpy as np
from safetensors.numpy import save_file

NAMES = ("ant", "bee", "wasp")
X = np.random.RandomState(0).uniform(-1, 1, (1, 3, 64, 64)).astype(np.float32)
LOGITS = {
    "timm": [-0.3115071, 0.7649437, 0.5845386],
    "resnet": [0.338265, -0.8728409, 0.4235309],
    "mobilenet_v1": [-1.7467358, -0.5169393, 0.7196374],
    "mobilenet_v2": [0.2009471, -0.0286925, -0.655937],
}


class Tensors(dict):
    gain = 1.0

    def __init__(self):
        self.random = np.random.RandomState(1)  # the generator whose stream NumPy has frozen

    def conv(self, name, inputs, outputs, kernel, norm=None):
        conv, norm = (name, norm) if norm else (f"{name}.convolution", f"{name}.normalization")
        weights = self.random.normal(0, inputs**-0.5 / kernel, (outputs, inputs, kernel, kernel))
        self[f"{conv}.weight"] = weights * self.gain
        for part in ("weight", "running_var"):
            self[f"{norm}.{part}"] = self.random.uniform(0.9, 1.5, outputs)
        for part in ("bias", "running_mean"):
            self[f"{norm}.{part}"] = self.random.normal(0, 0.1, outputs)

    def linear(self, name, inputs):
        self[f"{name}.weight"] = self.random.normal(0, inputs**-0.5, (len(NAMES), inputs))
        self[f"{name}.bias"] = self.random.normal(0, 0.1, len(NAMES))


def _timm(t):
    t.conv("conv1", 3, 64, 7, "bn1")
    widths = [64, 16, 16, 24, 32]
    for i in range(1, 5):
        block, before, width = f"layer{i}.0", widths[i - 1], widths[i]
        t.conv(f"{block}.conv1", before, width, 3, f"{block}.bn1")
        t.conv(f"{block}.conv2", width, width, 3, f"{block}.bn2")
        t.conv(f"{block}.downsample.0", before, width, 1, f"{block}.downsample.1")
    t.linear("fc", 32)
    photo = {"input_size": [3, 64, 64], "crop_pct": 0.95, "mean": [0.5] * 3, "std": [0.25] * 3}
    return {
        "architecture": "resnet18",
        "num_classes": 3,
        "label_names": NAMES,
        "model_args": {"layers": [1, 1, 1, 1], "channels": widths[1:]},
        "pretrained_cfg": {"tag": "a1_in1k", "interpolation": "bicubic", **photo},
    }


def _resnet(t):
    t.conv("resnet.embedder.embedder", 3, 8, 7)
    for stage, i, before, width in (0, 0, 8, 16), (1, 0, 16, 32), (1, 1, 32, 32):
        block = f"resnet.encoder.stages.{stage}.layers.{i}"
        t.conv(f"{block}.layer.0", before, width // 4, 1)
        t.conv(f"{block}.layer.1", width // 4, width // 4, 3)
        t.conv(f"{block}.layer.2", width // 4, width, 1)
        if before != width:
            t.conv(f"{block}.shortcut", before, width, 1)
    t.linear("classifier.1", 32)
    return {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 2]}


def _mobilenet_v1(t):
    t.gain = 1.5  # with no shortcuts, the input would fade before the end
    widths = [8, 16, 32, 32, 64, 64, *[128] * 6, 256, 256]
    t.conv("mobilenet_v1.conv_stem", 3, 8, 3)
    for i in range(13):
        t.conv(f"mobilenet_v1.layer.{2 * i}", 1, widths[i], 3)
        t.conv(f"mobilenet_v1.layer.{2 * i + 1}", widths[i], widths[i + 1], 1)
    t.linear("classifier", 256)
    return {"model_type": "mobilenet_v1", "depth_multiplier": 0.25}


def _mobilenet_v2(t):
    widths = [*[8] * 6, *[16] * 4, *[24] * 3, *[40] * 3, 80]
    t.conv("mobilenet_v2.conv_stem.first_conv", 3, 8, 3)
    t.conv("mobilenet_v2.conv_stem.conv_3x3", 1, 8, 3)
    t.conv("mobilenet_v2.conv_stem.reduce_1x1", 8, 8, 1)
    for i in range(16):
        t.conv(f"mobilenet_v2.layer.{i}.expand_1x1", widths[i], 6 * widths[i], 1)
        t.conv(f"mobilenet_v2.layer.{i}.conv_3x3", 1, 6 * widths[i], 3)
        t.conv(f"mobilenet_v2.layer.{i}.reduce_1x1", 6 * widths[i], widths[i + 1], 1)
    t.conv("mobilenet_v2.conv_1x1", 80, 1280, 1)
    t.linear("classifier", 1280)
    return {"model_type": "mobilenet_v2", "depth_multiplier": 0.25}


def write(folder, kind, dtype=np.float32, **changes):
    """`changes` replace keys of config.json."""
    folder.mkdir(parents=True, exist_ok=True)
    tensors = Tensors()
    config = globals()[f"_{kind}"](tensors)
    if kind != "timm":
        config["id2label"] = dict(reversed(list(enumerate(NAMES))))
        size = {"size": 64} if kind == "resnet" else {"size": 80, "crop_size": 64}
        (folder / "preprocessor_config.json").write_text(json.dumps(size))
    (folder / "config.json").write_text(json.dumps(config | changes))
    arrays = {name: array.astype(dtype) for name, array in tensors.items()}
    save_file(arrays, folder / "model.safetensors", {"format": "pt"})
    return folder
