"""Checks the checkpoint loader and the export against timm and transformers.

PyTorch is too heavy for every test run, so this is a script, for when either changes:

    make install EXTRAS="export test"
    python -m tests.library.against_pytorch [PATTERN]

Each case is a seeded model that the library itself saves. PATTERN picks cases by their titles.
"""

import argparse
import json
import os
import re
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers as hf
from PIL import Image
from timm.models._hub import save_for_hf

import convlet
from convlet.formats.hub import families
from convlet.loading.options import LoadOptions
from convlet.tools import export
from convlet.tools.add import add
from tests.data import assert_close
from tests.library import checkpoints

HEADLESS = {"num_classes": 0}
SHALLOW = {"depth": 2}
TIMM = [
    ("resnet18", {}),
    ("resnet18", {"in_chans": 1, "drop_rate": 0.1}),
    ("resnet18", HEADLESS),
    ("resnet26", {}),
    ("resnet34", {}),
    ("resnet101", {}),
    ("wide_resnet50_2", {}),
    ("resnext50_32x4d", {}),
    *((f"{port}efficientnet_b{i}", {}) for port in ("", "tf_") for i in range(5)),
    *((f"{port}efficientnet_lite{i}", {}) for port in ("", "tf_") for i in (0, 4)),
    ("efficientnet_b0", {"pad_type": "same", "bn_eps": 1e-2, **HEADLESS}),
    *((name, {}) for name in timm.list_models("*mobilenetv[23]*")),
    ("mobilenetv3_small_100", HEADLESS),
    ("vit_tiny_patch16_224", {}),
    ("vit_small_patch32_224", {}),
    ("vit_tiny_patch16_224", {"global_pool": "avg", "img_size": (96, 160), "num_heads": 6}),
    ("vit_tiny_patch16_224", HEADLESS, (128, 320)),
    ("vit_base_patch16_224_miil", SHALLOW),
    ("vit_huge_patch14_224", {"depth": 1}),
    ("vit_xsmall_patch16_clip_224", {}),
    ("vit_base_patch32_clip_quickgelu_224", SHALLOW),
    ("vit_small_patch14_dinov2", SHALLOW | HEADLESS, (224, 224)),
    ("vit_small_patch14_reg4_dinov2", SHALLOW, (154, 154)),
    ("vit_wee_patch16_reg1_gap_256", {}),
    ("vit_little_patch16_reg4_gap_256", SHALLOW),
    ("deit_tiny_patch16_224", {}),
    ("deit_tiny_distilled_patch16_224", {}),
    ("deit_small_distilled_patch16_224", SHALLOW | HEADLESS, (288, 288)),
    ("deit3_small_patch16_224", {}),
    ("deit3_medium_patch16_224", SHALLOW, (160, 160)),
]
# Sizes avoid margins of 3 modulo 4, where transformers crops one pixel off torchvision's centre.
RESNET = {"embedding_size": 16, "hidden_sizes": [16, 32, 64], "depths": [2, 1, 2]}
VIT = {"hidden_size": 96, "num_hidden_layers": 3, "num_attention_heads": 4}
WIDE = {"hidden_size": 192, "num_hidden_layers": 12, "num_attention_heads": 3}
HEAD = "ForImageClassification"
TRANSFORMERS = [
    (f"ResNet{HEAD}", {**RESNET, "layer_type": "basic"}, {"size": {"shortest_edge": 224}}),
    (f"ResNet{HEAD}", {**RESNET, "downsample_in_first_stage": True, "hidden_act": "silu"}, {}),
    (f"ResNet{HEAD}", {**RESNET, "downsample_in_bottleneck": True}, {"size": 97}),
    ("ResNetModel", RESNET, {"size": 224}),
    (f"MobileNetV1{HEAD}", {}, {}),
    (
        f"MobileNetV1{HEAD}",
        {"depth_multiplier": 0.75, "tf_padding": False},
        {"do_normalize": False},
    ),
    (f"MobileNetV2{HEAD}", {}, {}),
    (f"MobileNetV2{HEAD}", {"depth_multiplier": 0.35}, {"crop_size": 99}),
    (f"MobileNetV2{HEAD}", {"output_stride": 8, "first_layer_is_expansion": False}, {}),
    (
        f"MobileNetV2{HEAD}",
        {"output_stride": 16, "tf_padding": False, "hidden_act": "hardswish"},
        {},
    ),
    ("MobileNetV2Model", {}, {}),
    (f"ViT{HEAD}", WIDE, {}),
    (f"ViT{HEAD}", {**VIT, "qkv_bias": False, "hidden_act": "gelu_new", "head_dim": 16}, {}),
    (f"ViT{HEAD}", {**VIT, "hidden_act": "quick_gelu"}, {"size": {"height": 96, "width": 330}}),
    ("ViTModel", VIT, {"resample": 3}),
    (f"DeiT{HEAD}", WIDE, {}),
    (f"DeiT{HEAD}WithTeacher", VIT, {"size": 160, "do_center_crop": False}),
    ("DeiTModel", {**VIT, "pooler_act": "relu", "pooler_output_size": 40}, {"size": 224}),
    (f"Dinov2{HEAD}", {**WIDE, "image_size": 518}, {"size": 256}),
    (f"Dinov2{HEAD}", {**VIT, "use_swiglu_ffn": True}, {}),
    ("Dinov2Model", {**VIT, "image_size": 70, "use_mask_token": False}, {}),
]
EXPORTED_TIMM = [
    ("convnext_tiny", {}),
    ("swin_tiny_patch4_window7_224", {}),
    ("mobilenetv4_conv_small", {}),
    ("mobilenetv4_hybrid_medium", {}),
    ("resnet50d", {}),
    ("resnet18", {"global_pool": "max"}),
    ("convnext_atto", HEADLESS),
    ("vit_tiny_patch16_224", {"depth": 2, "qk_norm": True}, (160, 160)),
]
EXPORTED_TRANSFORMERS = [
    (f"ConvNext{HEAD}", {"depths": [1, 1, 2, 1]}, {"size": 224}),
    (f"Swin{HEAD}", {"depths": [2, 2, 2, 2]}, {}),
    (f"MobileViT{HEAD}", {}, {"size": 288}),
    (f"ViT{HEAD}", {**VIT, "hidden_act": "mish"}, {"size": 160}),
    ("RegNetModel", {"depths": [1, 1, 2, 1]}, {"size": 224}),
]
PROCESSING = [
    *((kind, {}) for kind in ("Beit", "Bit", "CLIP", "ConvNext", "EfficientNet", "Levit", "Pvt")),
    *((kind, {}) for kind in ("MobileNetV1", "MobileNetV2", "Segformer", "Siglip", "ViT")),
    ("DeiT", {}),
    ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5, "include_top": False}),
    ("MobileViT", {"size": 288, "do_normalize": True}),
    ("PoolFormer", {"size": 224, "crop_pct": 0.875}),
    ("ViT", {"size": {"shortest_edge": 256}, "do_center_crop": True, "crop_size": 224}),
    ("ViT", {"do_rescale": False, "image_mean": [120, 110, 100], "image_std": [60, 50, 40]}),
]
STATE_DICTS = [
    *(
        (f"torchvision/{name}", form)
        for name in ("resnet18", "mobilenet_v2", "efficientnet_b0")
        for form in ("plain", "training")
    ),
    *(("timm/convnext_atto", form) for form in ("plain", "training")),
    ("timm/tf_efficientnet_lite0", "ambiguous"),
    ("torchvision/regnet_y_400mf", "plain"),
    ("torchvision/googlenet", "plain"),
    ("torchvision/resnet18", "dropout"),
]
WRAPPED = [(name, head) for name in ("resnet18", "resnet10t") for head in (True, False)]
PROCESSORS = {"ResNet": "ConvNext", "RegNet": "ConvNext", "Dinov2": "Bit", "Swin": "ViT"}
NAMES = [f"kind {i}" for i in range(12)]
NOISE = np.random.default_rng(0).integers(0, 256, (30, 41, 3), np.uint8)
PHOTO = Image.fromarray(NOISE).resize((410, 300), Image.Resampling.BICUBIC)


