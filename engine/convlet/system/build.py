"""Identifies this build of the engine, so that plans from another build are not reused."""

import functools
import os
from pathlib import Path

import xxhash

from convlet.system import native

# Taken as the library is loaded, since an upgrade may replace the file under a running process.
LIBRARY_HASH = xxhash.xxh3_64_hexdigest(Path(native.LIBRARY).read_bytes())


@functools.cache
def engine_stamp() -> str:
    """A string that changes with any new build or edit of the engine, whatever its version."""
    root = Path(__file__).parents[1]
    files = [*sorted(root.rglob("*.py")), *sorted(root.rglob("*.wgsl"))]
    return str([LIBRARY_HASH, *((s.st_size, s.st_mtime_ns) for s in map(os.stat, files))])
