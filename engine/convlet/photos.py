"""Finds the photos in a folder, and leaves out what systems and editors drop beside them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from convlet.errors import ConvletError
from convlet.image.header import format_of

# A file with such a name is listed whatever it holds, so that a broken photo gets reported.
_SUFFIX = re.compile(r"\.(jpe?g|jpe|jfif|mpo|png|webp|gif|bmp|tiff?|hei[cf]|hif|avif)", re.I)
_JUNK_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


def list_photos(folder: Path) -> list[Path]:
    """Every photo in a folder and below it, sorted. A folder without any is an error."""
    photos = list(_walk(folder, frozenset()))
    if not photos:
        raise ConvletError(f"There are no photos in {folder}.")
    return photos


def list_classes(folder: Path) -> dict[str, list[Path]]:
    """The photos of each subfolder that has any, by its name, sorted."""
    above = frozenset({folder.resolve()})
    found = {path.name: list(_walk(path, above)) for path in _entries(folder) if path.is_dir()}
    classes = {name: photos for name, photos in found.items() if photos}
    if not classes:
        raise ConvletError(
            f"{folder} has no subfolders with photos. Put each class's photos in a folder "
            "named after the class."
        )
    return classes


def _entries(folder: Path) -> list[Path]:
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise ConvletError(f"Cannot read the folder {folder}: {error.strerror}.") from None
    return [folder / n for n in names if not n.startswith(".") and n not in _JUNK_FOLDERS]


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # a link that leads back up
        return
    for path in _entries(folder):
        if path.is_dir():
            yield from _walk(path, above | {real})
        elif _SUFFIX.fullmatch(path.suffix) or _starts_like_a_photo(path):
            yield path


def _starts_like_a_photo(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            start = file.read(256)
    except OSError:
        return False
    return format_of(start) is not None
