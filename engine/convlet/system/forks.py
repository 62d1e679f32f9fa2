"""Makes `fork` wait while other threads are in a section that holds locks.

Only the forking thread exists in the child, so a lock that another thread held stays locked for
ever. Convlet's own locks could be replaced in the child, but Python's import locks cannot.
"""

import logging  # noqa: F401  Its fork hook takes a lock that a section may need, so must run last.
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_entry_lock = threading.RLock()
_active_locks: "set[threading.RLock]" = set()


@contextmanager
def postponed() -> Iterator[None]:
    """Delays any fork until the block ends. Many threads may be inside, but it must not nest."""
    with (own := threading.RLock()):
        with _entry_lock:
            _active_locks.add(own)
        try:
            yield
        finally:
            _active_locks.discard(own)


def _wait_for_others() -> None:
    _entry_lock.acquire()
    for lock in _active_locks.copy():
        with lock:
            pass


# Hooks that run before a fork run in the reverse order of their registration.
os.register_at_fork(
    before=_wait_for_others,
    after_in_parent=_entry_lock.release,
    after_in_child=_entry_lock.release,
)
