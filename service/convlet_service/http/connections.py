"""Limits the number of connections and the memory that they hold, since anybody may open one.

This is what bounds the cost of clients without the API key (96 MiB, in docs/serving.md). Their
bodies are discarded as they arrive. Headers, pipelined requests and unread scrapes may hold
`MAX_HELD` together. The rest is the connections themselves, and grows with their limit.
"""

from collections.abc import Callable
from typing import Protocol

from starlette.types import Scope

from convlet_service.system import MIB

MAX_HELD = 24 * MIB


class Connection(Protocol):
    @property
    def awaits_response(self) -> bool: ...

    def drop(self) -> None: ...


class Connections:
    """Makes room by dropping the longest-idle connection, or the one that holds the most bytes.

    A connection that is waiting for its response is never dropped as idle.
    """

    def __init__(self, most: int, idle_timeout: float, wants_body: Callable[[Scope], bool]) -> None:
        self.idle_timeout = idle_timeout  # seconds, for a client that neither sends nor reads
        self.wants_body = wants_body  # the bodies of other requests are never kept
        self._most = most
        self._held: dict[Connection, int] = {}  # bytes; the one heard from last comes last
        self._total = 0

    def add(self, connection: Connection) -> None:
        self._held[connection] = 0
        if len(self._held) > self._most:
            self._drop(next(found for found in self._held if not found.awaits_response))

    def remove(self, connection: Connection) -> None:
        self._total -= self._held.pop(connection, 0)

    def report(self, connection: Connection, held: int) -> None:
        """Records the bytes of a connection's headers, pipelined requests and unread scrapes."""
        if connection in self._held:
            self._total += held - self._held.pop(connection)
            self._held[connection] = held
        while self._total > MAX_HELD:
            self._drop(max(self._held, key=self._held.__getitem__))

    def _drop(self, connection: Connection) -> None:
        self.remove(connection)
        connection.drop()
