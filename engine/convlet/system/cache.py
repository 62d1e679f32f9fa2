"""The cache directory: compiled plans, features of photos, and small memoised results ("facts").

Anything in it can be rebuilt, so a cache that is missing, damaged or read-only only costs time.
"""

import fcntl
import json
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import xxhash

MAX_IDLE_SECONDS = 30 * 24 * 3600
MAX_PLAN_BYTES = 1 << 30
_LOCK_GRACE_SECONDS = 60  # the time that a writer has between creating a file and locking it
CLOCK_TICK_SECONDS = 2  # file times tick this slowly on FAT, so a fresh file can change unseen


def directory() -> Path:
    """The cache directory, which may not exist yet."""
    if chosen := os.environ.get("CONVLET_CACHE_DIR"):
        return Path(os.path.expanduser(chosen)).absolute()
    return user_directory() / "convlet"


def user_directory() -> Path:
    """The user's general cache directory, such as ~/.cache."""
    import platformdirs

    try:
        return platformdirs.user_cache_path()
    except RuntimeError:  # a container's arbitrary user has no home
        return Path("/nonexistent/.cache")


def digest(*parts: object) -> str:
    """A hash of some JSON-like values, to use as a key."""
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, sort_keys=True, default=str).encode())


def plan_path(key: str) -> Path:
    return directory() / "plans" / f"{key}.plan"


def features_folder(key: str) -> Path:
    return directory() / "features" / key


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Opens a file that appears under `path` whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        with partial.open("w+b") as file:
            lock(file.fileno())
            yield file
            file.flush()
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def lock(descriptor: int) -> None:
    """Keeps `prune` away from a file for as long as this descriptor, or a copy of it, is open."""
    with suppress(OSError):  # some network file systems have no locks
        fcntl.flock(descriptor, fcntl.LOCK_SH)


def recall(key: str) -> Any:
    """The value that `remember` stored under this key, or None if it is missing or damaged."""
    with suppress(OSError, TypeError, ValueError):
        value, checksum = json.loads(_fact_path(key).read_bytes())
        if checksum == digest(value):
            return value
    return None


def remember(key: str, value: object) -> None:
    """Stores a JSON value under a key, if the cache can be written."""
    with suppress(OSError), writing(_fact_path(key)) as file:
        file.write(json.dumps([value, digest(value)]).encode())


def content_hash(path: Path) -> str:
    """A hash of the file's bytes, which are read again only when its size or times change."""
    stat = path.stat()
    key = digest("content", path.resolve(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    if known := recall(key):
        return str(known)
    settled = abs(time.time() - stat.st_mtime) > CLOCK_TICK_SECONDS
    hasher = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            hasher.update(block)
    if settled:
        remember(key, hasher.hexdigest())
    return hasher.hexdigest()


@contextmanager
def storing_plan(path: Path, write: Callable[[BinaryIO], None]) -> Iterator[None]:
    """Writes a plan as a read-only file, since processes run straight from its pages.

    Open the plan inside the `with` block, where `prune` cannot remove it.
    """
    with ExitStack() as held:
        with writing(path) as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())  # boards lose power
            with suppress(OSError):  # some file systems have no modes
                os.fchmod(file.fileno(), os.fstat(file.fileno()).st_mode & 0o444)
            held.callback(os.close, os.dup(file.fileno()))
        yield
    prune()


def mark_used(path: Path) -> None:
    """Marks a file as recently used, which keeps it from being pruned.

    Its time is set to just over a clock tick ago, so that any later write changes that time.
    """
    used = time.time() - 2 * CLOCK_TICK_SECONDS - 1  # FAT may also round it up
    with suppress(OSError):
        os.utime(path)  # the only form that is allowed on another user's file
        os.utime(path, (used, used))


def prune() -> None:
    """Removes what has long been idle, and the least recently used plans beyond MAX_PLAN_BYTES.

    A plan that is open or being written holds a lock, and stays.
    """
    for folder in directory().glob("features/*"):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > MAX_IDLE_SECONDS:
                shutil.rmtree(folder)
    found = []
    for pattern in ("plans/*.plan", "plans/*.partial", "facts/*.json", "facts/*.partial"):
        for path in directory().glob(pattern):
            with suppress(OSError):
                stat = path.stat()
                found.append((time.time() - stat.st_mtime, stat.st_size, path))
    total = sum(size for _, size, _ in found)
    for idle, size, path in sorted(found, reverse=True):
        if path.suffix == ".partial":
            unwanted = idle > _LOCK_GRACE_SECONDS
        else:
            unwanted = idle > MAX_IDLE_SECONDS or (
                total > MAX_PLAN_BYTES and path.suffix == ".plan"
            )
        if unwanted:
            with suppress(OSError), path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()
                total -= size


def _fact_path(key: str) -> Path:
    return directory() / "facts" / f"{key}.json"
