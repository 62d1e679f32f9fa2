"""One request on its way through the core, and the budget for the bytes that requests hold."""

import re
import time
from collections.abc import Mapping
from random import getrandbits

from convlet_service.core.pool.queue import Job
from convlet_service.errors import Refusal, megabytes
from convlet_service.system import MIB
from convlet_service.tracing.record import Trace

_SAFE_ID = re.compile(r"[\w.:/+=-]{1,128}", re.ASCII)


class Request:
    def __init__(self, id: str = "") -> None:
        """The client's `id` is kept if it is safe to repeat."""
        self.arrival = time.monotonic()
        self.id = id if _SAFE_ID.fullmatch(id) else f"{getrandbits(64):016x}"
        self.refusal: Refusal | None = None
        self.trace: Trace | None = None
        self.model = ""  # only ever the id of a known model, so that it is safe as a label
        self.stages: dict[str, float] = {}  # seconds
        self.held = 0  # bytes counted against the budget
        self.images = 1  # that its stages were spent on
        self.jobs: set[Job] = set()  # that wait for a worker or run
        self.abandoned = False

    def elapsed(self) -> float:
        return time.monotonic() - self.arrival

    def timing_ms(self) -> dict[str, float]:
        stages = {**self.stages, "total": self.elapsed()}
        return {stage: round(seconds * 1000, 3) for stage, seconds in stages.items()}

    def spend(self, stages: Mapping[str, float]) -> None:
        for stage, seconds in stages.items():
            self.stages[stage] = self.stages.get(stage, 0) + seconds

    def abandon(self) -> None:
        """The client has left, so jobs that still wait are dropped."""
        self.abandoned = True
        for job in self.jobs:
            job.finish(Refusal("client_gone", "The client left before its answer."))


class Budget:
    """Counts uploads from their first byte, and then their answers until the last is sent."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.held = 0

    def hold(self, request: Request, size: int) -> None:
        request.held += size
        self.held += size
        # The last quarter is for small requests, so that a few large ones cannot shut out all.
        room = self._size * (1 if request.held <= MIB else 0.75)
        if self.held > max(room, request.held):
            held = f"{megabytes(self.held)} of uploads and answers"
            raise Refusal("overloaded", f"The server already holds {held}. Try again.")

    def release(self, request: Request) -> None:
        self.held -= request.held
        request.held = 0
