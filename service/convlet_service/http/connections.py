"""Bounds what all connections hold together, since anybody may open one."""

from collections.abc import Callable
from typing import Protocol

from starlette.types import Scope

from convlet_service.system import MIB

MAX_HELD = 24 * MIB


class Connection(Protocol):
    @property
    def is_served(self) -> bool: ...

    def drop(self) -> None: ...


class Connections:
    """Makes room by dropping the quietest or the greediest, so that neither can shut others out."""

    def __init__(self, most: int, patience: float, wants_body: Callable[[Scope], bool]) -> None:
        self.patience = patience  # seconds, for a client that neither sends nor reads
        self.wants_body = wants_body  # the bodies of other requests are never kept
        self._most = most
        self._held: dict[Connection, int] = {}  # bytes; the one heard from last comes last
        self._total = 0

    def add(self, connection: Connection) -> None:
        self._held[connection] = 0
        if len(self._held) > self._most:
            self._drop(next(found for found in self._held if not found.is_served))

    def remove(self, connection: Connection) -> None:
        self._total -= self._held.pop(connection, 0)

    def report(self, connection: Connection, held: int) -> None:
        """`held` counts heads, pipelined requests and scrapes. Uploads have their own budget."""
        if connection in self._held:
            self._total += held - self._held.pop(connection)
            self._held[connection] = held
        while self._total > MAX_HELD:
            self._drop(max(self._held, key=self._held.__getitem__))

    def _drop(self, connection: Connection) -> None:
        self.remove(connection)
        connection.drop()
