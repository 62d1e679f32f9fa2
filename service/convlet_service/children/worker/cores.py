"""Keeps the workers' threads from outnumbering the cores, without involving the front end.

Each worker owns one core, and may borrow the cores of idle workers for one inference. A core is a
lock on one byte of a shared file, so the kernel frees it if its holder dies. A second byte is the
core's gate: the owner locks it while waiting, so that others cannot keep borrowing the core.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_GATE, _CORE = 0, 1  # each worker's two bytes


class CoreLocks:
    def __init__(self, locks: int, slot: int, count: int) -> None:
        self._locks, self._slot = locks, slot
        self._others = [core for core in reversed(range(count)) if core != slot]

    @contextmanager
    def own(self) -> Iterator[None]:
        """Holds this worker's own core. If that is lent out, waits for one inference at most."""
        self._lock(fcntl.LOCK_EX, self._slot, _GATE)
        self._lock(fcntl.LOCK_EX, self._slot, _CORE)
        try:
            yield
        finally:
            fcntl.lockf(self._locks, fcntl.LOCK_UN)

    @contextmanager
    def up_to(self, threads: int) -> Iterator[int]:
        """Borrows idle cores, and yields how many threads may run, counting the worker's own."""
        borrowed: list[int] = []
        for core in self._others:
            if len(borrowed) + 1 >= threads:
                break
            with suppress(BlockingIOError, PermissionError):
                self._lock(fcntl.LOCK_EX | fcntl.LOCK_NB, core, _GATE, length=2)
                self._lock(fcntl.LOCK_UN, core, _GATE)
                borrowed.append(core)
        try:
            yield len(borrowed) + 1
        finally:
            for core in borrowed:
                self._lock(fcntl.LOCK_UN, core, _CORE)

    def _lock(self, how: int, core: int, byte: int, length: int = 1) -> None:
        fcntl.lockf(self._locks, how, length, 2 * core + byte)
