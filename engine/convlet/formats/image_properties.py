"""ONNX's standard keys for an image input, and those that Azure Custom Vision adds.

They stand in an ONNX file's properties. Custom Vision's exports also have them in a JSON file.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal

from convlet.errors import ConvletError
from convlet.graph import Metadata
from convlet.system.text import read_text

FILE_NAME = "metadata_properties.json"

_CHANNELS: dict[str, Literal["rgb", "bgr"]] = {"rgb8": "rgb", "bgr8": "bgr"}
_RANGES = {  # the least and greatest values
    "nominalrange_0_255": (0, 255),
    "nominalrange_16_235": (16, 235),
    "normalized_0_1": (0, 1),
    "normalized_1_1": (-1, 1),
}
_CROPS = {"fullimageshorterside": "fill", "fullimagelongerside": "pad"}


def describe(found: Metadata, properties: Mapping[str, object]) -> Metadata:
    """`found`, with what the keys say. The standard says that they are not case-sensitive."""
    keys = {str(key).lower(): str(value).lower() for key, value in properties.items()}
    found = replace(found, channels=_CHANNELS.get(keys.get("image.bitmappixelformat", "")))
    if limits := _RANGES.get(keys.get("image.nominalpixelrange", "")):
        std = 255 / (limits[1] - limits[0])
        found = replace(found, mean=(-limits[0] * std,), std=(std,))
    if not any(key.startswith("customvision.") for key in keys):
        return found
    several = keys.get("customvision.postprocess.method") == "classificationmultilabel"
    return replace(found, tool="Custom Vision").revised(
        resize=_CROPS.get(keys.get("customvision.preprocess.cropmethod", "")),
        output="sigmoid" if several else None,
    )


def beside(model: Path) -> Metadata | None:
    """From the JSON file in a model's folder. What cannot be read counts as absent."""
    if not (path := model.with_name(FILE_NAME)).is_file():
        return None
    try:
        return describe(Metadata(origin=FILE_NAME), json.loads(read_text(path)))
    except (AttributeError, ConvletError, RecursionError, ValueError):
        return None
