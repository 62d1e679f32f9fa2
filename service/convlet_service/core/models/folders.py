"""Notices changes on disk by polling, which also works on network and container mounts."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from stat import S_ISDIR

Stamp = frozenset[tuple[str, int, int, int, int]]
_DEPTH = 3
_NOT_TEXT = re.compile(r"[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def model_folders(root: Path) -> tuple[dict[str, Path], set[str]]:
    """The folders by id, and a message for each entry that cannot be served.

    Hidden names are left out: copying tools and Kubernetes use them for work in progress.
    """
    folders, problems = {}, set()
    for name in (name for name in os.listdir(root) if not name.startswith(".")):
        try:
            if not S_ISDIR(os.stat(root / name).st_mode):
                continue
        except OSError as error:
            if os.path.lexists(root / name):
                problems.add(f"{name!r} in {root} is not served: {error.strerror}.")
            continue
        if _NOT_TEXT.search(name):
            cause = "its name holds a control character, or is not UTF-8"
            problems.add(f"{name!r} in {root} is not served: {cause}.")
        else:
            folders[name] = root / name
    return folders, problems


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
