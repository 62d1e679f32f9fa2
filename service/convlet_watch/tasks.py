"""A changing set of tasks that are meant to run for ever."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from convlet_service.logs import log

Work = Callable[[], Coroutine[Any, Any, None]]

_PAUSE_AFTER_FAULT = 5  # seconds


class Tasks:
    def __init__(self) -> None:
        self._running: dict[object, asyncio.Task[None]] = {}
        self._ending: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *error: object) -> None:
        self.keep_running({})
        await asyncio.gather(*self._ending, return_exceptions=True)

    def keep_running(self, work: Mapping[object, Work]) -> None:
        """Cancels the tasks whose keys have gone, and starts one for each new key."""
        for key in self._running.keys() - work.keys():
            task = self._running.pop(key)
            task.cancel()
            self._ending.add(task)
            task.add_done_callback(self._ending.discard)
        for key in work.keys() - self._running.keys():
            self._running[key] = asyncio.create_task(
                _restart_on_failure(work[key], set(self._ending))
            )


async def _restart_on_failure(work: Work, predecessors: set[asyncio.Task[None]]) -> None:
    if predecessors:  # they may still hold a device, or be disconnecting from the broker
        await asyncio.wait(predecessors)
    while True:
        try:
            await work()
        except Exception:
            log.exception("A part has failed unexpectedly, and is started again.")
        await asyncio.sleep(_PAUSE_AFTER_FAULT)
