"""What timm's transform and transformers' image processors do to a photo."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from convlet.formats.hub.config import Config, input_shape, pair, timm_keys
from convlet.graph.operators import Pair

_BILINEAR, _BICUBIC = 2, 3  # as Pillow numbers them
_WARP_FROM = 384  # ConvNeXt's processor stops cropping at this size

_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_CLIP = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
_CROPPED = {"default_to_square": False, "do_center_crop": True}

# What a processor assumes for a key that its file leaves out: first all of them, then each.
_DEFAULTS: Config = {
    "do_resize": True,
    "size": 224,
    "default_to_square": True,  # whether a size that is one number squashes the photo
    "resample": _BICUBIC,
    "do_center_crop": False,
    "crop_size": 224,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": 0.5,
    "image_std": 0.5,
}
_PROCESSORS: dict[str, Config] = {
    "Beit": {},
    "Bit": _CROPPED | _CLIP,
    "CLIP": _CROPPED | _CLIP,
    "ConvNext": {"size": _WARP_FROM, "crop_pct": 0.875},
    "DeiT": {"size": 256, "do_center_crop": True},
    "EfficientNet": {"size": 346, "crop_size": 289, "include_top": True},
    "Levit": _CROPPED | _IMAGENET,
    "MobileNetV1": _CROPPED | {"size": 256, "resample": _BILINEAR},
    "MobileNetV2": _CROPPED | {"size": 256, "resample": _BILINEAR},
    "MobileViT": _CROPPED | {"crop_size": 256, "do_flip_channel_order": True},
    "PoolFormer": _CROPPED | _IMAGENET | {"crop_pct": 0.9},
    "Pvt": _IMAGENET,
    "Segformer": _IMAGENET | {"size": 512, "resample": _BILINEAR},
    "Siglip": {},
    "ViT": {"resample": _BILINEAR},
}
# The processor of a model type, where the file names none.
_DEFAULT_PROCESSORS = {kind.lower(): kind for kind in _PROCESSORS} | {
    "convnextv2": "ConvNext",
    "dinov2": "Bit",
    "mobilenet_v1": "MobileNetV1",
    "mobilenet_v2": "MobileNetV2",
    "regnet": "ConvNext",
    "resnet": "ConvNext",
    "swin": "ViT",
    "swinv2": "ViT",
}
_CLASS_SUFFIX = re.compile(r"(ImageProcessor(Fast|Pil)?|FeatureExtractor)$")
_STEPS = re.compile(
    r"do_(resize|center_crop|rescale|normalize|convert_rgb|flip_channel(s|_order)|reduce_labels)"
)


@dataclass(frozen=True)
class Transform:
    """The preprocessing that a checkpoint's configuration describes."""

    size: Pair | None = None
    fit: Literal["crop", "stretch", "pad"] = "stretch"  # "crop" goes by the short side
    crop_fraction: float = 1.0  # the share of the resized photo that the centre crop keeps
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    bgr: bool = False
    mean: tuple[float, ...] | None = None  # in pixel units
    std: tuple[float, ...] | None = None
    unfollowed: str = ""  # names a configured step that Convlet does not support


def of_timm(config: Config) -> Transform:
    keys, (_, height, width) = timm_keys(config), input_shape(config)
    mean, std = (_pixels(keys[key], 1 / 255) if key in keys else None for key in ("mean", "std"))
    crop_fraction, mode = keys.get("crop_pct") or 0.875, keys.get("crop_mode", "center")
    transform = Transform((height, width), mean=mean, std=std)
    if (interpolation := keys.get("interpolation", "bicubic")) not in ("bilinear", "bicubic"):
        return replace(transform, unfollowed=f"interpolation = {interpolation!r}")
    transform = replace(transform, crop_fraction=crop_fraction, interpolation=interpolation)
    match mode, crop_fraction:
        case "squash", _ if crop_fraction <= 1:
            return transform
        case "center", _:
            return replace(transform, fit="crop")
        case "border", 1:
            return replace(transform, fit="pad")
    return replace(transform, unfollowed=f"crop_mode = {mode!r} with crop_pct = {crop_fraction}")


