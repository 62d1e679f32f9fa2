"""A folder of photos, played in the order of their names and then again. Or a single photo."""

import asyncio
import os
from collections.abc import AsyncGenerator
from pathlib import Path

from convlet_watch.cameras.frame import MAX_BYTES, Frame
from convlet_watch.errors import CameraError

_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp")


def is_photo_source(path: Path) -> bool:
    return os.path.isdir(path) or path.suffix.lower() in _SUFFIXES


async def pictures(path: Path) -> AsyncGenerator[bytes, None]:
    while True:
        played = False
        for photo in await asyncio.to_thread(_photos, path):
            if picture := await asyncio.to_thread(_read, photo):
                played = True
                yield picture
        if not played:
            raise CameraError(f"There is no readable JPEG, PNG, WebP or BMP at {path}.")


def _photos(path: Path) -> list[Path]:
    if not os.path.isdir(path):
        return [path]
    return sorted(photo for photo in path.rglob("[!.]*") if photo.suffix.lower() in _SUFFIXES)


def _read(photo: Path) -> bytes | None:
    """The photo's bytes, or None for a bad one: an error would restart the folder from the top."""
    try:
        with photo.open("rb") as file:
            picture = file.read(MAX_BYTES)
        Frame(picture)
    except (OSError, CameraError):
        return None
    return picture
