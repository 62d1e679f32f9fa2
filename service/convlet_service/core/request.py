"""The state of one request, and the limit on the bytes that all requests hold in memory."""

import re
import time
from collections.abc import Mapping
from random import getrandbits

from convlet_service.core.pool.queue import Job
from convlet_service.errors import RequestError, megabytes
from convlet_service.system import MIB
from convlet_service.tracing.record import Trace

_SAFE_ID = re.compile(r"[\w.:/+=-]{1,128}", re.ASCII)


class Request:
    """What the front end records about a request, over HTTP or gRPC."""

    def __init__(self, id: str = "") -> None:
        """The client's `id` is kept if it is safe to repeat."""
        self.arrival = time.monotonic()
        self.id = id if _SAFE_ID.fullmatch(id) else f"{getrandbits(64):016x}"
        self.error: RequestError | None = None
        self.trace: Trace | None = None
        self.model = ""  # only ever the id of a known model, so that it is safe as a label
        self.stages: dict[str, float] = {}  # seconds
        self.held = 0  # bytes counted against the budget
        self.images = 1  # how many images the stage times cover
        self.jobs: set[Job] = set()  # queued or running
        self.abandoned = False

    def elapsed(self) -> float:
        return time.monotonic() - self.arrival

    def timing_ms(self) -> dict[str, float]:
        stages = {**self.stages, "total": self.elapsed()}
        return {stage: round(seconds * 1000, 3) for stage, seconds in stages.items()}

    def spend(self, stages: Mapping[str, float]) -> None:
        """Adds these seconds to the request's stage times."""
        for stage, seconds in stages.items():
            self.stages[stage] = self.stages.get(stage, 0) + seconds

    def abandon(self) -> None:
        """Drops the request's jobs, because its client has disconnected."""
        self.abandoned = True
        for job in self.jobs:
            job.finish(RequestError("client_gone", "The client left before its answer."))


class BufferBudget:
    """Enforces CONVLET_QUEUE_BYTES.

    An upload counts from its first byte. Its response then takes its place, until that is sent.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self.held = 0

    def hold(self, request: Request, size: int) -> None:
        """Counts `size` more bytes for the request, and raises `overloaded` if they do not fit."""
        request.held += size
        self.held += size
        # The last quarter is for small requests, so that a few large ones cannot shut out all.
        room = self._size * (1 if request.held <= MIB else 0.75)
        if self.held > max(room, request.held):
            held = f"{megabytes(self.held)} of uploads and answers"
            raise RequestError("overloaded", f"The server already holds {held}. Try again.")

    def release(self, request: Request) -> None:
        self.held -= request.held
        request.held = 0
