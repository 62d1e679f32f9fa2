"""Temporary folders that a later run can remove if their process was killed.

Each is locked for as long as it is in use, so one that can be locked has been abandoned.
"""

import fcntl
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

_PREFIX, _DIGITS = ".convlet-", 12
_SECONDS_TO_LOCK = 60


def beside(folder: Path) -> AbstractContextManager[Path]:
    """A hidden, temporary folder beside `folder`, to write its replacement in."""
    return temporary(folder.parent, _PREFIX)


@contextmanager
def temporary(parent: Path, prefix: str, mode: int = 0o777) -> Iterator[Path]:
    """A new folder, which is removed afterwards unless it was renamed.

    Abandoned folders with the same prefix are removed first.
    """
    remove_abandoned(parent, prefix)
    path = parent / (prefix + uuid.uuid4().hex[:_DIGITS])
    path.mkdir(mode, parents=True)
    try:
        with _opened(path) as descriptor:
            with suppress(OSError):  # where there are no locks, nobody can take this one either
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def remove_abandoned(parent: Path, prefix: str) -> None:
    """Removes the folders from `temporary` that no process is using any more."""
    for path in parent.glob(prefix + "[0-9a-f]" * _DIGITS):
        with suppress(OSError):
            _remove_if_abandoned(path)


def _remove_if_abandoned(path: Path) -> None:
    # A writer takes its lock before it makes a file, so a new, empty folder may yet be locked.
    if any(path.iterdir()) or time.time() - path.stat().st_mtime > _SECONDS_TO_LOCK:
        with _opened(path) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(path)


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
