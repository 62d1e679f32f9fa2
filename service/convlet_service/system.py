"""Linux calls that measure and configure the server's processes."""

import ctypes
import os
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

MIB = 1 << 20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE = 1, 4


def proportional_memory(pid: int) -> int:
    """PSS: shared pages, such as a model's weights, are split among their users."""
    with suppress(OSError), open(f"/proc/{pid}/smaps_rollup") as lines:
        return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("Pss:"))
    return 0


def empty_file() -> int:
    """Opens an anonymous file, in memory if Python has `memfd_create`. Returns its descriptor."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("convlet")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def return_freed_memory() -> None:
    """Stops glibc from keeping as much heap as the largest image ever needed.

    Blocks up to a 1080p NV12 frame still come from the heap, where they cost no page faults.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 4 * MIB)
        mallopt(_M_TRIM_THRESHOLD, 8 * MIB)
        mallopt(_M_ARENA_MAX, 1)


def become_expendable() -> None:
    """Has the kernel kill this process when its parent dies, and first when memory runs out."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def hide_from_other_processes() -> None:
    """Closes /proc/PID/environ and this process's memory to all who lack CAP_SYS_PTRACE."""
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, ctypes.c_ulong(0))
