"""How much memory this process may really use."""

import os
from contextlib import suppress
from pathlib import Path

from convlet.system.cores import cgroup_folders


def usable_memory(root: Path = Path("/")) -> int:
    """In bytes: the machine's memory, or the cgroup's limit if that is lower."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in cgroup_folders("memory", root):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # without a limit, v2 says "max"
                limits.append(int((folder / name).read_text()))
    return min(filter(None, limits))
