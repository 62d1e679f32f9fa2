"""What Linux says about this machine and our processes."""

import ctypes
import signal
from contextlib import suppress
from pathlib import Path

MIB = 1 << 20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_PR_SET_PDEATHSIG = 1


def proportional_memory(pid: int) -> int:
    """PSS: shared pages, such as a model's weights, are split among their users."""
    with suppress(OSError), open(f"/proc/{pid}/smaps_rollup") as lines:
        return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("Pss:"))
    return 0


def read_number(path: Path) -> int | None:
    try:
        return int(path.read_text())
    except (OSError, ValueError):
        return None


def return_freed_memory() -> None:
    """Stops glibc from keeping as much heap as the largest image ever needed.

    Blocks the size of a webcam frame still come from the heap, where they cost no page faults.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 2 * MIB)
        mallopt(_M_TRIM_THRESHOLD, 8 * MIB)
        mallopt(_M_ARENA_MAX, 1)


def become_expendable() -> None:
    """Dies with its parent even when stuck, and before its parent when memory runs out."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
