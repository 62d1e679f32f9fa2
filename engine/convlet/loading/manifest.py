"""model.toml: what it may say, and how it is read."""

import datetime
import difflib
import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from convlet.errors import ConvletError
from convlet.labels.files import Reading
from convlet.loading.info import Made
from convlet.loading.options import NO_OPTIONS, OPTIONS, LoadOptions
from convlet.loading.rules import Rule, is_name
from convlet.system.text import read_text

FILE_NAME = "model.toml"
FORMAT = 2
HUB_PREFIX = "hf:"


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | int | datetime.date) or (
        isinstance(value, float) and math.isfinite(value)
    )


# Every load option is a key as well.
_KEYS = {
    "format": Rule(lambda v: type(v) is int and 1 <= v <= FORMAT, f"1 or {FORMAT}"),
    "source": Rule(is_name, 'a file name or "hf:owner/name"'),
    **{name: option.rule for name, option in OPTIONS.items() if not option.preprocess},
    "preprocess": Rule(lambda v: isinstance(v, dict), "a table, headed [preprocess]"),
    "made": Rule(
        lambda v: isinstance(v, dict) and all(map(_is_scalar, v.values())),
        "a table of texts, numbers and dates, headed [made]",
    ),
}
_PREPROCESS_KEYS = {
    name: option.rule
    for name, option in OPTIONS.items()
    if option.preprocess or name in ("crop", "crop_frame")  # these are valid in either place
}

# The keys that each release of format 1 always wrote under [preprocess], in its own order.
_RELEASE_1_KEYS = ["size", "resize", "interpolation", "channels", "reduced_decode"]
_RELEASE_2_KEYS = ["size", "resize", "channels", "interpolation", "reduced_decode"]
_RELEASE_2_COMMENT = "# The label file may have any form that Convlet reads."


@dataclass(frozen=True)
class Manifest:
    """The keys that were given. Files are `Path`s; a `str` is a hub name or a keyword."""

    source: Path | str
    options: LoadOptions = NO_OPTIONS
    made: Made = field(default_factory=dict)
    bare: bool = False  # there is no model.toml: the model was named by its own file or folder
    # What format 1 folders need to give the answers that they always gave:
    format_1: bool = False
    old_labels: tuple[Path, Reading] | None = None  # a label file that a command wrote
    unchecked_features: str | None = None  # a name that was written without looking for its tensor


def read(path: Path) -> Manifest:
    text = read_text(path)
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConvletError(f"{path} is not valid TOML: {error}") from None
    # First, since a newer format may well have keys that this one lacks.
    if type(found := table.get("format")) is int and found > FORMAT:
        raise ConvletError(
            f"{path} has format {found}, and this Convlet reads up to {FORMAT}. Upgrade Convlet."
        )
    try:
        _check(table, _KEYS)
        _check(table.get("preprocess", {}), _PREPROCESS_KEYS)
        _check_made(table.get("made", {}))
    except ConvletError as error:
        raise ConvletError(f"{path}: {error}") from None
    if "source" not in table:
        raise ConvletError(f'{path} names no model. Add a line such as source = "model.onnx".')
    source, keys = table["source"], table | table.get("preprocess", {})
    options = LoadOptions(**{key: value for key, value in keys.items() if key in OPTIONS})
    made = table.get("made", {}).items()
    reading = _format_1_reading(table, text)
    return Manifest(
        source if source.startswith(HUB_PREFIX) else path.parent / source,
        options.with_paths(path.parent.joinpath),
        {k: v.isoformat() if isinstance(v, datetime.date) else v for k, v in made},
        format_1=table.get("format", 1) == 1,
        old_labels=(path.with_name("labels.txt"), reading) if reading else None,
        unchecked_features=options.features if reading else None,
    )


def _format_1_reading(table: Mapping[str, Any], text: str) -> Reading | None:
    """Returns how to read a format 1 folder's labels.txt, or None if no command wrote the folder.

    The order of the keys shows which release wrote it, and survives most edits and TOML rewriters.
    """
    steps = table.get("preprocess", {})
    keys = [key for key in steps if key in _RELEASE_1_KEYS]
    spelled_out = "output" in table and "reduced_decode" in keys and len(keys) > 2
    if table.get("format") != 1 or not spelled_out:
        return None
    if _RELEASE_2_COMMENT in text or keys == _RELEASE_2_KEYS:
        return "any form"
    return "whole lines" if keys == _RELEASE_1_KEYS else "whole lines or a table"


def _check(table: Mapping[str, Any], rules: Mapping[str, Rule]) -> None:
    for key, value in table.items():
        if key not in rules:
            raise ConvletError(f"unknown key {key!r}. {_advice(key, rules)}")
        rules[key].check(key, value)


def _check_made(made: Mapping[str, Any]) -> None:
    """Rejects settings under [made], which is where a key appended to the file ends up."""
    for key in made.keys() & {*_KEYS, *_PREPROCESS_KEYS}:
        raise ConvletError(f"{key!r} means nothing under [made]. {_advice(key, {})}")


def _advice(key: str, rules: Mapping[str, Rule]) -> str:
    if key in _KEYS:
        return "It belongs above [preprocess] and [made]."
    if key in _PREPROCESS_KEYS:
        return "It belongs under [preprocess]."
    if close := difflib.get_close_matches(key.lower(), rules, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"The keys here are {', '.join(rules)}."
