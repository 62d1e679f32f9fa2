"""What timm's and transformers' configurations say about a model's input and classes."""

import json
import math
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from convlet.errors import ConvletError
from convlet.formats import class_names
from convlet.graph import Metadata, Shape
from convlet.graph.operators import Pair
from convlet.system.text import read_text

Config: TypeAlias = dict[str, Any]
Labels: TypeAlias = tuple[str, ...] | Literal["imagenet"] | None

PREPROCESSOR = "preprocessor_config.json"

_PILLOW_BICUBIC = 3
_WARP_FROM = 384  # ConvNeXt's processor stops cropping at this size

# What transformers' processors assume for a key that their file leaves out.
_DEFAULTS: Config = {"image_mean": 0.5, "image_std": 0.5, "rescale_factor": 1 / 255}
_CONVNEXT_DEFAULTS: Config = {"size": _WARP_FROM, "crop_pct": 0.875, "resample": _PILLOW_BICUBIC}
_MOBILENET_DEFAULTS: Config = {"size": 256, "crop_size": 224, "do_center_crop": True}


class _Photo(NamedTuple):
    size: Pair
    crop: float | None = None  # the share of the short side that is kept; None stretches
    bicubic: bool = False
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None


def read_json(path: Path) -> Config:
    try:
        config = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise ConvletError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(config, dict):
        raise ConvletError(f"{path} is not a model's configuration: it holds no JSON object")
    return config


def describe(config: Config, path: Path, size: Pair | None) -> tuple[Shape, Metadata]:
    """The input's shape and the metadata. Another `size` keeps the share that is cropped."""
    photo: _Photo | None = None
    if "architecture" in config:
        config = config.get("pretrained_cfg", {}) | config
        channels, height, width = config.get("input_size", (3, 224, 224))
        channels = config.get("model_args", {}).get("in_chans", channels)
        photo = _timm_photo(config, (height, width))
    else:
        channels = config.get("num_channels", 3)
        if path.with_name(PREPROCESSOR).exists():
            photo = _transformers_photo(read_json(path.with_name(PREPROCESSOR)), config)
    if photo is None:
        size = size or _pair(config.get("image_size", 224))
        return (1, channels, *size), Metadata(_labels(config))
    size = size or photo.size
    if not all(0 < std < math.inf for std in photo.std or ()) or not 0 < (photo.crop or 1) < 16:
        raise ValueError(f"std {photo.std}, crop {photo.crop}")
    resize = math.floor(max(size) / photo.crop + 1e-6) if photo.crop else None
    interpolation: Literal["bilinear", "bicubic"] = "bicubic" if photo.bicubic else "bilinear"
    metadata = Metadata(_labels(config), photo.mean, photo.std, resize or "stretch", interpolation)
    return (1, channels, *size), metadata


def _timm_photo(config: Config, size: Pair) -> _Photo:
    crop = None if config.get("crop_mode") == "squash" else config.get("crop_pct", 0.875)
    mean, std = (
        _pixels(config[key], 1 / 255) if key in config else None for key in ("mean", "std")
    )
    return _Photo(size, crop, config.get("interpolation", "bicubic") == "bicubic", mean, std)


def _transformers_photo(given: Config, config: Config) -> _Photo:
    given = {key: value for key, value in given.items() if value is not None}
    usual = "ConvNext" if config["model_type"] == "resnet" else "MobileNet"
    kind = str(given.get("image_processor_type", given.get("feature_extractor_type", usual)))
    convnext, mobilenet = kind.startswith("ConvNext"), kind.startswith("MobileNet")
    own = _CONVNEXT_DEFAULTS if convnext else _MOBILENET_DEFAULTS if mobilenet else {"size": 224}
    keys = _DEFAULTS | own | given
    size, crop = _pair(keys["size"]), None
    if convnext:
        crop = keys["crop_pct"] if max(size) < _WARP_FROM else None
    elif keys.get("do_center_crop"):
        resized, size = size, _pair(keys["crop_size"])
        squashed = isinstance(keys["size"], dict) and "height" in keys["size"]
        crop = None if squashed and resized == size else max(size) / min(resized)
    factor = keys["rescale_factor"] if keys.get("do_rescale", True) else 1
    normalise = keys.get("do_normalize", True)
    mean, std = (keys["image_mean"], keys["image_std"]) if normalise else (0, 1)
    bicubic = keys.get("resample") == _PILLOW_BICUBIC
    return _Photo(size, crop, bicubic, _pixels(mean, factor), _pixels(std, factor))


def _pair(size: Any) -> Pair:
    if isinstance(size, dict):
        size = size.get("shortest_edge") or [size["height"], size["width"]]
    height, width = size if isinstance(size, list) else (size, size)
    return int(height), int(width)


def _pixels(values: Any, factor: float) -> tuple[float, ...]:
    """From the units that follow rescaling by `factor` to pixel units."""
    return tuple(round(v / factor, 6) for v in (values if isinstance(values, list) else [values]))


def _labels(config: Config) -> Labels:
    given = config.get("id2label") or config.get("label_names") or config.get("labels")
    if not given:
        return "imagenet" if str(config.get("tag")).endswith("in1k") else None
    try:
        names = class_names.from_json(given)
    except ConvletError:
        return None  # the model still runs, and the manifest can name its classes
    descriptions = config.get("label_descriptions") or {}
    return tuple(str(descriptions.get(name, name)) for name in names)
