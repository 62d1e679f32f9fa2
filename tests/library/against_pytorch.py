"""Checks the checkpoint loader against timm and transformers, on seeded models that they save.

PyTorch is too heavy for every test run, so this is a script, for when the loader changes:

    pip install torch timm transformers
    python -m tests.library.against_pytorch
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
import transformers as hf
from PIL import Image
from timm.models._hub import save_for_hf

import convlet
from convlet.backends.interface import TensorInfo
from convlet.image import decode, to_tensor
from convlet.loading import source
from tests.data import assert_close
from tests.library import checkpoints

TIMM = [
    ("resnet18", {}),
    ("resnet18", {"in_chans": 1, "drop_rate": 0.1}),
    ("resnet26", {}),
    ("resnet34", {}),
    ("resnet101", {}),
    ("wide_resnet50_2", {}),
    ("resnext50_32x4d", {}),
]
# Sizes avoid margins of 3 modulo 4, where transformers crops one pixel off torchvision's centre.
RESNET = {"embedding_size": 16, "hidden_sizes": [16, 32, 64], "depths": [2, 1, 2]}
TRANSFORMERS = [
    ("ResNet", {**RESNET, "layer_type": "basic"}, {"size": {"shortest_edge": 224}}),
    ("ResNet", {**RESNET, "downsample_in_first_stage": True, "hidden_act": "silu"}, {}),
    ("ResNet", {**RESNET, "downsample_in_bottleneck": True}, {"size": {"shortest_edge": 97}}),
    ("MobileNetV1", {}, {}),
    ("MobileNetV1", {"depth_multiplier": 0.75, "tf_padding": False}, {"do_normalize": False}),
    ("MobileNetV2", {}, {}),
    ("MobileNetV2", {"depth_multiplier": 0.35}, {"crop_size": {"height": 99, "width": 99}}),
    ("MobileNetV2", {"output_stride": 8, "first_layer_is_expansion": False}, {}),
    ("MobileNetV2", {"output_stride": 16, "tf_padding": False, "hidden_act": "hardswish"}, {}),
]
NAMES = [f"kind {i}" for i in range(12)]
NOISE = np.random.default_rng(0).integers(0, 256, (30, 41, 3), np.uint8)
PHOTO = Image.fromarray(NOISE).resize((410, 300), Image.Resampling.BICUBIC)


def seed(model, x, dtype):
    """Gives every layer weights that keep the signal alive, exactly representable in `dtype`."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            torch.nn.init.uniform_(module.weight, 0.2, 0.8)
            torch.nn.init.normal_(module.bias, 0.3, 0.2)
        elif isinstance(module, torch.nn.Conv2d | torch.nn.Linear):
            torch.nn.init.kaiming_normal_(module.weight)
    model.train()(torch.cat([x, x.flip(2), -x]))
    return model.eval().to(dtype)


def compare(title, folder, x, expected, names):
    model = convlet.load(folder)
    actual = model.run(x.numpy())
    assert_close(actual, expected.numpy())
    assert model.labels == tuple(names)
    graph, settings = source.read(folder)
    preprocess = settings.require_preprocess()
    ours = to_tensor(decode(PHOTO, preprocess), preprocess, TensorInfo.of(graph.input))
    levels = np.abs(ours - x.numpy()).mean() * preprocess.std[0]
    assert levels < 0.5, levels
    error = np.abs(actual - expected.numpy()).max() / expected.abs().max()
    print(f"{title}: logits within {error:.1e}, pixels within {levels:.2f} levels on average")


def check_timm(folder, name, arguments, dtype):
    model = timm.create_model(name, num_classes=len(NAMES), **arguments)
    if "in_chans" in arguments:
        model.pretrained_cfg |= {"input_size": (1, 224, 224), "mean": (0.4,), "std": (0.2,)}
    photo = PHOTO.convert("L") if "in_chans" in arguments else PHOTO
    x = timm.data.create_transform(**timm.data.resolve_model_data_config(model))(photo)[None]
    config = {"label_names": NAMES}
    save_for_hf(seed(model, x, dtype), folder, config, arguments, safe_serialization=True)
    compare(f"timm {name} {arguments} {dtype}", folder, x, model.float()(x), NAMES)


def check_transformers(folder, name, arguments, processing, dtype):
    config = getattr(hf, f"{name}Config")(id2label=dict(enumerate(NAMES)), **arguments)
    model = getattr(hf, f"{name}ForImageClassification")(config)
    processor = getattr(hf, f"{name.replace('ResNet', 'ConvNext')}ImageProcessor")(**processing)
    x = processor(PHOTO, return_tensors="pt").pixel_values
    seed(model, x, dtype).save_pretrained(folder)
    processor.save_pretrained(folder)
    compare(f"{name} {arguments} {dtype}", folder, x, model.float()(x).logits, NAMES)


def check_recorded_logits(folder, kind):
    checkpoints.write(folder, kind)
    x = torch.from_numpy(checkpoints.X)
    if kind == "timm":
        logits = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()(x)
    else:
        logits = hf.AutoModelForImageClassification.from_pretrained(folder)(x).logits
    print(f"recorded {kind}: {[round(value, 7) for value in logits[0].tolist()]}")
    assert_close(np.array([checkpoints.LOGITS[kind]]), logits.numpy(), 1e-5)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    hf.logging.disable_progress_bar()
    hf.logging.set_verbosity_error()
    cases = [(check_timm, c) for c in TIMM] + [(check_transformers, c) for c in TRANSFORMERS]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CONVLET_CACHE_DIR"] = scratch
        for kind in checkpoints.LOGITS:
            check_recorded_logits(Path(scratch, kind), kind)
        for i, (check, case) in enumerate(cases):
            dtype = (torch.float32, torch.float16, torch.bfloat16)[i % 3]
            check(Path(scratch, str(i)), *case, dtype)
