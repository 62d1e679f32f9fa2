"""The jobs that wait for a worker, and the memory budget that their decoding shares."""

import asyncio
import itertools
import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from convlet_service.core.version import ModelVersion
from convlet_service.errors import RequestError, megabytes
from convlet_service.ipc.messages import Task, TaskReply, Unload, Warm
from convlet_service.ipc.wire import Payload
from convlet_service.system import MIB


@dataclass(eq=False)
class Job:
    """A task that waits for a worker or runs on one. A batch request makes several."""

    version: ModelVersion
    task: Task[Any]
    payload: bytes | bytearray | memoryview = b""
    slot: int | None = None  # if set, only this worker may run it
    deadline: float = math.inf  # on the monotonic clock
    sequence: int = field(default_factory=itertools.count().__next__)  # the order of arrival
    extra_memory: int = 0  # bytes to borrow from the shared part of the decoding budget
    lost_workers: int = 0  # how many crashed or hung while running it
    requests: int = 1  # more than 1 in a group: see `grouping.py`
    alone: bool = False  # it has failed in a group, and must not join another
    waited: float = 0.0
    queued_at: float = 0.0
    reply: asyncio.Future[tuple[TaskReply, Payload] | RequestError] = field(
        default_factory=asyncio.Future
    )

    def start(self) -> None:
        self.waited += time.monotonic() - self.queued_at

    def finish(self, outcome: tuple[TaskReply, Payload] | RequestError) -> None:
        if not self.reply.done():
            self.reply.set_result(outcome)


class Queue:
    """First come, first served, except that small images overtake one that waits for memory.

    CONVLET_DECODE_MEMORY is divided into an allowance for each worker, which covers ordinary
    photos, and a shared remainder. If an image's header shows that it needs more than the
    allowance, the worker hands the job back. It is sent again once it can borrow the difference.
    """

    def __init__(self, budget: int, workers: int) -> None:
        self.allowance = min(16 * MIB, budget // (4 * workers))
        self._shared = budget - workers * self.allowance
        self.borrowed = 0
        self._jobs: deque[Job] = deque()

    def __len__(self) -> int:
        return sum(job.requests for job in list(self._jobs))  # a copy, for the scrape's thread

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def __iter__(self) -> Iterator[Job]:
        return iter(self._jobs)

    def add(self, job: Job, first: bool = False) -> None:
        job.queued_at = time.monotonic()
        (self._jobs.appendleft if first else self._jobs.append)(job)

    def put_back(self, job: Job) -> None:
        """Returns a job that was sent ahead but never started. Its waiting time keeps running."""
        if not job.reply.done():
            self._jobs.appendleft(job)

    def first_ordinary(self) -> Job | None:
        """The first job, if it is a client's and needs no more than a worker's allowance."""
        job = self._jobs[0] if self._jobs else None
        if not job or job.extra_memory or job.reply.done() or isinstance(job.task, Warm | Unload):
            return None
        return job

    def discard(self, job: Job) -> None:
        if job in self._jobs:
            self._jobs.remove(job)

    def take(self, idle: Sequence[int]) -> tuple[Job, int] | None:
        """Removes the next job that one of the `idle` slots can run. Returns it and that slot."""
        large_one_waits = False
        for job in self._jobs:
            if job.extra_memory and (
                large_one_waits or self.borrowed + job.extra_memory > self._shared
            ):
                large_one_waits = True
            elif not job.reply.done() and (job.slot is None or job.slot in idle):
                self._jobs.remove(job)
                self.borrowed += job.extra_memory
                job.start()
                # The worker that ran last has the warmest caches.
                return job, idle[-1] if job.slot is None else job.slot
        return None

    def release(self, job: Job) -> None:
        self.borrowed -= job.extra_memory

    def ask_for_memory(self, job: Job, needed: int) -> None:
        """Queues a job again to wait for `needed` bytes, or fails it if they can never be had."""
        if needed <= self.allowance + self._shared:
            job.extra_memory = needed - self.allowance
            return self.add(job, first=True)
        message = (
            f"Decoding this needs about {megabytes(needed)} of memory, and the server can spare "
            f"{megabytes(self.allowance + self._shared)}. "
            "Send a smaller image, or raise CONVLET_DECODE_MEMORY."
        )
        job.finish(RequestError("image_too_large", message))
