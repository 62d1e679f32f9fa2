"""Keeps the workers' threads within the cores, with no help from the front.

Each worker has a core, and may borrow those of idle workers for one inference. They are locks on
bytes of one shared file, so the kernel frees those of a worker that dies. A worker holds its
gate from when it wants its core, which stops others from borrowing that again and again.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_GATE, _CORE = 0, 1  # each worker's two bytes


class Cores:
    def __init__(self, locks: int, slot: int, count: int) -> None:
        self._locks, self._slot = locks, slot
        self._others = [core for core in reversed(range(count)) if core != slot]

    @contextmanager
    def own(self) -> Iterator[None]:
        """Waits for the end of one inference at most."""
        self._lock(fcntl.LOCK_EX, self._slot, _GATE)
        self._lock(fcntl.LOCK_EX, self._slot, _CORE)
        try:
            yield
        finally:
            fcntl.lockf(self._locks, fcntl.LOCK_UN)

    @contextmanager
    def up_to(self, threads: int) -> Iterator[int]:
        """Gives how many threads may run now, with the worker's own."""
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
