"""How many cores this process may really use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple


class CoreCount(NamedTuple):
    number: int
    reason: str  # for the log, as in f"{number} workers: {reason}"


def usable_cores() -> int:
    return choose_cores().number


def choose_cores(root: Path = Path("/")) -> CoreCount:
    """The cores of the affinity mask, or fewer under a CPU quota.

    A fractional quota is rounded down: more busy threads than the quota pays for are all stopped
    together for the rest of each period, which requests feel as stalls of tens of milliseconds.
    """
    allowed = len(os.sched_getaffinity(0))
    quota = min(filter(None, map(_quota, cgroup_folders("cpu", root))), default=math.inf)
    if quota < allowed:
        reason = f"the cgroup's quota is {quota:g} of {allowed} CPUs"
        return CoreCount(max(1, math.floor(quota)), reason)
    return CoreCount(allowed, f"the process may run on {allowed} of {os.cpu_count()} CPUs")


def cgroup_folders(controller: str, root: Path = Path("/")) -> Iterator[Path]:
    """The folders that may limit this process: its cgroups (v1 and v2) and all their ancestors.

    Some may not exist, since a container sees its own group mounted as the top one.
    """
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            path = PurePosixPath(group.lstrip("/"))
            yield from (mount / part for part in (path, *path.parents))


def _quota(folder: Path) -> float | None:
    """One cgroup's quota in CPUs, or None. Without a limit, v2 says "max" and v1 says -1."""
    match _read(folder / "cpu.max").split() or [
        _read(folder / name).strip() for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")
    ]:
        case [quota, period] if quota.isdigit() and period.isdigit() and int(period):
            return int(quota) / int(period)
    return None


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
