"""The front's state, and the way of one request through it."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from convlet_service.core.gauges import Gauges
from convlet_service.core.models.registry import Registry
from convlet_service.core.pool.queue import Job
from convlet_service.core.pool.supervisor import Pool
from convlet_service.core.request import Budget, Request
from convlet_service.core.version import Version
from convlet_service.errors import Refusal
from convlet_service.ipc.messages import D, Task
from convlet_service.ipc.wire import Payload
from convlet_service.logs import log_request
from convlet_service.metrics import STAGES, Metrics
from convlet_service.settings import Settings
from convlet_service.tracing.record import TimedJob, Tracer

T = TypeVar("T")
Sent = bytes | bytearray | memoryview
_TIMER_SLACK = 0.005  # seconds by which the event loop's timers may be early


class Service:
    """Made inside the event loop. The workers and the first models start at once."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.draining = False
        self.tracer: Tracer | None = None
        self.budget = Budget(settings.queue_bytes)
        self.metrics = Metrics(settings.sysfs)
        self.pool = Pool(settings)
        self.models = Registry(settings, self.pool, self.metrics)
        self.metrics.registry.register(Gauges(self.pool, self.models, self.budget))
        # These end only with an error that the server cannot go on after.
        self.tasks = [*self.pool.supervisors(), asyncio.create_task(self.models.watch())]

    @property
    def ready(self) -> bool:
        return not self.draining and self.models.ready

    def check_ready(self) -> None:
        if self.draining:
            raise Refusal("not_ready", "The server is shutting down.")
        if not self.models.ready:
            raise Refusal("not_ready", "No model is ready yet. See /models.")

    async def run(
        self, request: Request, version: Version, task: Task[D], payload: Sent
    ) -> tuple[D, Payload]:
        """A worker's reply and its payload, unless the deadline passes or the client leaves."""
        if not request.stages:  # a request that has begun is not turned away
            self.pool.check_room()
        return await self._run(request, version, task, payload)

    async def run_each(
        self,
        request: Request,
        version: Version,
        tasks: Sequence[tuple[Task[D], Sent]],
        keep: Callable[[int, tuple[D, Payload] | Refusal], T],
    ) -> list[T]:
        """Runs a batch on all workers, and gives what `keep` makes of each outcome, in order.

        Only a few of its jobs are in the queue at a time, so other requests take turns with them.
        """
        if not request.stages:
            self.pool.check_room()
        kept: dict[int, T] = {}
        remaining = enumerate(tasks)

        async def lane() -> None:
            for number, (task, payload) in remaining:
                try:
                    outcome = await self._run(request, version, task, payload)
                except Refusal as refusal:
                    late = request.elapsed() >= self.settings.deadline - _TIMER_SLACK
                    if late or refusal.code in ("client_gone", "not_ready"):
                        raise
                    kept[number] = keep(number, refusal)
                else:
                    kept[number] = keep(number, outcome)

        lanes = [asyncio.create_task(lane()) for _ in tasks[: self.pool.width(version)]]
        try:
            with version.in_use():
                await asyncio.gather(*lanes)
        except Refusal as refusal:
            raise Refusal(refusal.code, refusal.sentence) from None
        finally:
            for each in lanes:
                each.cancel()
            lanes.clear()  # a failed one's traceback holds the upload
        request.stages = dict.fromkeys(STAGES, 0.0) | request.stages
        return [kept[number] for number in range(len(tasks))]

    async def _run(
        self, request: Request, version: Version, task: Task[D], payload: Sent
    ) -> tuple[D, Payload]:
        deadline, made = request.arrival + self.settings.deadline, time.monotonic()
        request.jobs.add(job := Job(version, task, payload, version.slot, deadline))
        if request.abandoned:
            request.abandon()
        left = self.settings.deadline - request.elapsed()
        timer = asyncio.get_running_loop().call_later(left, self._expire, job)
        try:
            with version.in_use():
                done, answer = await self.pool.run(job)
        except BaseException:
            if request.trace:  # a request that timed out in the queue is one that people look up
                ended = time.monotonic()
                request.trace.add(TimedJob(made, job.waited or ended - made, ended, {}, (), b""))
            raise
        finally:
            timer.cancel()
            request.jobs.discard(job)
        assert isinstance(done, task.reply)
        times = version.take_layer_times(answer, done.timed_images)
        if request.trace and request.trace.sampled:
            layers, ended = version.prepared.layers, time.monotonic()
            request.trace.add(TimedJob(made, job.waited, ended, vars(done.stages), layers, times))
        # A batch's later jobs wait for its own earlier ones, which is no sign of a queue.
        request.spend({"queue": 0 if request.stages else job.waited, **vars(done.stages)})
        return done, answer

    def record(
        self, request: Request, status: int, client: str, method: str, path: str, counted: bool
    ) -> None:
        """Logs a request that has its answer. One that runs a model is `counted` and traced too.

        `status` is HTTP's number on any transport, so that one set of alerts covers them all.
        """
        seconds, trace = request.elapsed(), request.trace
        if counted:
            self.metrics.count_request(
                request.model, status, seconds, request.stages, request.images
            )
        values = {
            "request_id": request.id,
            **({"trace_id": f"{trace.id:032x}"} if trace else {}),
            "client": client,
            "method": method,
            "path": path[:200],
            "status": status,
            "duration_ms": round(seconds * 1000, 3),
            **({"model": request.model} if request.model else {}),
            **(request.refusal.body() if request.refusal else {}),
        }
        if self.settings.log_requests:
            log_request(values)
        if trace and trace.sampled and self.tracer:
            self.tracer.end(trace, request.arrival, seconds, values)

    def _expire(self, job: Job) -> None:
        sentence = f"There was no answer within the deadline of {self.settings.deadline:g} s."
        job.finish(Refusal("deadline_exceeded", sentence))

    async def close(self) -> None:
        tasks = [*self.tasks, *(entry.loading for entry in self.models.entries if entry.loading)]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
