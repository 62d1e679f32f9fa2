"""model.toml: what it may say, and how it is read and written."""

import difflib
import json
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from convlet.errors import ConvletError
from convlet.system.text import read_text

FILE_NAME = "model.toml"
FORMAT = 1
HUB_PREFIX = "hf:"
DEVICES = ("cpu", "gpu")
LABEL_KEYWORDS = ("imagenet", "index")

# Without a `resize`, the short side goes to size / 0.875 and the centre is cropped.
PRESETS: dict[str, dict[str, Any]] = {
    "torchvision": {"mean": (123.675, 116.28, 103.53), "std": (58.395, 57.12, 57.375)},
    "inception": {"mean": 127.5, "std": 127.5},
    "caffe": {"channels": "bgr", "mean": (104, 117, 123), "std": 1},
    "unit": {"resize": "stretch", "mean": 0, "std": 255},
    "raw": {"resize": "stretch", "mean": 0, "std": 1},
}


@dataclass(frozen=True)
class Manifest:
    """The keys that were given. Files are `Path`s; a `str` is a hub name or a keyword."""

    source: Path | str
    weights: Path | None = None
    labels: Path | str | None = None
    output: str | None = None
    preprocess: Mapping[str, Any] = field(default_factory=dict)
    device: str | None = None


class _Rule(NamedTuple):
    accepts: Callable[[Any], bool]
    expected: str


def _one_of(*choices: str) -> _Rule:
    return _Rule(lambda v: v in choices, "one of " + ", ".join(map(json.dumps, choices)))


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and bool(value) and "\0" not in value


def _is_length(value: Any) -> bool:
    return type(value) is int and 1 <= value <= 1 << 14


def _is_size(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and all(map(_is_length, value))


def _numbers(low: float, expected: str) -> _Rule:
    def accepts(value: Any) -> bool:
        values = value if isinstance(value, list) else [value]
        return len(values) in (1, 3) and all(
            type(v) in (int, float) and low < v < 1e30 for v in values
        )

    return _Rule(accepts, f"{expected} in pixel units, or a list with one for each channel")


_KEYS = {
    "format": _Rule(lambda v: type(v) is int and v == FORMAT, str(FORMAT)),
    "source": _Rule(_is_name, 'a file name or "hf:owner/name"'),
    "weights": _Rule(_is_name, "a file name"),
    "labels": _Rule(_is_name, 'a file name, "imagenet" or "index"'),
    "output": _one_of("logits", "probabilities", "sigmoid"),
    "device": _one_of(*DEVICES),
    "preprocess": _Rule(lambda v: isinstance(v, dict), "a table, headed [preprocess]"),
}
_PREPROCESS_KEYS = {
    "preset": _one_of(*PRESETS),
    "size": _Rule(_is_size, "[height, width], each from 1 to 16384"),
    "resize": _Rule(lambda v: v == "stretch" or _is_length(v), 'a number of pixels or "stretch"'),
    "interpolation": _one_of("bilinear", "bicubic"),
    "channels": _one_of("rgb", "bgr", "gray"),
    "mean": _numbers(-1e30, "a number"),
    "std": _numbers(0, "a positive number"),
    "reduced_decode": _Rule(lambda v: isinstance(v, bool), "true or false"),
}


def read(path: Path) -> Manifest:
    try:
        table = tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise ConvletError(f"{path} is not valid TOML: {error}") from None
    # First, since a newer format may well have keys that this one lacks.
    if type(found := table.get("format")) is int and found > FORMAT:
        raise ConvletError(
            f"{path} has format {found}, and this Convlet reads format {FORMAT}. Upgrade Convlet."
        )
    try:
        _check(table, _KEYS)
        check_preprocess(table.get("preprocess", {}))
    except ConvletError as error:
        raise ConvletError(f"{path}: {error}") from None
    if "source" not in table:
        raise ConvletError(f'{path} names no model. Add a line such as source = "model.onnx".')
    source, weights, labels = table["source"], table.get("weights"), table.get("labels")
    return Manifest(
        source if source.startswith(HUB_PREFIX) else path.parent / source,
        path.parent / weights if weights else None,
        path.parent / labels if labels and labels not in LABEL_KEYWORDS else labels,
        table.get("output"),
        table.get("preprocess", {}),
        table.get("device"),
    )


def check_preprocess(table: Mapping[str, Any]) -> None:
    _check(table, _PREPROCESS_KEYS)


def dumps(manifest: Manifest) -> str:
    """The text of model.toml. Paths are written as they are, so give relative ones."""
    top = {
        key: getattr(manifest, key) for key in ("source", "weights", "labels", "output", "device")
    }
    lines = [*_lines({"format": FORMAT, **top}), "", "[preprocess]", *_lines(manifest.preprocess)]
    return "\n".join(lines) + "\n"


def _lines(table: Mapping[str, Any]) -> list[str]:
    return [f"{key} = {_spell(value)}" for key, value in table.items() if value is not None]


def _spell(value: Any) -> str:
    """JSON spells our strings, numbers, truth values and lists as TOML does."""
    return json.dumps(value, ensure_ascii=False, default=str)


def _check(table: Mapping[str, Any], rules: Mapping[str, _Rule]) -> None:
    for key, value in table.items():
        if key not in rules:
            raise ConvletError(f"unknown key {key!r}. {_advice(key, rules)}")
        if not rules[key].accepts(value):
            raise ConvletError(f"{key} is {_spell(value)}, but must be {rules[key].expected}")


def _advice(key: str, rules: Mapping[str, _Rule]) -> str:
    if key in _KEYS:
        return "It belongs above [preprocess]."
    if key in _PREPROCESS_KEYS:
        return "It belongs under [preprocess]."
    if close := difflib.get_close_matches(key.lower(), rules, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"The keys here are {', '.join(rules)}."
