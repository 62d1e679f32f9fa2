"""The replaced versions of a model: numbered folders beside it, which are hidden from a server."""

import os
import re
from pathlib import Path

from convlet.loading import manifest as manifests
from convlet.system import cache
from convlet.tools.folders import staging

NAME = re.compile(r"\.(.+)\.replaced-([0-9]+)", re.DOTALL)
_LONGEST_STEM = 50  # characters, so that a name fits in 255 bytes


def kept_versions(folder: Path) -> dict[int, Path]:
    """The replaced versions' folders by number, oldest first."""
    found = _numbered(folder).items()
    return {number: path for number, path in found if os.path.isfile(path / manifests.FILE_NAME)}


def next_place(folder: Path) -> tuple[int, Path]:
    number = max(_numbered(folder), default=0) + 1
    return number, folder.with_name(f".{_stem(folder)}.replaced-{number}")


def prune(folder: Path, keep: int) -> None:
    """Deletes all but the last `keep`. Each is renamed first, so a kill leaves none half gone."""
    with staging.beside(folder) as trash:
        for path in list(kept_versions(folder).values())[::-1][keep:]:
            path.rename(trash / path.name)


def _numbered(folder: Path) -> dict[int, Path]:
    matches = ((NAME.fullmatch(path.name), path) for path in folder.parent.glob(".*"))
    return dict(sorted((int(m[2]), path) for m, path in matches if m and m[1] == _stem(folder)))


def _stem(folder: Path) -> str:
    name = folder.name
    return name if len(name) <= _LONGEST_STEM else name[:_LONGEST_STEM] + cache.digest(name)[:8]