def seed(model, run, x, dtype):
    """Gives every layer weights that keep the signal alive, exactly representable in `dtype`."""
    for module in model.modules():
        for name, tensor in module.named_parameters(recurse=False):
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
            if name == "weight" and tensor.ndim > 1:
                linear = "linear" if tensor.ndim == 2 else "relu"
                torch.nn.init.kaiming_normal_(tensor, nonlinearity=linear)
            elif tensor.ndim == 1 and name != "bias":
                tensor.uniform_(0.2, 0.8)
            else:
                tensor.normal_(0.3 if isinstance(module, torch.nn.BatchNorm2d) else 0, 0.2)
    model.train()
    run(torch.cat([x, x.flip(2), -x]))
    return model.eval().to(dtype)


def compare(folder, x, run, headless, size, exported):
    if exported:
        with export.located(folder, LoadOptions(size=size)) as source:
            assert not source.is_checkpoint
            folder = shutil.copytree(source.path.parent, folder / "export")
    model = convlet.load(folder, size=size, threads=1)
    batch = torch.cat([x, -x.flip(3)])
    actual, expected = model.run(batch.numpy()), run(batch).flatten(1).numpy()
    largest = np.abs(expected).max()
    error, change = np.abs(actual - expected).max(), np.abs(expected[0] - expected[1]).max()
    assert_close(actual, expected)
    assert change > 0.01 * largest, "the output hardly depends on the input"
    assert model.labels == (None if headless else tuple(NAMES))
    if headless:
        assert_close(model.embed(PHOTO, normalize=False), model.run(model.preprocess(PHOTO))[0])
    levels = np.abs(model.preprocess(PHOTO) - x.numpy()).mean() / float(x.max() - x.min()) * 255
    assert levels < 0.5, levels
    return (
        f"within {error / largest:.1e}, another input moves it by {change / largest:.2f}, "
        f"pixels within {levels:.2f} levels"
    )


