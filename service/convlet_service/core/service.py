"""The front's state, and the way of one request through it."""

import asyncio

from convlet_service.core.gauges import Gauges
from convlet_service.core.models.registry import Registry
from convlet_service.core.pool.queue import Job
from convlet_service.core.pool.supervisor import Pool
from convlet_service.core.request import Budget, Request
from convlet_service.core.version import Version
from convlet_service.errors import Refusal
from convlet_service.ipc.messages import D, Task
from convlet_service.ipc.wire import Payload
from convlet_service.metrics import Metrics
from convlet_service.settings import Settings


class Service:
    """Made inside the event loop. The workers and the first models start at once."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.draining = False
        self.budget = Budget(settings.queue_bytes)
        self.metrics = Metrics(settings.sysfs)
        self.pool = Pool(settings)
        self.models = Registry(settings, self.pool, self.metrics)
        self.metrics.registry.register(Gauges(self.pool, self.models, self.budget))
        # These end only with an error that the server cannot go on after.
        self.tasks = [*self.pool.supervisors(), asyncio.create_task(self.models.watch())]

    def check_ready(self) -> None:
        if self.draining:
            raise Refusal("not_ready", "The server is shutting down.")
        if not self.models.ready:
            raise Refusal("not_ready", "No model is ready yet. See /models.")

    async def run(
        self, request: Request, version: Version, task: Task[D], payload: Payload
    ) -> tuple[D, Payload]:
        """A worker's reply and its payload, unless the deadline passes or the client leaves."""
        self.pool.check_room()
        deadline = request.arrival + self.settings.deadline
        job = request.job = Job(version, task, payload, version.slot, deadline)
        if request.abandoned:
            request.abandon()
        left = self.settings.deadline - request.elapsed()
        timer = asyncio.get_running_loop().call_later(left, self._expire, job)
        try:
            with version.in_use():
                done, answer = await self.pool.run(job)
        finally:
            timer.cancel()
            request.job = None
        assert isinstance(done, task.reply)
        version.take_layer_times(answer, done.timed_images)
        request.stages = {"queue": job.waited, **vars(done.stages)}
        return done, answer

    def _expire(self, job: Job) -> None:
        sentence = f"There was no answer within the deadline of {self.settings.deadline:g} s."
        job.finish(Refusal("deadline_exceeded", sentence))

    async def close(self) -> None:
        tasks = [*self.tasks, *(entry.loading for entry in self.models.entries if entry.loading)]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
