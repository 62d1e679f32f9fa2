"""The hidden folders that models are written in. Each is locked for as long as its writer lives."""

import fcntl
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX, _DIGITS = ".convlet-", 12
_SECONDS_TO_LOCK = 60


@contextmanager
def beside(folder: Path) -> Iterator[Path]:
    """A new folder, which is removed unless it is renamed. So are those of killed writers."""
    for other in folder.parent.glob(_PREFIX + "[0-9a-f]" * _DIGITS):
        with suppress(OSError):
            _remove_if_abandoned(other)
    path = folder.with_name(_PREFIX + uuid.uuid4().hex[:_DIGITS])
    path.mkdir(parents=True)
    try:
        with _opened(path) as descriptor:
            with suppress(OSError):  # where there are no locks, nobody can take this one either
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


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