def check_timm(folder, dtype, name, arguments, size=None, exported=False):
    arguments = {"num_classes": len(NAMES), **arguments}
    model = timm.create_model(name, **arguments)
    if "in_chans" in arguments:
        model.pretrained_cfg |= {"input_size": (1, 224, 224), "mean": (0.4,), "std": (0.2,)}
    if "img_size" in arguments:
        model.pretrained_cfg |= {"input_size": (3, *arguments["img_size"])}
    photo = PHOTO.convert("L") if "in_chans" in arguments else PHOTO
    settings = timm.data.resolve_model_data_config(model)
    x = timm.data.create_transform(**settings)(photo)[None]
    config = {"label_names": NAMES} if arguments["num_classes"] else {}
    save_for_hf(seed(model, model, x, dtype), folder, config, arguments, safe_serialization=True)
    model.float()
    if size:
        model.set_input_size(size)
        x = timm.data.create_transform(**settings | {"input_size": (3, *size)})(photo)[None]
    return compare(folder, x, model, not arguments["num_classes"], size, exported)


def run_transformers(model, x):
    resizes = model.config.model_type in ("vit", "deit")
    result = model(x, interpolate_pos_encoding=True) if resizes else model(x)
    return result.logits if "logits" in result else result.pooler_output


def check_transformers(folder, dtype, name, arguments, processing, exported=False):
    family, headless = re.sub("(For.*|Model)$", "", name), name.endswith("Model")
    config = getattr(hf, f"{family}Config")(id2label=dict(enumerate(NAMES)), **arguments)
    model = getattr(hf, name)(config)
    processor = getattr(hf, f"{PROCESSORS.get(family, family)}ImageProcessor")(**processing)
    x = processor(PHOTO, return_tensors="pt").pixel_values
    run = partial(run_transformers, model)
    seed(model, run, x, dtype).save_pretrained(folder, max_shard_size="3MB")
    processor.save_pretrained(folder)
    model.float()
    return compare(folder, x, run, headless, None, exported)


def check_state_dict(folder, _, name, form):
    """Fine-tuned as the tutorials do it, and saved bare or as a training script saves it."""
    library, short = name.split("/")
    if library == "timm":
        model = timm.create_model(short, num_classes=len(NAMES))
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    else:
        pretrained = (
            {"transform_input": True, "init_weights": False} if short == "googlenet" else {}
        )
        model = torchvision.models.get_model(short, **pretrained)
        transform = torchvision.models.get_model_weights(short)["IMAGENET1K_V1"].transforms()
        key, last = [*model.named_modules()][-1] if short != "googlenet" else ("fc", model.fc)
        head = torch.nn.Linear(last.in_features, len(NAMES))
        dropped = torch.nn.Sequential(torch.nn.Dropout(), head)
        model.set_submodule(key, dropped if form == "dropout" else head)
    x = transform(PHOTO)[None]
    content = seed(model, model, x, torch.float32).state_dict()
    folder.mkdir()
    if form == "training":
        content = {
            "epoch": 3,
            "best": np.float64(0.9),
            "args": argparse.Namespace(lr=0.1, data=Path("photos")),
            "state_dict": {f"module.{key}": tensor for key, tensor in content.items()},
            "optimizer": torch.optim.Adam(model.parameters()).state_dict(),
            "class_to_idx": {name: index for index, name in enumerate(NAMES)},
        }
    else:
        (folder / "classes.txt").write_text("\n".join(NAMES))
    torch.save(content, path := folder / "best.pth")
    if form == "ambiguous":
        with pytest.raises(convlet.ConvletError, match=f"timm/efficientnet_lite0, .*{name}"):
            add(path, folder / "models")
    added = add(path, folder / "models", architecture=short if form == "ambiguous" else None)
    return f"{compare(added.folder, x, model, False, None, False)}. {added.caveats[0]:.150}"


