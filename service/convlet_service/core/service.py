"""The front end's state, and the steps that take a request to a worker and back."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from convlet_service.core.gauges import Gauges
from convlet_service.core.models.registry import Registry
from convlet_service.core.pool.queue import Job
from convlet_service.core.pool.supervisor import WorkerPool
from convlet_service.core.request import BufferBudget, Request
from convlet_service.core.version import ModelVersion
from convlet_service.errors import RequestError
from convlet_service.ipc.messages import ReplyT, Task
from convlet_service.ipc.wire import Payload
from convlet_service.logs import log_request
from convlet_service.metrics import STAGES, Metrics
from convlet_service.settings import Settings
from convlet_service.tracing.record import TimedJob, Tracer

T = TypeVar("T")
Buffer = bytes | bytearray | memoryview
_TIMER_SLACK = 0.005  # seconds by which the event loop's timers may be early


class Service:
    """Create it inside the event loop. It starts the workers and loads the models at once."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.draining = False
        self.tracer: Tracer | None = None
        self.budget = BufferBudget(settings.queue_bytes)
        self.metrics = Metrics(settings.sysfs)
        self.pool = WorkerPool(settings)
        self.models = Registry(settings, self.pool, self.metrics)
        self.metrics.registry.register(Gauges(self.pool, self.models, self.budget))
        # These run for ever. If one raises, the server exits.
        self.tasks = [*self.pool.supervisors(), asyncio.create_task(self.models.watch())]

    @property
    def ready(self) -> bool:
        return not self.draining and self.models.ready

    def check_ready(self) -> None:
        if self.draining:
            raise RequestError("not_ready", "The server is shutting down.")
        if not self.models.ready:
            raise RequestError("not_ready", "No model is ready yet. See /models.")

    async def run(
        self, request: Request, version: ModelVersion, task: Task[ReplyT], payload: Buffer
    ) -> tuple[ReplyT, Payload]:
        """Runs one task on a worker, and returns the reply and its payload.

        Raises a `RequestError` if it fails, the deadline passes or the client disconnects.
        """
        if not request.stages:  # a request that has begun is not turned away
            self.pool.check_room()
        return await self._run(request, version, task, payload)

    async def run_each(
        self,
        request: Request,
        version: ModelVersion,
        tasks: Sequence[tuple[Task[ReplyT], Buffer]],
        keep: Callable[[int, tuple[ReplyT, Payload] | RequestError], T],
    ) -> list[T]:
        """Runs a batch's tasks on all workers, and returns `keep(number, outcome)` for each, in
        order.

        Only a few of the batch's jobs are queued at a time, so other requests take turns with them.
        """
        if not request.stages:
            self.pool.check_room()
        kept: dict[int, T] = {}
        remaining = enumerate(tasks)

        async def lane() -> None:
            for number, (task, payload) in remaining:
                try:
                    outcome = await self._run(request, version, task, payload)
                except RequestError as error:
                    late = request.elapsed() >= self.settings.deadline - _TIMER_SLACK
                    if late or error.code in ("client_gone", "not_ready"):
                        raise
                    kept[number] = keep(number, error)
                else:
                    kept[number] = keep(number, outcome)

        lanes = [asyncio.create_task(lane()) for _ in tasks[: self.pool.max_batch_jobs(version)]]
        try:
            with version.in_use():
                await asyncio.gather(*lanes)
        except RequestError as error:
            raise RequestError(error.code, error.message) from None
        finally:
            for each in lanes:
                each.cancel()
            lanes.clear()  # a failed lane's traceback holds the upload
        request.stages = dict.fromkeys(STAGES, 0.0) | request.stages
        return [kept[number] for number in range(len(tasks))]

    async def _run(
        self, request: Request, version: ModelVersion, task: Task[ReplyT], payload: Buffer
    ) -> tuple[ReplyT, Payload]:
        deadline, created = request.arrival + self.settings.deadline, time.monotonic()
        request.jobs.add(job := Job(version, task, payload, version.slot, deadline))
        if request.abandoned:
            request.abandon()
        left = self.settings.deadline - request.elapsed()
        timer = asyncio.get_running_loop().call_later(left, self._expire, job)
        try:
            with version.in_use():
                reply, answer = await self.pool.run(job)
        except BaseException:
            if request.trace:  # people want the traces of requests that timed out in the queue
                ended = time.monotonic()
                request.trace.add(
                    TimedJob(created, job.waited or ended - created, ended, {}, (), b"")
                )
            raise
        finally:
            timer.cancel()
            request.jobs.discard(job)
        assert isinstance(reply, task.reply)
        times = version.take_layer_times(answer, reply.timed_images)
        if request.trace and request.trace.sampled:
            layers, ended = version.prepared.layers, time.monotonic()
            request.trace.add(
                TimedJob(created, job.waited, ended, vars(reply.stages), layers, times)
            )
        # Only the first job's wait counts: a batch's later jobs wait for its own earlier ones.
        request.spend({"queue": 0 if request.stages else job.waited, **vars(reply.stages)})
        return reply, answer

    def record(
        self, request: Request, status: int, client: str, method: str, path: str, counted: bool
    ) -> None:
        """Logs a finished request. If it is `counted`, it also goes to the metrics and the tracer.

        `status` is the HTTP status even for gRPC, so that one set of alerts covers both.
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
            **(request.error.body() if request.error else {}),
        }
        if self.settings.log_requests:
            log_request(values)
        if trace and trace.sampled and self.tracer:
            self.tracer.end(trace, request.arrival, seconds, values)

    def _expire(self, job: Job) -> None:
        message = f"There was no answer within the deadline of {self.settings.deadline:g} s."
        job.finish(RequestError("deadline_exceeded", message))

    async def close(self) -> None:
        tasks = [*self.tasks, *(entry.loading for entry in self.models.entries if entry.loading)]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
