"""config.json, as timm and transformers write it, and what it says about a model's classes."""

import json
import re
from pathlib import Path
from typing import Any, Literal, TypeAlias

from convlet.errors import ConvletError
from convlet.formats import class_names
from convlet.graph.operators import Pair
from convlet.system.packages import install_command
from convlet.system.text import read_text

Config: TypeAlias = dict[str, Any]

# What reading a value of the wrong type or range raises.
BAD_VALUE_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)

_PROBLEMS: dict[str, Literal["sigmoid", "regression"]] = {
    "multi_label_classification": "sigmoid",
    "regression": "regression",
}
_IMAGENET_TAG = re.compile(r"in1k(_\d+)?$")  # the last data set, and perhaps the size


class UnknownArchitecture(ConvletError):
    """The checkpoint is of a model that is not built here. PyTorch may be able to export it."""

    def __init__(self, message: str) -> None:
        advice = (
            "`convlet add` exports such a model to ONNX, on a machine that has the export extra. "
            f"To install that here, run: {install_command('convlet[export]')}"
        )
        super().__init__(message if message.endswith(advice) else f"{message}. {advice}")


def read_json(path: Path) -> Config:
    """Leaves out the keys that are null, as if they had not been given."""
    try:
        config = json.loads(read_text(path), object_hook=_without_nulls)
    except (ValueError, RecursionError) as error:
        raise ConvletError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(config, dict):
        raise ConvletError(f"{path} is not a model's configuration: it holds no JSON object")
    return config


def _without_nulls(table: Config) -> Config:
    return {key: value for key, value in table.items() if value is not None}


def invalid_config(folder: Path, error: Exception) -> ConvletError:
    return ConvletError(f"the configuration in {folder} has a value that makes no sense ({error})")


def is_timm(config: Config) -> bool:
    return "architecture" in config


def timm_keys(config: Config) -> Config:
    """Older files have everything at the top, and newer ones a table for the training."""
    return {**config.get("pretrained_cfg", {}), **config}


def has_head(config: Config) -> bool:
    """Whether the configuration promises a classifier. An older one may not say."""
    if is_timm(config):
        wrapped_backbone = "TimmWrapperModel" in config.get("architectures", ())
        return bool(timm_keys(config).get("num_classes")) and not wrapped_backbone
    classifier = any("ForImageClassification" in name for name in config.get("architectures", ()))
    return classifier and config.get("id2label") != {}


def pair(size: Any) -> Pair:
    """Height and width, from one number, a list or a table."""
    if isinstance(size, dict):
        size = size.get("shortest_edge") or [size["height"], size["width"]]
    height, width = size if isinstance(size, list | tuple) else (size, size)
    return int(height), int(width)


def input_shape(config: Config) -> tuple[int, int, int]:
    """The channels, height and width that the model was made for."""
    if not is_timm(config):
        return config.get("num_channels", 3), *pair(config.get("image_size", 224))
    channels, *size = timm_keys(config).get("input_size", (3, 224, 224))
    arguments = config.get("model_args", {})
    if timm_keys(config).get("fixed_input_size") or not arguments.get("dynamic_img_size"):
        size = arguments.get("img_size", size)  # which otherwise is only its table of positions
    return arguments.get("in_chans", channels), *pair(size)


def output(config: Config) -> Literal["sigmoid", "regression"] | None:
    """The kind of output, unless that is one class among several."""
    return _PROBLEMS.get(str(config.get("problem_type")))


def labels(config: Config) -> tuple[str, ...] | Literal["imagenet"] | None:
    config = timm_keys(config)
    given = config.get("id2label") or config.get("label_names") or config.get("labels")
    if not given:
        return "imagenet" if _IMAGENET_TAG.search(str(config.get("tag"))) else None
    try:
        names = class_names.from_json(given)
    except ConvletError:
        return None  # the model still runs, and the manifest can name its classes
    descriptions = config.get("label_descriptions") or {}
    return tuple(str(descriptions.get(name, name)) for name in names)
