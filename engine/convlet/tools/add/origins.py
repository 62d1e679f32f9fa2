"""What was chosen for a model, and by whom: a flag, its folder, a preset or its own files."""

from pathlib import Path
from typing import NamedTuple

from convlet.loading.options import PRESETS
from convlet.loading.prepare import Prepared
from convlet.loading.source import Source
from convlet.system.text import plain_number

METADATA = "the model's metadata"
_DEFAULT = "the default"


class Choice(NamedTuple):
    key: str  # as in model.toml
    value: str
    origin: str


def choices(
    source: Source, prepared: Prepared, known: dict[str, str], written: str
) -> list[Choice]:
    """Lists each setting with its value and origin.

    `known` has the origins that only the caller knows. `written` is the origin to show for the
    manifest's keys.
    """
    recipe, metadata = prepared.recipe, prepared.facts.metadata
    own, preset = metadata.origin or METADATA, source.options.preset
    given = source.options.given()

    def origin(key: str, otherwise: str) -> str:
        return known.get(key) or (written if key in given else otherwise)

    def implied(key: str) -> str:
        if preset and key in PRESETS[preset]:
            return f"the preset {preset}"
        stated = getattr(metadata, key)
        if stated is not None and (not preset or stated == getattr(recipe.preprocess, key)):
            return own
        if key == "resize" and source.manifest.bare:
            return f"the preset {preset}" if preset else "a guess"
        return _DEFAULT

    rows = []
    if names := recipe.labels:
        file = source.options.labels
        place = f"{file.name}, " if isinstance(file, Path) and "labels" in known else ""
        first, last = (
            name if len(name) < 20 else f"{name[:16]}..." for name in (names[0], names[-1])
        )
        value = f"{len(names)}, from {first!r} to {last!r}"
        rows.append(Choice("labels", value, place + origin("labels", own)))
        if len(prepared.outputs) > 1 or source.options.scores:
            rows.append(
                Choice(
                    "scores", prepared.outputs[0].name, origin("scores", _scores_origin(prepared))
                )
            )
    if names or recipe.output == "regression":
        kind = own if recipe.output == metadata.output else "the model's last layers"
        rows.append(Choice("output", recipe.output, origin("output", kind)))
    if steps := recipe.preprocess:
        size = origin("size", own if metadata.size == steps.size else "the model's input")
        rows.append(Choice("size", text(steps.size, "x"), size))
        for key in ("resize", "squash", "interpolation", "channels", "mean", "std"):
            if (chosen := getattr(steps, key)) is not None:
                value = text(chosen, "x" if key in ("resize", "squash") else ",")
                rows.append(Choice(key, value, origin(key, implied(key))))
        if steps.mean is None:
            rows.append(Choice("values", "raw pixels", "the model's 8-bit input"))
    for key in ("crop", "crop_frame", "features", "device", "precision"):
        if key in given:
            rows.append(
                Choice(
                    key,
                    text(given[key], "x" if key == "crop_frame" else ","),
                    origin(key, _DEFAULT),
                )
            )
    return rows


def _scores_origin(prepared: Prepared) -> str:
    first, *others = prepared.outputs
    alike = 1 + sum(other.shape == first.shape for other in others)
    if alike == 1:
        return "the output that fits the labels"
    return f"the model's first of {alike} outputs that fit the labels; --scores takes another"


def text(value: object, separator: str) -> str:
    """Formats a value in the form that its command-line flag accepts."""
    if not isinstance(value, tuple):
        return str(value)
    numbers = [plain_number(number, 7) for number in value]
    return numbers[0] if numbers == numbers[:1] * 3 else separator.join(numbers)
