"""Keeps one worker process in each slot, and hands them the queue's jobs."""

import asyncio
import os
from contextlib import suppress

from convlet.errors import ConvletError
from convlet.system.cores import choose_cores
from convlet.system.memory import usable_memory
from convlet_service import system
from convlet_service.core.pool.grouping import group_first
from convlet_service.core.pool.queue import Job, Queue
from convlet_service.core.pool.worker import Outcome, Worker
from convlet_service.core.version import Version
from convlet_service.errors import Refusal, megabytes
from convlet_service.ipc.child import ChildLost
from convlet_service.ipc.messages import Done, NeedsMemory, Start, Task, Unload, Warm
from convlet_service.ipc.wire import Payload
from convlet_service.logs import fields, log
from convlet_service.settings import Settings

# A worker needs about a quarter of this. The rest is its share of the budgets and the models.
_MEMORY_PER_WORKER = 128 * system.MIB


class Pool:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._cores, reason = choose_cores()
        affordable = max(1, usable_memory() // _MEMORY_PER_WORKER)
        self.size = settings.workers or min(self._cores, affordable)
        self.queue = Queue(settings.decode_memory, self.size)
        self.busy = self.restarts = 0
        self.isa = ""  # known once a worker has started
        self._workers: dict[int, Worker] = {}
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

    def width(self, version: Version) -> int:
        """How many jobs of one batch may run or wait: a group for each worker, and its next."""
        waiting = self.size * (2 * version.group - 1)
        return self.size + min(waiting, self._settings.queue_length // 4)

    def check_room(self) -> None:
        if self.waiting + self.busy >= self._settings.queue_length + self.size:
            sentence = f"The queue is full, with {self.waiting} requests waiting. Try again."
            raise Refusal("overloaded", sentence)

    async def run(self, job: Job) -> tuple[Done, Payload]:
        """A job that is cancelled or finished by someone else while it waits is never run."""
        self.queue.add(job, first=isinstance(job.task, Warm | Unload))
        self._dispatch()
        try:
            outcome = await job.reply
        finally:
            self._forget(job)
        if isinstance(outcome, Refusal):
            raise Refusal(outcome.code, outcome.sentence)  # a new one leaves no cycle with the job
        return outcome

    async def run_everywhere(self, version: Version, task: Task[Done]) -> None:
        """On one worker after the other, so that the rest keep serving."""
        for slot in range(self.size) if version.slot is None else [version.slot]:
            await self.run(Job(version, task, slot=slot))

    def retire(self, version: Version) -> None:
        """Frees a version as soon as the requests that hold it have their answers."""

        async def unload() -> None:
            await version.unused.wait()
            for slot in range(self.size):
                with suppress(Refusal):  # replacing a failed worker frees it too
                    await self.run(Job(version, Unload(), slot=slot))
            os.close(version.plan)

        self._retiring.add(task := asyncio.create_task(unload()))
        task.add_done_callback(self._retiring.discard)

    def _forget(self, job: Job) -> None:
        """For one that has ended, wherever it may still wait."""
        job.payload = b""
        self.queue.discard(job)
        for worker in self._workers.values():
            if worker.next_job is job:
                worker.take_back()
        self._dispatch()

    def _dispatch(self) -> None:
        """Gives idle workers a job, and then busy ones their next."""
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
            if not (ahead := self.queue.first_plain()):
                return
            suits = ahead.slot in (None, worker.slot)
            if suits and worker.send_ahead(ahead, self._threads(), self.queue.allowance):
                self.queue.discard(ahead)

    def _take_back(self, worker: Worker) -> bool:
        if job := worker.take_back():
            self.queue.put_back(job)
        return job is not None

    def _threads(self) -> int:
        """Every core for a lone request, and one each when all workers are wanted."""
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

    def _new_worker(self, slot: int) -> Worker:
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
        return Worker(start, settings.worker_timeout, wake_if_idle)

    async def _feed(self, worker: Worker) -> None:
        """Ends only with an error, after which the worker is replaced."""
        while True:
            job, worker.next_job = worker.next_job, None
            if job:
                self.busy += 1
                job.start()
                await self._work(worker, job, sent=True)
            else:
                await self._work(worker, await self._wait_for_job(worker), sent=False)
            del job  # an idle worker keeps no answer alive

    async def _wait_for_job(self, worker: Worker) -> Job:
        if not worker.child.lost:
            given = self._idle[worker.slot] = asyncio.Future()
            self._dispatch()
            if job := await given:
                return job
        raise worker.child.lost or ChildLost()

    async def _work(self, worker: Worker, job: Job, sent: bool) -> None:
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
        elif outcome.size <= self.queue.allowance + job.borrows:
            job.finish(Refusal("internal_error", "A worker asked for memory that it had."))
        elif not job.reply.done():
            self.queue.ask_for_memory(job, outcome.size)
        for other in self._workers.values():  # nobody is left waiting behind a slow job
            if other.next_job and other is not worker and other.next_job.made < job.made:
                self._take_back(other)

    async def _outcome(self, worker: Worker, job: Job, sent: bool) -> Outcome:
        if not sent:
            refusal = await worker.load_for(job)
            if refusal or job.reply.done():
                return refusal or Refusal("client_gone", "Nobody waits for this any more.")
            worker.send(job, self._threads(), self.queue.allowance + job.borrows)
        worker.takes_next = True
        self._dispatch()
        return await worker.outcome(job)

    def _retry(self, job: Job, error: Exception, innocent: bool) -> None:
        job.lost_workers += not innocent
        if job.lost_workers < 2 and not job.reply.done():
            self.queue.add(job, first=True)
        elif isinstance(error, TimeoutError):
            seconds = self._settings.worker_timeout
            sentence = f"A worker took over {seconds:g} s on one image of this, twice."
            job.finish(Refusal("deadline_exceeded", sentence))
        else:
            job.finish(Refusal("worker_failed", "Two workers in turn ended while running this."))
        self._dispatch()
