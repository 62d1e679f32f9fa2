"""The jobs that wait for a worker, and the memory budget that their decoding shares."""

import asyncio
import itertools
import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from convlet_service.core.version import Version
from convlet_service.errors import Refusal, megabytes
from convlet_service.ipc.messages import Done, Task, Unload, Warm
from convlet_service.ipc.wire import Payload
from convlet_service.system import MIB


@dataclass(eq=False)
class Job:
    version: Version
    task: Task[Any]
    payload: bytes | bytearray | memoryview = b""
    slot: int | None = None  # the one worker that may run it
    deadline: float = math.inf  # on the monotonic clock
    made: int = field(default_factory=itertools.count().__next__)  # the order of arrival
    borrows: int = 0  # of the budget's shared part
    lost_workers: int = 0
    requests: int = 1  # more in a job that `grouping.py` has made of several
    alone: bool = False  # it has failed in such a group
    waited: float = 0.0
    queued_at: float = 0.0
    reply: asyncio.Future[tuple[Done, Payload] | Refusal] = field(default_factory=asyncio.Future)

    def start(self) -> None:
        self.waited += time.monotonic() - self.queued_at

    def finish(self, outcome: tuple[Done, Payload] | Refusal) -> None:
        if not self.reply.done():
            self.reply.set_result(outcome)


class Queue:
    """First come, first served, except that small images pass one that waits for memory.

    Each worker has an allowance that covers ordinary photos, so those are sent only once. A worker
    that reads a larger need in an image's header hands the job back, to borrow the difference.
    """

    def __init__(self, budget: int, workers: int) -> None:
        self.allowance = min(16 * MIB, budget // (4 * workers))
        self._shared = budget - workers * self.allowance
        self.borrowed = 0
        self._jobs: deque[Job] = deque()

    def __len__(self) -> int:
        return sum(job.requests for job in list(self._jobs))  # a scrape's thread asks too

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def __iter__(self) -> Iterator[Job]:
        return iter(self._jobs)

    def add(self, job: Job, first: bool = False) -> None:
        job.queued_at = time.monotonic()
        (self._jobs.appendleft if first else self._jobs.append)(job)

    def put_back(self, job: Job) -> None:
        """For one that left the queue, but has gone on waiting."""
        if not job.reply.done():
            self._jobs.appendleft(job)

    def first_plain(self) -> Job | None:
        """The first job, if it is a request that needs no more than the allowance."""
        job = self._jobs[0] if self._jobs else None
        if not job or job.borrows or job.reply.done() or isinstance(job.task, Warm | Unload):
            return None
        return job

    def discard(self, job: Job) -> None:
        if job in self._jobs:
            self._jobs.remove(job)

    def take(self, idle: Sequence[int]) -> tuple[Job, int] | None:
        """The next job that one of these workers can run, and that worker."""
        large_one_waits = False
        for job in self._jobs:
            if job.borrows and (large_one_waits or self.borrowed + job.borrows > self._shared):
                large_one_waits = True
            elif not job.reply.done() and (job.slot is None or job.slot in idle):
                self._jobs.remove(job)
                self.borrowed += job.borrows
                job.start()
                # The worker that ran last has the warmest caches.
                return job, idle[-1] if job.slot is None else job.slot
        return None

    def release(self, job: Job) -> None:
        self.borrowed -= job.borrows

    def ask_for_memory(self, job: Job, needed: int) -> None:
        if needed <= self.allowance + self._shared:
            job.borrows = needed - self.allowance
            return self.add(job, first=True)
        sentence = (
            f"Decoding this needs about {megabytes(needed)} of memory, and the server can spare "
            f"{megabytes(self.allowance + self._shared)}. "
            "Send a smaller image, or raise CONVLET_DECODE_MEMORY."
        )
        job.finish(Refusal("image_too_large", sentence))
