"""The front end's handle on one worker process: its loaded models, its job and its next job."""

import asyncio
from collections.abc import Callable
from typing import Any

from convlet_service.core.pool.queue import Job
from convlet_service.core.version import ModelVersion
from convlet_service.errors import RequestError
from convlet_service.ipc.child import Child, ChildLost
from convlet_service.ipc.messages import (
    ClassifyRegions,
    Failed,
    Load,
    Loaded,
    NeedsMemory,
    NextImage,
    Order,
    PlanDamaged,
    Start,
    Started,
    TaskReply,
    Unload,
    Warm,
)
from convlet_service.ipc.tickets import Tickets
from convlet_service.ipc.wire import Packet, Payload

JobOutcome = tuple[TaskReply, Payload] | NeedsMemory | RequestError
_LARGEST_GROUP = 16
# A group has one image's time limit, so that a stuck member leaves the others time to run again.
# A model is never grouped if one image, on all idle cores, takes over 1 / _SLOW of that limit.
_SLOW = 32
_START_SECONDS = 120  # a board's first start, from a slow card and without bytecode


class WorkerHandle:
    def __init__(self, start: Start, timeout: float, on_exit: Callable[[], None]) -> None:
        self.slot, self._start, self._timeout = start.slot, start, timeout
        self._tickets = Tickets()
        self.child = Child("convlet_service.children.worker", start.max_answer, on_exit)
        self._loaded: dict[int, tuple[int, int]] = {}  # each version's plan stamp, by its key
        self._last_sent = -1  # that job's `sequence`
        self.next_job: Job | None = None  # sent ahead, so that it starts without a round trip
        self.takes_next = False  # set once per job, so at most one job waits in its socket

    async def start(self, core_locks: int) -> str:
        """Waits for the process to start, and returns the instruction set of its kernels."""
        descriptors = [self._tickets.receiver.fileno(), core_locks]
        self.child.send(Packet(self._start, descriptors=descriptors))
        async with asyncio.timeout(_START_SECONDS):
            started: Started = (await self.child.receive(Started))[0]
        return started.isa

    async def stop(self) -> str:
        self._tickets.close()
        return await self.child.stop()

    def _has(self, version: ModelVersion) -> bool:
        return self._loaded.get(version.key) == version.plan_stamp()

    async def load_for(self, job: Job) -> RequestError | None:
        """Has the worker load the job's model if it needs to. Returns the error if it cannot."""
        version = job.version
        if isinstance(job.task, Unload):
            self._loaded.pop(version.key, None)
        elif not (version.damage or self._has(version)):
            stamp, self._last_sent = version.plan_stamp(), job.sequence
            self.child.send(Packet(Load(version.key, version.prepared), descriptors=[version.plan]))
            match (await self._receive(Loaded, PlanDamaged, Failed))[0]:
                case Loaded(adapter, group):
                    self._loaded[version.key], version.adapter = stamp, adapter
                    version.group = min(max(group, 1), _LARGEST_GROUP)
                case PlanDamaged(message):
                    version.damage = message
                case Failed(code, message):
                    return RequestError(code, message)
        return None if isinstance(job.task, Unload) else version.error()

    def send(self, job: Job, threads: int, memory: int, ticket: int = 0) -> None:
        if job.version.prepared.device != "cpu":
            threads = 1  # it would only keep cores from other workers
        order = Order(job.version.key, job.task, threads, memory, job.deadline, ticket)
        self._last_sent = job.sequence
        self.child.send(Packet(order, job.payload))

    def send_ahead(self, job: Job, threads: int, memory: int) -> bool:
        if not (self._has(job.version) and (ticket := self._tickets.issue())):
            return False
        self.next_job, self.takes_next = job, False
        self.send(job, threads, memory, ticket)
        return True

    def never_read(self, job: Job, error: Exception) -> bool:
        """Whether the worker died before reading this job, so that the job is not to blame."""
        return (
            isinstance(error, ChildLost) and error.left_unread and self._last_sent == job.sequence
        )

    def take_back(self) -> Job | None:
        """Withdraws and returns the job that was sent ahead, unless the worker has started it."""
        if not (self.next_job and self._tickets.take_back_last()):
            return None
        job, self.next_job = self.next_job, None
        return job

    async def outcome(self, job: Job) -> JobOutcome:
        """Waits for the reply to a job. Each `NextImage` message restarts the time limit."""
        images = job.version.group if isinstance(job.task, ClassifyRegions) else 1
        for _ in range(self._start.max_batch):
            expected = job.task.reply, NextImage, NeedsMemory, Failed
            reply, payload = await self._receive(*expected, images=images)
            match reply:
                case TaskReply():
                    if isinstance(job.task, Warm):
                        job.version.slow = reply.stages.inference > self._timeout / _SLOW
                    return reply, payload
                case NeedsMemory():
                    return reply
                case Failed(code, message):
                    return RequestError(code, message)
        raise ChildLost("went on past the end of its batch")

    async def _receive(self, *expected: type, images: int = 1) -> tuple[Any, Payload]:
        async with asyncio.timeout(self._timeout * images):
            return await self.child.receive(*expected)
