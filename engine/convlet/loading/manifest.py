"""model.toml: what it may say, and how it is read and written."""

import difflib
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from convlet.errors import ConvletError
from convlet.loading.options import NO_OPTIONS, OPTIONS, LoadOptions
from convlet.loading.rules import Rule, is_name, one_of
from convlet.system.text import read_text

FILE_NAME = "model.toml"
FORMAT = 1
HUB_PREFIX = "hf:"
# It marks a folder whose labels.txt was not written for a plain reading. Earlier releases would
# refuse a new key, and they pass over a comment.
ANY_LABELS = "# The label file may have any form that Convlet reads."

# Every load option is a key as well.
_KEYS = {
    "format": Rule(lambda v: type(v) is int and v == FORMAT, str(FORMAT)),
    "source": Rule(is_name, 'a file name or "hf:owner/name"'),
    **{name: option.rule for name, option in OPTIONS.items() if not option.preprocess},
    "output": one_of("logits", "probabilities", "sigmoid"),
    "preprocess": Rule(lambda v: isinstance(v, dict), "a table, headed [preprocess]"),
}
_PREPROCESS_KEYS = {
    **{name: option.rule for name, option in OPTIONS.items() if option.preprocess},
    "crop": OPTIONS["crop"].rule,  # it is at home in either place
    "squash": OPTIONS["size"].rule,
    "interpolation": one_of("bilinear", "bicubic"),
    "reduced_decode": Rule(lambda v: isinstance(v, bool), "true or false"),
}


@dataclass(frozen=True)
class Manifest:
    """The keys that were given. Files are `Path`s; a `str` is a hub name or a keyword."""

    source: Path | str
    options: LoadOptions = NO_OPTIONS
    output: str | None = None
    preprocess: Mapping[str, Any] = field(default_factory=dict)  # its keys that are no options
    plain_labels: Path | None = None  # the label file, if an earlier release wrote it
    bare: bool = False  # there is no model.toml: the model was named by its own file or folder

    def preprocess_table(self) -> dict[str, Any]:
        return {**self.options.given(lambda option: option.preprocess), **self.preprocess}

    def overridden(self, options: LoadOptions) -> "Manifest":
        """The options win. A preset replaces all of the preprocessing but the size."""
        own, preprocess = self.options, self.preprocess
        if options.preset:
            own, preprocess = replace(own.only(lambda o: not o.preprocess), size=own.size), {}
        return replace(self, options=replace(own, **options.given()), preprocess=preprocess)


def read(path: Path) -> Manifest:
    text = read_text(path)
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConvletError(f"{path} is not valid TOML: {error}") from None
    # First, since a newer format may well have keys that this one lacks.
    if type(found := table.get("format")) is int and found > FORMAT:
        raise ConvletError(
            f"{path} has format {found}, and this Convlet reads format {FORMAT}. Upgrade Convlet."
        )
    try:
        _check(table, _KEYS)
        _check(table.get("preprocess", {}), _PREPROCESS_KEYS)
    except ConvletError as error:
        raise ConvletError(f"{path}: {error}") from None
    if "source" not in table:
        raise ConvletError(f'{path} names no model. Add a line such as source = "model.onnx".')
    source, preprocess = table["source"], table.get("preprocess", {})
    options = LoadOptions(**{k: v for k, v in (table | preprocess).items() if k in OPTIONS})
    # Every release spells out this key, and people have no reason to.
    written = table.get("labels") == "labels.txt" and "reduced_decode" in preprocess
    return Manifest(
        source if source.startswith(HUB_PREFIX) else path.parent / source,
        options.with_paths(path.parent.joinpath),
        table.get("output"),
        {key: value for key, value in preprocess.items() if key not in OPTIONS},
        path.with_name("labels.txt") if written and ANY_LABELS not in text else None,
    )


def dumps(manifest: Manifest) -> str:
    """The text of model.toml. Paths are written as they are, so give relative ones."""
    import tomli_w

    table = {
        "format": FORMAT,
        "source": manifest.source,
        **manifest.options.given(lambda option: not option.preprocess),
        "output": manifest.output,
        "preprocess": _plain(manifest.preprocess_table()),
    }
    mark = f"{ANY_LABELS}\n" if table.get("labels") == "labels.txt" else ""
    return mark + tomli_w.dumps(_plain(table))


def _plain(table: Mapping[str, Any]) -> dict[str, Any]:
    """TOML has neither None nor paths."""
    return {k: str(v) if isinstance(v, Path) else v for k, v in table.items() if v is not None}


def _check(table: Mapping[str, Any], rules: Mapping[str, Rule]) -> None:
    for key, value in table.items():
        if key not in rules:
            raise ConvletError(f"unknown key {key!r}. {_advice(key, rules)}")
        rules[key].check(key, value)


def _advice(key: str, rules: Mapping[str, Rule]) -> str:
    if key in _KEYS:
        return "It belongs above [preprocess]."
    if key in _PREPROCESS_KEYS:
        return "It belongs under [preprocess]."
    if close := difflib.get_close_matches(key.lower(), rules, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"The keys here are {', '.join(rules)}."
