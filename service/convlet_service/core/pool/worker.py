"""One worker process as the front sees it: its models, its job, and the job that comes next."""

import asyncio
from collections.abc import Callable
from typing import Any

from convlet_service.core.pool.queue import Job
from convlet_service.core.version import Version
from convlet_service.errors import Refusal
from convlet_service.ipc.child import Child, ChildLost
from convlet_service.ipc.messages import (
    ClassifyEach,
    Done,
    Failed,
    Load,
    Loaded,
    NeedsMemory,
    NextImage,
    Order,
    PlanDamaged,
    Start,
    Started,
    Unload,
    Warm,
)
from convlet_service.ipc.tickets import Tickets
from convlet_service.ipc.wire import Frame, Payload

Outcome = tuple[Done, Payload] | NeedsMemory | Refusal
_LARGEST_GROUP = 16
# A group has one image's time limit, so that a stuck member leaves the others time to run again.
# A model whose image takes more than this part of the limit, on all idle cores, runs in no group.
_SLOW = 32
_START_SECONDS = 120  # a board's first start, from a slow card and without bytecode


class Worker:
    def __init__(self, start: Start, timeout: float, on_exit: Callable[[], None]) -> None:
        self.slot, self._start, self._timeout = start.slot, start, timeout
        self._tickets = Tickets()
        self.child = Child("convlet_service.children.worker", start.max_answer, on_exit)
        self._loaded: dict[int, tuple[int, int]] = {}  # by version's key, its plan's stamp
        self._last_sent = -1  # that job's `made`
        self.next_job: Job | None = None  # sent ahead, so that it starts without the front's help
        self.takes_next = False  # true at most once during a job, so nothing piles up in its socket

    async def start(self, core_locks: int) -> str:
        """Gives the instruction set."""
        self.child.send(Frame(self._start, descriptors=[self._tickets.tray.fileno(), core_locks]))
        async with asyncio.timeout(_START_SECONDS):
            started: Started = (await self.child.receive(Started))[0]
        return started.isa

    async def stop(self) -> str:
        self._tickets.close()
        return await self.child.stop()

    def _has(self, version: Version) -> bool:
        return self._loaded.get(version.key) == version.plan_stamp()

    async def load_for(self, job: Job) -> Refusal | None:
        version = job.version
        if isinstance(job.task, Unload):
            self._loaded.pop(version.key, None)
        elif not (version.damage or self._has(version)):
            stamp, self._last_sent = version.plan_stamp(), job.made
            self.child.send(Frame(Load(version.key, version.prepared), descriptors=[version.plan]))
            match (await self._receive(Loaded, PlanDamaged, Failed))[0]:
                case Loaded(adapter, group):
                    self._loaded[version.key], version.adapter = stamp, adapter
                    version.group = min(max(group, 1), _LARGEST_GROUP)
                case PlanDamaged(sentence):
                    version.damage = sentence
                case Failed(code, sentence):
                    return Refusal(code, sentence)
        return None if isinstance(job.task, Unload) else version.refusal()

    def send(self, job: Job, threads: int, memory: int, ticket: int = 0) -> None:
        if job.version.prepared.device != "cpu":
            threads = 1  # it would only keep cores from other workers
        order = Order(job.version.key, job.task, threads, memory, job.deadline, ticket)
        self._last_sent = job.made
        self.child.send(Frame(order, job.payload))

    def send_ahead(self, job: Job, threads: int, memory: int) -> bool:
        if not (self._has(job.version) and (ticket := self._tickets.issue())):
            return False
        self.next_job, self.takes_next = job, False
        self.send(job, threads, memory, ticket)
        return True

    def never_read(self, job: Job, error: Exception) -> bool:
        """Whether it ended with this job's frame unread, so that the job is not to blame."""
        return isinstance(error, ChildLost) and error.innocent and self._last_sent == job.made

    def take_back(self) -> Job | None:
        """The job that was sent ahead, unless the worker has started on it."""
        if not (self.next_job and self._tickets.take_back_last()):
            return None
        job, self.next_job = self.next_job, None
        return job

    async def outcome(self, job: Job) -> Outcome:
        images = job.version.group if isinstance(job.task, ClassifyEach) else 1
        for _ in range(self._start.max_batch):
            expected = job.task.reply, NextImage, NeedsMemory, Failed
            message, payload = await self._receive(*expected, images=images)
            match message:
                case Done():
                    if isinstance(job.task, Warm):
                        job.version.slow = message.stages.inference > self._timeout / _SLOW
                    return message, payload
                case NeedsMemory():
                    return message
                case Failed(code, sentence):
                    return Refusal(code, sentence)
        raise ChildLost("went on past the end of its batch")

    async def _receive(self, *expected: type, images: int = 1) -> tuple[Any, Payload]:
        async with asyncio.timeout(self._timeout * images):
            return await self.child.receive(*expected)
