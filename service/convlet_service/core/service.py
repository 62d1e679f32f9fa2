"""The front's state, and the way of one request through it."""

import asyncio
from typing import TYPE_CHECKING

from convlet_service.core.models.registry import Registry
from convlet_service.core.models.version import Version
from convlet_service.core.pool.queue import Job
from convlet_service.core.pool.supervisor import Pool
from convlet_service.errors import Refusal
from convlet_service.ipc.messages import Task
from convlet_service.ipc.wire import Frame
from convlet_service.metrics import Metrics
from convlet_service.settings import Settings

if TYPE_CHECKING:
    from convlet_service.http.call import Call


class Service:
    """Made inside the event loop. The workers and the first models start at once."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.draining = False
        self.pool = Pool(settings)
        self.metrics = Metrics(settings.sysfs, self.pool)
        self.models = Registry(settings, self.pool, self.metrics)
        self.metrics.registry.register(self.models)
        self.tasks = [*self.pool.supervisors(), asyncio.create_task(self.models.watch())]

    def check_ready(self) -> None:
        if self.draining:
            raise Refusal("not_ready", "The server is shutting down.")
        if not self.models.ready:
            raise Refusal("not_ready", "No model is ready yet. See /models.")

    async def run(
        self, call: "Call", version: Version, task: Task, payload: bytes | bytearray
    ) -> Frame:
        """Queues the task, and gives it up when the deadline passes or the client leaves."""
        self.pool.check_room()
        job = Job(version, task, payload, version.slot)

        def give_up(_: object = None) -> None:
            if job.reply.done():
                return
            if watcher.done():
                return job.finish(Refusal("client_gone", "The client left before its answer."))
            sentence = f"There was no answer within the deadline of {self.settings.deadline:g} s."
            job.finish(Refusal("deadline_exceeded", sentence))

        loop = asyncio.get_running_loop()
        timer = loop.call_later(self.settings.deadline - call.elapsed(), give_up)
        watcher = loop.create_task(call.disconnected())
        watcher.add_done_callback(give_up)
        try:
            with version.in_use():
                reply = await self.pool.run(job)
        finally:
            timer.cancel()
            watcher.cancel()
        call.stages = {"queue": job.waited, **reply.message.stages}
        for stage, seconds in call.stages.items():
            self.metrics.observe_stage(call.model, stage, seconds)
        for packed in reply.message.layer_seconds:
            version.times.observe(packed)
        return reply

    async def close(self) -> None:
        tasks = [*self.tasks, *(entry.loading for entry in self.models.entries if entry.loading)]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
