"""Lists the versions of a model folder, and brings a replaced one back."""

import os
from dataclasses import dataclass
from pathlib import Path

from convlet.errors import ConvletError
from convlet.loading.info import Made
from convlet.loading.manifest import FILE_NAME
from convlet.loading.prepare import prepare
from convlet.tools.folders.kept import kept_versions
from convlet.tools.folders.replacing import publish
from convlet.tools.folders.terms import Replacing


@dataclass(frozen=True)
class Version:
    number: int | None  # None for the one in use
    path: Path
    version: str | None  # as a server gives it
    made: Made
    error: str | None = None  # why it does not load


def history(folder: Path) -> list[Version]:
    """The version in use, and then the replaced ones, newest first."""
    folder = Path(os.path.realpath(folder))
    current = [_describe(None, folder)] if os.path.isfile(folder / FILE_NAME) else []
    kept = [_describe(*each) for each in reversed(kept_versions(folder).items())]
    if not (current or kept):
        raise ConvletError(f"{folder} is not a model folder: it has no {FILE_NAME}.")
    return current + kept


def roll_back(folder: Path, wanted: str | None = None) -> tuple[Version, list[str]]:
    """Restores the version whose number or hash is `wanted`, by default the last one replaced.

    Returns it, with the notes about the model that was in use.
    """
    folder = Path(os.path.realpath(folder))
    chosen = _choose(folder, wanted)
    if chosen.error:
        raise ConvletError(
            f"{chosen.path} is not brought back, as it does not load: {chosen.error}"
        )
    try:
        return chosen, publish(chosen.path, folder, Replacing(force=True))
    except OSError as error:
        raise ConvletError(f"cannot write {folder}: {error.strerror or error}") from None


def _choose(folder: Path, wanted: str | None) -> Version:
    if not (kept := kept_versions(folder)):
        raise ConvletError(f"{folder} has no replaced version to bring back.")
    for number in reversed(kept):
        if wanted in (None, str(number)):
            return _describe(number, kept[number])
    for found in history(folder):
        if found.number is not None and found.version == wanted:
            return found
    raise ConvletError(
        f"{folder} has no replaced version {wanted!r}. `convlet history` lists those that it has."
    )


def _describe(number: int | None, path: Path) -> Version:
    try:
        prepared = prepare(path)
    except ConvletError as error:
        return Version(number, path, None, {}, str(error))
    return Version(number, path, prepared.version, prepared.made)
