"""Bounds how many messages arrive at once, since gRPC tells none's size before it is whole."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from convlet_service.errors import Refusal

_PATIENCE = 2  # seconds that a message may keep its turn while others wait


class Readers:
    def __init__(self, turns: int, most_waiting: int) -> None:
        self._turns, self._most_waiting = asyncio.Semaphore(turns), most_waiting
        self._waiting = 0
        self._reading: dict[asyncio.Timeout, float] = {}  # since when; the oldest first

    @property
    def full(self) -> bool:
        return self._turns.locked()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        if self.full and self._waiting >= self._most_waiting:
            raise Refusal("overloaded", "Too many messages are arriving at once. Try again.")
        self._waiting += 1
        try:
            if self.full:
                self._hurry()
            await self._turns.acquire()
        finally:
            self._waiting -= 1
        limit = asyncio.timeout(None)
        try:
            async with limit:
                self._reading[limit] = asyncio.get_running_loop().time()
                self._hurry()
                yield
        except TimeoutError:
            sentence = "The message came too slowly while others waited. Try again."
            raise Refusal("overloaded", sentence) from None
        finally:
            del self._reading[limit]
            self._turns.release()

    def _hurry(self) -> None:
        """For each call that waits, one of the oldest readers has to end soon or give way."""
        for place, (limit, since) in enumerate(self._reading.items()):
            when = since + _PATIENCE if place < self._waiting else None
            if when != limit.when() and not limit.expired():
                limit.reschedule(when)
