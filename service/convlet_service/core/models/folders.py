"""Notices changes on disk by polling, which also works on network and container mounts."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

Stamp = frozenset[tuple[str, int, int, int, int]]
_DEPTH = 3


def model_folders(root: Path) -> dict[str, Path]:
    """Hidden names are left out: copying tools and Kubernetes use them for work in progress."""
    with os.scandir(root) as found:
        names = [entry.name for entry in found if entry.is_dir()]
    return {name: root / name for name in names if name.isprintable() and name[0] != "."}


def stamp(*paths: Path) -> Stamp:
    """Changes whenever one of these files, or a file in one of these folders, does."""
    return frozenset(
        (name, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        for path in paths
        for name, stat in _files(str(path), _DEPTH)
    )


def _files(path: str, depth: int) -> Iterator[tuple[str, os.stat_result]]:
    with suppress(OSError):
        if not os.path.isdir(path):
            yield path, os.stat(path)
        elif depth:
            for name in os.listdir(path):
                if not name.startswith("."):
                    yield from _files(os.path.join(path, name), depth - 1)
