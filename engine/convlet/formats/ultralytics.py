"""What Ultralytics' exporter says about a model: the same keys in every format that it writes."""

import ast
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import yaml

from convlet.errors import ConvletError
from convlet.formats import class_names
from convlet.graph import Metadata

MAX_BYTES = 4 << 20  # of metadata; ImageNet-21k's names take a tenth of that

_UNREADABLE = (MemoryError, RecursionError, SyntaxError, TypeError, ValueError, yaml.YAMLError)


def from_properties(properties: Mapping[str, str]) -> Metadata | None:
    """ONNX has a string for each key, and those that are not text are Python literals."""
    literals = {k: _parse(ast.literal_eval, properties.get(k, "")) for k in ("imgsz", "names")}
    return _describe({**properties, **literals})


def from_packed_file(name: str, content: bytes) -> Metadata | None:
    """A TFLite model ends in an archive with metadata.json, or formerly with a Python dict."""
    parse = json.loads if name.endswith(".json") else ast.literal_eval
    return _describe(_parse(parse, content.decode(errors="replace")))


def from_yaml(path: Path) -> Metadata | None:
    with path.open("rb") as file:
        return _describe(_parse(yaml.safe_load, file.read(MAX_BYTES)))


def _parse(parse: Callable[[Any], Any], text: str | bytes) -> Any:
    """What cannot be read counts as absent, and the user is then asked for what it would give."""
    try:
        return parse(text) if len(text) < MAX_BYTES else None
    except _UNREADABLE:
        return None


def _describe(keys: Any) -> Metadata | None:
    if not isinstance(keys, dict):
        return None
    labels, size, task = _labels(keys.get("names")), _size(keys.get("imgsz")), keys.get("task")
    if not (isinstance(task, str) and task.isidentifier() and size):
        # YOLOv5 writes only the names, and preprocesses in another way.
        return Metadata(labels, origin="the model's metadata") if labels else None
    found = Metadata(
        labels,
        mean=(0.0,),
        std=(255.0,),
        resize="fill" if task == "classify" else "pad",
        interpolation="bilinear",
        channels="rgb",
        size=size,
        task=task,
        origin="Ultralytics' metadata",
    )
    return found.revised(resize="stretch") if task == "classify" and size[0] != size[1] else found


def _labels(names: Any) -> tuple[str, ...] | None:
    if isinstance(names, dict):
        names = {str(k): str(name) if type(name) is int else name for k, name in names.items()}
    try:
        return class_names.from_json(names)
    except ConvletError:
        return None


def _size(given: Any) -> tuple[int, int] | None:
    match given:
        case int(side) | [int(side)] if side > 0:
            return side, side
        case [int(height), int(width)] if min(height, width) > 0:
            return height, width
    return None
