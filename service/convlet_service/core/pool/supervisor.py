"""Keeps one worker process in each slot, and hands them the queue's jobs."""

import asyncio
import os
from contextlib import suppress

from convlet.errors import ConvletError
from convlet.system import choose_cores
from convlet_service.core.models.version import Version
from convlet_service.core.pool.queue import Job, Queue
from convlet_service.errors import Refusal, megabytes
from convlet_service.ipc.child import Child, ChildLost
from convlet_service.ipc.messages import Limits, Load, NeedsMemory, Order, Task, Unload, Warm
from convlet_service.ipc.wire import Frame
from convlet_service.logs import fields, log
from convlet_service.settings import Settings

_START_SECONDS = 120  # a board's first start, from a slow card and without bytecode


class Pool:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._cores, reason = choose_cores()
        self.size = settings.workers or self._cores
        self.queue = Queue(settings.decode_memory, self.size)
        self.busy = self.restarts = 0
        self.children: dict[int, Child] = {}
        self._idle: dict[int, asyncio.Future[Job | None]] = {}
        self._retiring: dict[Version, asyncio.Task[None]] = {}
        self.isa = ""  # known once a worker has started
        log.info(
            f"{self.size} workers {'as set, ' if settings.workers else ''}"
            f"for {self._cores} usable cores: {reason}. Decoding may use "
            f"{megabytes(settings.decode_memory)}, uploads {megabytes(settings.queue_bytes)}.",
            extra=fields(workers=self.size, cores=self._cores),
        )

    def supervisors(self) -> list[asyncio.Task[None]]:
        return [asyncio.create_task(self._supervise(slot)) for slot in range(self.size)]

    def check_room(self) -> None:
        if len(self.queue) + self.busy >= self._settings.queue_length + self.size:
            sentence = f"The queue is full, with {len(self.queue)} requests waiting. Try again."
            raise Refusal("overloaded", sentence)

    async def run(self, job: Job) -> Frame:
        """A job that is cancelled or finished by someone else while it waits is never run."""
        self.queue.add(job, first=isinstance(job.task, Warm | Unload))
        self._dispatch()
        try:
            outcome = await job.reply
        finally:
            job.payload = b""
            self.queue.discard(job)
            self._dispatch()
        if isinstance(outcome, Refusal):
            raise Refusal(outcome.code, outcome.sentence)  # a new one leaves no cycle with the job
        return outcome

    async def run_everywhere(self, version: Version, task: Task) -> None:
        """On one worker after the other, so that the rest keep serving."""
        for slot in range(self.size) if version.slot is None else [version.slot]:
            await self.run(Job(version, task, slot=slot))

    def retire(self, version: Version) -> None:
        """Frees a version as soon as the requests that hold it have their answers."""

        async def unload() -> None:
            await version.unused.wait()
            with suppress(Refusal):
                await self.run_everywhere(version, Unload())
            os.close(version.plan)
            self._retiring.pop(version)

        self._retiring[version] = asyncio.create_task(unload())

    def _dispatch(self) -> None:
        while self._idle and self.queue and (taken := self.queue.take(list(self._idle))):
            job, slot = taken
            self.busy += 1
            self._idle.pop(slot).set_result(job)

    async def _supervise(self, slot: int) -> None:
        def wake_if_idle() -> None:
            if idle := self._idle.pop(slot, None):
                idle.set_result(None)

        limits = Limits(self._settings.max_pixels, self._settings.max_batch)
        while True:
            started, fault = False, "ended"
            try:
                child = self.children[slot] = Child("convlet_service.children.worker", wake_if_idle)
                async with asyncio.timeout(_START_SECONDS):
                    self.isa = (await child.call(Frame(limits))).message
                started = True
                await self._feed(slot, child)
            except TimeoutError:
                fault = "was stuck"
            except (ChildLost, OSError) as error:
                fault = f"failed: {error}" if isinstance(error, OSError) else fault
            finally:
                self._idle.pop(slot, None)
                ending = await self.children.pop(slot).stop() if slot in self.children else ""
            self.restarts += 1
            log.warning(f"Worker {slot} {fault} ({ending}) and is being replaced.")
            if not self.isa:
                raise ConvletError(f"a worker could not start ({ending}). See its error above.")
            await asyncio.sleep(0 if started else 0.5)

    async def _feed(self, slot: int, child: Child) -> None:
        loaded: set[int] = set()
        while child.alive:
            next_job = self._idle[slot] = asyncio.Future()
            self._dispatch()
            if not (job := await next_job):
                return
            try:
                try:
                    async with asyncio.timeout(self._settings.worker_timeout):
                        reply = await self._work(child, loaded, job)
                finally:
                    self.busy -= 1
                    self.queue.release(job)
            except (ChildLost, OSError) as error:
                self._retry(job, error)
                raise
            if isinstance(reply.message, NeedsMemory) and not job.reply.done():
                self.queue.ask_for_memory(job, reply.message.size)
            else:
                job.finish(reply.message if isinstance(reply.message, Refusal) else reply)
            del job, next_job, reply  # an idle worker keeps no answer alive

    async def _work(self, child: Child, loaded: set[int], job: Job) -> Frame:
        version = job.version
        if isinstance(job.task, Unload):
            loaded.discard(version.key)
        elif version.key not in loaded:
            reply = await child.call(
                Frame(Load(version.key, version.prepared), b"", [version.plan])
            )
            if isinstance(reply.message, Refusal):
                return reply
            loaded.add(version.key)
            version.adapter = reply.message
        if job.reply.done():
            return Frame(None)
        # Every core for a lone request, and one each when all workers are wanted.
        threads = max(1, self._cores // min(self.size, self.busy + len(self.queue)))
        order = Order(version.key, job.task, threads, self.queue.allowance + job.borrows)
        return await child.call(Frame(order, job.payload))

    def _retry(self, job: Job, error: Exception) -> None:
        job.lost_workers += not (isinstance(error, ChildLost) and error.innocent)
        if job.lost_workers < 2 and not job.reply.done():
            self.queue.add(job, first=True)
        elif isinstance(error, TimeoutError):
            sentence = f"A worker took over {self._settings.worker_timeout:g} s on this, twice."
            job.finish(Refusal("deadline_exceeded", sentence))
        else:
            job.finish(Refusal("worker_failed", "Two workers in turn ended while running this."))
        self._dispatch()