def check_wrapped(folder, _, name, head):
    """A model of timm's, saved by transformers for several labels at once."""
    settings = timm.get_pretrained_cfg(name).to_dict()
    config = hf.TimmWrapperConfig(architecture=name, id2label=dict(enumerate(NAMES)))
    config.pretrained_cfg, config.problem_type = settings, "multi_label_classification"
    model = (hf.TimmWrapperForImageClassification if head else hf.TimmWrapperModel)(config)
    x = timm.data.create_transform(**timm.data.resolve_data_config(settings))(PHOTO)[None]
    seed(model, model, x, torch.float32).save_pretrained(folder)
    added = add(folder, folder / "models")
    assert added.recipe.output == ("sigmoid" if head else "logits")
    run = (lambda x: model(x).logits.sigmoid()) if head else (lambda x: model(x).pooler_output)
    return compare(added.folder, x, run, not head, None, False)


def check_recorded(folder, _, kind):
    config = json.loads((checkpoints.write(folder, kind) / "config.json").read_text())
    if "architecture" in config:
        size = {"img_size": 64} if kind in ("timm_vit", "timm_deit") else {}
        run = timm.create_model(f"local-dir:{folder}", pretrained=True, **size).eval()
    else:
        name = config.get("architectures", ["AutoModelForImageClassification"])[0]
        run = partial(run_transformers, getattr(hf, name).from_pretrained(folder))
    x = torch.from_numpy(checkpoints.X)
    output = run(x)
    change = (run(-x) - output).abs().max() / output.abs().max()
    assert change > 0.01, "the output hardly depends on the input"
    found = [round(value, 7) for value in output[0, :3].tolist()]
    assert np.allclose(checkpoints.LOGITS[kind], found, 1e-5, 1e-5), found
    return f"{found}, another input moves it by {change:.2f}"


def check_names(*_):
    """What a name alone must tell, for every architecture of timm's that is taken for a ViT."""
    names = [n for n in timm.list_models() if any(re.fullmatch(p, n) for p in families.TIMM)]
    for name in filter(re.compile("vit|deit").match, names):
        with torch.device("meta"):
            model = timm.create_model(name)
        block, settings = model.blocks[0], families.find({"architecture": name})[1]
        activation = {"GELU": "gelu", "QuickGELU": "quick_gelu"}[type(block.mlp.act).__name__]
        theirs = {
            "num_heads": block.attn.num_heads,
            "epsilon": block.norm1.eps,
            "act_layer": activation,
            "no_embed_class": model.no_embed_class,
            "global_pool": model.global_pool,
        }
        assert theirs.items() <= settings.items(), name
        assert (type(block).__name__, type(block.attn).__name__) == ("Block", "Attention"), name
    return f"{len(names)} of timm's architectures are built"


def check_processor(folder, _, kind, settings):
    """The file has only `settings`, so that the processor's defaults count."""
    processor = getattr(hf, f"{kind}ImageProcessor").from_dict(dict(settings))
    expected = processor(PHOTO, return_tensors="pt").pixel_values.numpy()
    checkpoints.write(folder, "mobilenet_v1")
    given = {"image_processor_type": f"{kind}ImageProcessor", **settings}
    (folder / "preprocessor_config.json").write_text(json.dumps(given))
    actual = convlet.load(folder).preprocess(PHOTO)
    assert actual.shape == expected.shape, actual.shape
    levels = np.abs(actual - expected).mean() / np.ptp(expected) * 255
    assert levels < 0.5, levels
    return f"pixels within {levels:.2f} levels"


CASES = [
    ("names", check_names, ()),
    *(("processor", check_processor, case) for case in PROCESSING),
    *(("recorded", check_recorded, (kind,)) for kind in checkpoints.LOGITS),
    *(("timm", check_timm, case) for case in TIMM),
    *(("transformers", check_transformers, case) for case in TRANSFORMERS),
    *(("exported", partial(check_timm, exported=True), case) for case in EXPORTED_TIMM),
    *(("exported", partial(check_transformers, exported=True), c) for c in EXPORTED_TRANSFORMERS),
    *(("state dict", check_state_dict, case) for case in STATE_DICTS),
    *(("wrapped", check_wrapped, case) for case in WRAPPED),
]


def main(pattern=""):
    torch.set_grad_enabled(False)
    hf.logging.disable_progress_bar()
    hf.logging.set_verbosity_error()
    failures = 0
    for i, (group, check, case) in enumerate(CASES):
        dtype = (torch.float32, torch.float16, torch.bfloat16)[i % 3]
        if not re.search(pattern, title := " ".join(map(str, (group, *case)))):
            continue
        torch.manual_seed(i)
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["CONVLET_CACHE_DIR"] = scratch
            try:
                result = check(Path(scratch, "checkpoint"), dtype, *case)
            except (AssertionError, convlet.ConvletError) as error:
                failures, result = failures + 1, f"FAILED {error!r}"
        print(f"{title}: {result}", flush=True)
    sys.exit(failures > 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
