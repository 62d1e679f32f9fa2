"""Lets the front end send a busy worker its next order, and still withdraw that order.

Each order that is sent ahead has a numbered ticket, which waits in a socket that both processes can
read. If the worker reads the ticket first, it runs the order. If the front end does, the worker
skips the order.
"""

import socket
from contextlib import suppress

_SIZE = 8


class Tickets:
    """The front end's side."""

    def __init__(self) -> None:
        self._sender, self.receiver = socket.socketpair(type=socket.SOCK_DGRAM)
        self._last = 0

    def issue(self) -> int:
        """Returns a new ticket, or 0 if the socket is full, which only a broken worker causes."""
        self._last += 1
        with suppress(OSError):
            self._sender.send(self._last.to_bytes(_SIZE), socket.MSG_DONTWAIT)
            return self._last
        return 0

    def take_back_last(self) -> bool:
        """Withdraws the newest ticket. Fails if it is claimed, or if an older one is unclaimed."""
        is_next = _read(self.receiver, socket.MSG_PEEK) == self._last
        return is_next and _read(self.receiver) == self._last

    def close(self) -> None:
        self._sender.close()
        self.receiver.close()


class Claims:
    """The worker's side."""

    def __init__(self, descriptor: int) -> None:
        self._receiver = socket.socket(fileno=descriptor)
        self._held = 0

    def claim(self, ticket: int) -> bool:
        """Whether to run this ticket's order.

        If the ticket was withdrawn, this may read a later one instead, which is kept for its order.
        """
        if self._held < ticket:
            self._held = _read(self._receiver)
        return self._held == ticket


def _read(receiver: socket.socket, flags: int = 0) -> int:
    try:
        return int.from_bytes(receiver.recv(_SIZE, flags | socket.MSG_DONTWAIT))
    except OSError:
        return 0
