"""Limits how many messages are read at once, since gRPC reveals a size only after reading."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from convlet_service.errors import RequestError

_GRACE_SECONDS = 2  # seconds that a message may keep its turn while others wait


class ReadLimiter:
    def __init__(self, turns: int, most_waiting: int) -> None:
        self._turns, self._most_waiting = asyncio.Semaphore(turns), most_waiting
        self._waiting = 0
        self._reading: dict[asyncio.Timeout, float] = {}  # since when; the oldest first

    @property
    def full(self) -> bool:
        return self._turns.locked()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Waits for a turn to read. Raises `overloaded` if too many wait or the read is slow."""
        if self.full and self._waiting >= self._most_waiting:
            raise RequestError("overloaded", "Too many messages are arriving at once. Try again.")
        self._waiting += 1
        try:
            if self.full:
                self._set_deadlines()
            await self._turns.acquire()
        finally:
            self._waiting -= 1
        limit = asyncio.timeout(None)
        try:
            async with limit:
                self._reading[limit] = asyncio.get_running_loop().time()
                self._set_deadlines()
                yield
        except TimeoutError:
            message = "The message came too slowly while others waited. Try again."
            raise RequestError("overloaded", message) from None
        finally:
            del self._reading[limit]
            self._turns.release()

    def _set_deadlines(self) -> None:
        """For each waiting call, gives one of the oldest readers a deadline to finish by."""
        for place, (limit, since) in enumerate(self._reading.items()):
            when = since + _GRACE_SECONDS if place < self._waiting else None
            if when != limit.when() and not limit.expired():
                limit.reschedule(when)
