"""Lets the front send a busy worker its next order, and still take that order back.

The order's ticket waits in a socket that both can read. Whoever reads it first has the order.
"""

import socket
from contextlib import suppress

_SIZE = 8


class Tickets:
    """The front's side."""

    def __init__(self) -> None:
        self._slot, self.tray = socket.socketpair(type=socket.SOCK_DGRAM)
        self._last = 0

    def issue(self) -> int:
        """Gives 0 if there is no room, which only a broken worker brings about."""
        self._last += 1
        with suppress(OSError):
            self._slot.send(self._last.to_bytes(_SIZE), socket.MSG_DONTWAIT)
            return self._last
        return 0

    def take_back_last(self) -> bool:
        """Fails if the worker has claimed it, or has yet to claim the one before."""
        is_next = _read(self.tray, socket.MSG_PEEK) == self._last
        return is_next and _read(self.tray) == self._last

    def close(self) -> None:
        self._slot.close()
        self.tray.close()


class Claims:
    """The worker's side."""

    def __init__(self, descriptor: int) -> None:
        self._tray = socket.socket(fileno=descriptor)
        self._held = 0

    def claim(self, ticket: int) -> bool:
        """Where this one was taken back, a later one may lie there. That is kept for its order."""
        if self._held < ticket:
            self._held = _read(self._tray)
        return self._held == ticket


def _read(tray: socket.socket, flags: int = 0) -> int:
    try:
        return int.from_bytes(tray.recv(_SIZE, flags | socket.MSG_DONTWAIT))
    except OSError:
        return 0
