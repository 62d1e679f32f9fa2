"""Makes `fork` wait for work that a child could not take over half done.

Only the forking thread lives on in the child, so a lock that another thread held stays locked for
ever. Ours could be made anew, but not the one that Python holds on a module while importing it.
"""

import logging  # noqa: F401  Its own hook takes a lock that the work may need, so it must run last.
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_entrance = threading.RLock()
_at_work: "set[threading.RLock]" = set()


@contextmanager
def postponed() -> Iterator[None]:
    """Any number of threads may be inside at once. It must not be nested."""
    with (own := threading.RLock()):
        with _entrance:
            _at_work.add(own)
        try:
            yield
        finally:
            _at_work.discard(own)


def _wait_for_others() -> None:
    _entrance.acquire()
    for lock in _at_work.copy():
        with lock:
            pass


# Hooks that run before a fork run in the reverse order of their registration.
os.register_at_fork(
    before=_wait_for_others, after_in_parent=_entrance.release, after_in_child=_entrance.release
)
