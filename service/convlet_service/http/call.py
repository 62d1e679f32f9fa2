"""What is known about one request, shared by the middleware and the handler."""

import re
import time
from random import getrandbits

from starlette.types import Message, Receive, Scope

from convlet_service.errors import Refusal

_SAFE_ID = re.compile(r"[\w.:/+=-]{1,128}", re.ASCII)


class Call:
    def __init__(self, scope: Scope, receive: Receive) -> None:
        self.arrival = time.monotonic()
        self._headers: dict[bytes, bytes] = dict(scope["headers"])
        self._receive = receive
        given = self.header(b"x-request-id")
        self.id = given if _SAFE_ID.fullmatch(given) else f"{getrandbits(64):016x}"
        self.length = int(self.header(b"content-length").lstrip("0") or 0)  # known to be valid
        self.more_body = self.length > 0 or b"transfer-encoding" in self._headers
        self.held = 0  # bytes counted against the queue
        self.model = ""  # only ever the id of a known model, so that it is safe as a label
        self.status = 500
        self.refusal: Refusal | None = None
        self.stages: dict[str, float] = {}  # seconds

    @staticmethod
    def of(scope: Scope) -> "Call":
        call: Call = scope["convlet.call"]
        return call

    def header(self, name: bytes) -> str:
        return self._headers.get(name, b"").decode("latin-1")

    def elapsed(self) -> float:
        return time.monotonic() - self.arrival

    def timing_ms(self) -> dict[str, float]:
        stages = {**self.stages, "total": self.elapsed()}
        return {stage: round(seconds * 1000, 3) for stage, seconds in stages.items()}

    async def receive(self) -> Message:
        message = await self._receive()
        self.more_body = message.get("more_body", False)
        return message

    async def disconnected(self) -> None:
        """Returns when the client has gone. The body must have been read."""
        while (await self._receive())["type"] != "http.disconnect":
            pass
