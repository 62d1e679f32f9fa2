"""Lists the photos in a folder, skipping system files, and processes them in parallel."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from convlet.errors import ConvletError
from convlet.image import BadRegion, Box
from convlet.image.errors import DamagedImage, ImageTooLarge, UnsupportedImage
from convlet.image.header import format_of
from convlet.system.cores import usable_cores

# A file with such a name is listed whatever it holds, so that a broken photo gets reported.
_SUFFIX = re.compile(r"\.(jpe?g|jpe|jfif|mpo|png|webp|gif|bmp|tiff?|hei[cf]|hif|avif)", re.I)
_JUNK_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found")


@dataclass(frozen=True)
class Region:
    """A photo, or the part of it that a labels.csv names."""

    path: Path
    crop: Box | None = None

    def __str__(self) -> str:
        return f"{self.path} [{self.crop}]" if self.crop else str(self.path)


T = TypeVar("T")
Item = TypeVar("Item")
P = TypeVar("P", Path, Region)


@dataclass(frozen=True)
class Unreadable:
    file: str
    error: str


def list_photos(folder: Path) -> list[Path]:
    """Every photo in a folder and below it, sorted. A folder without any is an error."""
    photos = list(_walk(folder, frozenset()))
    if not photos:
        raise ConvletError(f"There are no photos in {folder}.")
    return photos


def list_classes(folder: Path, keep_empty: bool = False) -> dict[str, list[Path]]:
    """The photos of each subfolder, by its name, sorted. It is an error if none has any."""
    above = frozenset({folder.resolve()})
    found = {path.name: list(_walk(path, above)) for path in _entries(folder) if path.is_dir()}
    if not any(found.values()):
        raise ConvletError(
            f"{folder} has no subfolders with photos. Put each class's photos in a folder "
            "named after the class."
        )
    return {name: photos for name, photos in found.items() if photos or keep_empty}


def list_unfiled(folder: Path) -> list[Path]:
    """The photos that lie beside the subfolders, and so in no class."""
    return [path for path in _entries(folder) if not path.is_dir() and _is_photo(path)]


def sample_evenly(photos: Sequence[T], limit: int) -> list[T]:
    """At most `limit` items, evenly spaced, so that each class of a sorted list has its share."""
    count = min(len(photos), limit)
    return [photos[i * len(photos) // count] for i in range(count)]


def map_photos(work: Callable[[P], T], photos: Iterable[P]) -> Iterator[T | Unreadable]:
    """Runs `work` on every core, and yields results in order, or `Unreadable` for a bad photo."""

    def attempt(photo: P) -> T | Unreadable:
        path = photo.path if isinstance(photo, Region) else photo
        try:
            if path.exists() and not path.is_file():  # reading a pipe would never end
                return Unreadable(str(photo), "It is not a regular file.")
            return work(photo)
        except OSError as error:
            return Unreadable(str(photo), f"{error.strerror}.")
        except (BadRegion, DamagedImage, ImageTooLarge, UnsupportedImage) as error:
            return Unreadable(str(photo), str(error))

    return map_on_cores(attempt, photos)


def map_on_cores(work: Callable[[Item], T], items: Iterable[Item]) -> Iterator[T]:
    """Like `map`, with a thread for each core."""
    cores = usable_cores()
    pool, ahead = ThreadPoolExecutor(cores), deque[Future[T]]()
    try:
        for item in items:
            ahead.append(pool.submit(work, item))
            if len(ahead) > 16 * cores:  # enough to keep the cores busy behind one slow photo
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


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
        elif _is_photo(path):
            yield path


def _is_photo(path: Path) -> bool:
    if _SUFFIX.fullmatch(path.suffix):
        return True
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            start = file.read(256)
    except OSError:
        return False
    return format_of(start) is not None
