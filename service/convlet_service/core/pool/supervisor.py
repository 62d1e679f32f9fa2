"""Keeps one worker process alive in each slot, and hands the queued jobs to them."""

import asyncio
import os
from contextlib import suppress

from convlet.errors import ConvletError
from convlet.system.cores import choose_cores
from convlet.system.memory import usable_memory
from convlet_service import system
from convlet_service.core.pool.grouping import group_first
from convlet_service.core.pool.queue import Job, Queue
from convlet_service.core.pool.worker import JobOutcome, WorkerHandle
from convlet_service.core.version import ModelVersion
from convlet_service.errors import RequestError, megabytes
from convlet_service.ipc.child import ChildLost
from convlet_service.ipc.messages import NeedsMemory, Start, Task, TaskReply, Unload, Warm
from convlet_service.ipc.wire import Payload
from convlet_service.logs import fields, log
from convlet_service.settings import Settings

# A worker needs about a quarter of this. The rest is its share of the budgets and the models.
_MEMORY_PER_WORKER = 128 * system.MIB


class WorkerPool:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._cores, reason = choose_cores()
        affordable = max(1, usable_memory() // _MEMORY_PER_WORKER)
        self.size = settings.workers or min(self._cores, affordable)
        self.queue = Queue(settings.decode_memory, self.size)
        self.busy = self.restarts = 0
        self.isa = ""  # known once a worker has started
        self._workers: dict[int, WorkerHandle] = {}
        self._idle: dict[int, asyncio.Future[Job | None]] = {}
        self._retiring: set[asyncio.Task[None]] = set()
        self._core_locks = system.empty_file()
        why = ""
        if settings.workers or self.size < self._cores:
            why = "as set, " if settings.workers else f"within {megabytes(usable_memory())}, "
        log.info(
            f"{self.size} workers {why}for {self._cores} usable cores: {reason}. Decoding may use "
            f"{megabytes(settings.decode_memory)}, uploads {megabytes(settings.queue_bytes)}.",
            extra=fields(workers=self.size, cores=self._cores),
        )

    @property
    def waiting(self) -> int:
        sent_ahead = [worker.next_job for worker in list(self._workers.values())]
        return len(self.queue) + sum(job.requests for job in sent_ahead if job)

    def pids(self) -> list[int]:
        return [worker.child.pid for worker in list(self._workers.values())]

    def supervisors(self) -> list[asyncio.Task[None]]:
        return [asyncio.create_task(self._supervise(slot)) for slot in range(self.size)]

    def max_batch_jobs(self, version: ModelVersion) -> int:
        """How many jobs of one batch may be running or queued: two groups for each worker."""
        waiting = self.size * (2 * version.group - 1)
        return self.size + min(waiting, self._settings.queue_length // 4)

    def check_room(self) -> None:
        """Raises `overloaded` if the queue is full."""
        if self.waiting + self.busy >= self._settings.queue_length + self.size:
            message = f"The queue is full, with {self.waiting} requests waiting. Try again."
            raise RequestError("overloaded", message)

    async def run(self, job: Job) -> tuple[TaskReply, Payload]:
        """Queues a job and waits for it. If cancelled or finished while queued, it never runs."""
        self.queue.add(job, first=isinstance(job.task, Warm | Unload))
        self._dispatch()
        try:
            outcome = await job.reply
        finally:
            self._forget(job)
        if isinstance(outcome, RequestError):
            raise RequestError(outcome.code, outcome.message)  # a copy avoids a reference cycle
        return outcome

    async def run_everywhere(self, version: ModelVersion, task: Task[TaskReply]) -> None:
        """Runs a task on each worker in turn, so that the others keep serving."""
        for slot in range(self.size) if version.slot is None else [version.slot]:
            await self.run(Job(version, task, slot=slot))

    def retire(self, version: ModelVersion) -> None:
        """Frees a version as soon as the requests that hold it have their answers."""

        async def unload() -> None:
            await version.unused.wait()
            for slot in range(self.size):
                with suppress(RequestError):  # replacing a failed worker frees it too
                    await self.run(Job(version, Unload(), slot=slot))
            os.close(version.plan)

        self._retiring.add(task := asyncio.create_task(unload()))
        task.add_done_callback(self._retiring.discard)

    def _forget(self, job: Job) -> None:
        """Removes a finished job from wherever it may still be waiting."""
        job.payload = b""
        self.queue.discard(job)
        for worker in self._workers.values():
            if worker.next_job is job:
                worker.take_back()
        self._dispatch()

    def _dispatch(self) -> None:
        """Gives each idle worker a job, and then sends each busy worker its next one.

        A job that was sent ahead is taken back if another worker can start it sooner.
        """
        if self._idle:
            for worker in self._workers.values():
                if self._take_back(worker):
                    break
        while self._idle and self.queue:
            group_first(self.queue, self.size, self._forget)
            if not (taken := self.queue.take(list(self._idle))):
                break
            job, slot = taken
            self.busy += 1
            self._idle.pop(slot).set_result(job)
        for worker in (worker for worker in self._workers.values() if worker.takes_next):
            group_first(self.queue, self.size, self._forget)
            if not (ahead := self.queue.first_ordinary()):
                return
            suits = ahead.slot in (None, worker.slot)
            if suits and worker.send_ahead(ahead, self._threads(), self.queue.allowance):
                self.queue.discard(ahead)

    def _take_back(self, worker: WorkerHandle) -> bool:
        if job := worker.take_back():
            self.queue.put_back(job)
        return job is not None

    def _threads(self) -> int:
        """Threads for the next job: all cores for a lone request, and one under full load."""
        return max(1, self._cores // min(self.size, self.busy + self.waiting))

    async def _supervise(self, slot: int) -> None:
        while True:
            started, ending = False, "it never ran"
            try:
                worker = self._workers[slot] = self._new_worker(slot)
                isa = await worker.start(self._core_locks)
                started, self.isa = True, self.isa or isa
                await self._feed(worker)
            except TimeoutError:
                fault = "was stuck"
            except ChildLost as lost:
                fault = lost.what
            except Exception as error:
                log.exception(f"Supervising worker {slot} failed.")
                fault = f"failed: {error}"
            finally:
                self._idle.pop(slot, None)
                if slot in self._workers:
                    ending = await self._workers.pop(slot).stop()
            self.restarts += 1
            log.warning(f"Worker {slot} {fault} ({ending}) and is being replaced.")
            if not self.isa:
                raise ConvletError(f"a worker could not start ({ending}). See its error above.")
            await asyncio.sleep(0 if started else 0.5)

    def _new_worker(self, slot: int) -> WorkerHandle:
        def wake_if_idle() -> None:
            if idle := self._idle.pop(slot, None):
                idle.set_result(None)

        settings = self._settings
        start = Start(
            slot,
            self._cores,
            max_pixels=settings.max_pixels,
            max_batch=settings.max_batch,
            max_answer=int(max(settings.queue_bytes, settings.max_body)),  # not pydantic's type
            image_formats=tuple(settings.image_formats),
        )
        return WorkerHandle(start, settings.worker_timeout, wake_if_idle)

    async def _feed(self, worker: WorkerHandle) -> None:
        """Runs jobs on this worker until it fails, after which the caller replaces it."""
        while True:
            job, worker.next_job = worker.next_job, None
            if job:
                self.busy += 1
                job.start()
                await self._work(worker, job, sent=True)
            else:
                await self._work(worker, await self._wait_for_job(worker), sent=False)
            del job  # an idle worker keeps no answer alive

    async def _wait_for_job(self, worker: WorkerHandle) -> Job:
        if not worker.child.lost:
            given = self._idle[worker.slot] = asyncio.Future()
            self._dispatch()
            if job := await given:
                return job
        raise worker.child.lost or ChildLost()

    async def _work(self, worker: WorkerHandle, job: Job, sent: bool) -> None:
        try:
            try:
                outcome = await self._outcome(worker, job, sent)
            finally:
                worker.takes_next = False
                self.busy -= 1
                self.queue.release(job)
        except Exception as error:
            if following := worker.next_job:
                worker.next_job = None
                self.queue.put_back(following)
            self._retry(job, error, worker.never_read(job, error))
            raise
        if not isinstance(outcome, NeedsMemory):
            job.finish(outcome)
        elif outcome.size <= self.queue.allowance + job.extra_memory:
            job.finish(RequestError("internal_error", "A worker asked for memory that it had."))
        elif not job.reply.done():
            self.queue.ask_for_memory(job, outcome.size)
        for other in self._workers.values():  # leave no older job waiting behind a slow one
            if other.next_job and other is not worker and other.next_job.sequence < job.sequence:
                self._take_back(other)

    async def _outcome(self, worker: WorkerHandle, job: Job, sent: bool) -> JobOutcome:
        if not sent:
            error = await worker.load_for(job)
            if error or job.reply.done():
                return error or RequestError("client_gone", "Nobody waits for this any more.")
            worker.send(job, self._threads(), self.queue.allowance + job.extra_memory)
        worker.takes_next = True
        self._dispatch()
        return await worker.outcome(job)

    def _retry(self, job: Job, error: Exception, left_unread: bool) -> None:
        """Handles the job of a lost worker. It fails once it has been to blame for two workers."""
        job.lost_workers += not left_unread
        if job.lost_workers < 2 and not job.reply.done():
            self.queue.add(job, first=True)
        elif isinstance(error, TimeoutError):
            seconds = self._settings.worker_timeout
            message = f"A worker took over {seconds:g} s on one image of this, twice."
            job.finish(RequestError("deadline_exceeded", message))
        else:
            job.finish(
                RequestError("worker_failed", "Two workers in turn ended while running this.")
            )
        self._dispatch()