def processor_kind(given: Config, model_type: str | None) -> str:
    """The start of the processor's class name, such as "ViT"."""
    name = given.get("image_processor_type") or given.get("feature_extractor_type")
    return (
        _CLASS_SUFFIX.sub("", name)
        if name
        else _DEFAULT_PROCESSORS.get(str(model_type), str(model_type))
    )


def of_transformers(given: Config, model_type: str | None) -> Transform:
    if (kind := processor_kind(given, model_type)) not in _PROCESSORS:
        return Transform(unfollowed=f"the image processor {kind!r}")
    keys = _DEFAULTS | _PROCESSORS[kind] | given
    mean, std = _normalisation(kind, keys)
    transform = replace(
        _geometry(kind, keys),
        interpolation="bicubic" if keys["resample"] == _BICUBIC else "bilinear",
        bgr=kind == "MobileViT" and keys["do_flip_channel_order"],
        mean=mean,
        std=std,
    )
    others = [key for key, on in keys.items() if key[:3] == "do_" and on and not _STEPS.match(key)]
    others += ["do_resize"] * (not keys["do_resize"])
    others += ["resample"] * (keys["resample"] not in (_BILINEAR, _BICUBIC))
    return (
        replace(transform, unfollowed=f"{others[0]} = {keys[others[0]]!r}") if others else transform
    )


def _geometry(kind: str, keys: Config) -> Transform:
    given, crop = keys["size"], pair(keys["crop_size"]) if keys["do_center_crop"] else None
    if isinstance(given, dict) and set(given) not in ({"shortest_edge"}, {"height", "width"}):
        return Transform(crop, unfollowed=f"size = {given}")
    size = pair(given)
    if kind == "ConvNext":
        if crop not in (None, size):
            return Transform(crop, unfollowed="a second centre crop")
        return (
            Transform(size, "crop", keys["crop_pct"]) if max(size) < _WARP_FROM else Transform(size)
        )
    squashed = keys["default_to_square"] if isinstance(given, int) else "shortest_edge" not in given
    if kind == "PoolFormer":
        size = pair([side / keys["crop_pct"] for side in size])
        squashed = size[0] != size[1]
    elif kind == "Levit" and not squashed:
        size = pair(256 / 224 * size[0])
    if not crop:
        return Transform(size, unfollowed="" if squashed else "a shortest_edge with no centre crop")
    if crop[0] > size[0] or crop[1] > size[1]:
        return Transform(crop, unfollowed=f"a crop_size of {crop} from a smaller size of {size}")
    if not squashed:
        return Transform(crop, "crop", max(crop) / size[0])
    if crop[0] * size[1] != crop[1] * size[0]:
        return Transform(crop, unfollowed=f"a crop_size of {crop} from a size of another shape")
    return Transform(crop, "stretch", crop[0] / size[0])


def _normalisation(kind: str, keys: Config) -> tuple[tuple[float, ...], tuple[float, ...]]:
    normalised = keys["do_normalize"] and kind != "MobileViT"
    mean, std = map(np.asarray, (keys["image_mean"], keys["image_std"]) if normalised else (0, 1))
    if kind == "EfficientNet":
        mean = mean + bool(keys["do_rescale"] and keys.get("rescale_offset"))
        std = std * (keys["image_std"] if keys["include_top"] else 1)
    factor = keys["rescale_factor"] if keys["do_rescale"] else 1
    return _pixels(mean.tolist(), factor), _pixels(std.tolist(), factor)


def _pixels(values: Any, factor: float) -> tuple[float, ...]:
    """From the units that follow rescaling by `factor` to pixel units."""
    return tuple(round(v / factor, 6) for v in (values if isinstance(values, list) else [values]))
