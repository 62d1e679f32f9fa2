"""A request with what HTTP adds to it, shared by the middleware and the handler."""

import re

from starlette.types import Message, Receive, Scope

from convlet_service.core.request import Request
from convlet_service.http.protocol import BoundedProtocol, body_length

_ZERO = re.compile(r"0(\.0*)?")


class HttpCall(Request):
    def __init__(self, scope: Scope, receive: Receive) -> None:
        self._headers: dict[bytes, bytes] = dict(scope["headers"])
        super().__init__(self.header(b"x-request-id"))
        self.method: str = scope["method"]
        self.connection: BoundedProtocol = scope["convlet.connection"]
        self.connection.on_lost = self.abandon
        self._receive = receive
        self.length = body_length(scope)
        self.more_body = self.length > 0 or b"transfer-encoding" in self._headers
        self.awaits_continue = self.more_body and self.header(b"expect").lower() == "100-continue"
        self.status = 0  # until the answer starts

    @staticmethod
    def of(scope: Scope) -> "HttpCall":
        call: HttpCall = scope["convlet.call"]
        return call

    def header(self, name: bytes) -> str:
        return self._headers.get(name, b"").decode("latin-1")

    def accepts(self, encoding: str) -> bool:
        for offer in self.header(b"accept-encoding").lower().replace(" ", "").split(","):
            name, _, quality = offer.partition(";q=")
            if name == encoding:
                return not _ZERO.fullmatch(quality)
        return False

    async def receive(self) -> Message:
        self.awaits_continue = False
        message = await self._receive()
        self.more_body = message.get("more_body", False)
        return message
