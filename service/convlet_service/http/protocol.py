"""uvicorn's HTTP protocol, with the bounds on a request's head that it lacks."""

import asyncio
import json
from http import HTTPStatus
from typing import Any

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from convlet_service.errors import Refusal

MAX_HEAD_BYTES = 64 * 1024
MAX_HEAD_SECONDS = 10.0
_LAST_CALL_SECONDS = 0.5
_STEP = 4096


class BoundedProtocol(HttpToolsProtocol):
    def __init__(self, *args: Any, head_seconds: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._head_seconds = min(head_seconds, MAX_HEAD_SECONDS)
        self._timer: asyncio.TimerHandle | None = None
        self._in_body = False
        self._unexplained = 0  # bytes since the last piece of a body: head, trailers, padding

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        # A head is fed in steps, since one read can hold more than is allowed.
        while data and not self.transport.is_closing():
            size = len(data) if self._in_body else _STEP
            piece, data = data[:size], data[size:]
            if not self._in_body:
                self._start_timer()
            self._unexplained += len(piece)
            try:
                self.parser.feed_data(piece)
            except HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + piece[upgrade.args[0] :] + data
            except HttpParserError:
                self._refuse(Refusal("bad_request", "This is not a valid HTTP/1.1 request."))
            if self._unexplained > MAX_HEAD_BYTES:
                sentence = f"The request's headers are larger than {MAX_HEAD_BYTES // 1024} KiB."
                self._refuse(Refusal("headers_too_large", sentence))

    def on_headers_complete(self) -> None:
        self._stop_timer()
        self._in_body, self._unexplained = True, 0
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unexplained = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._in_body = False
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def on_response_complete(self) -> None:
        if self._in_body and not self.pipeline:
            self.transport.close()  # the middleware has drained for as long as it may
        super().on_response_complete()

    def shutdown(self) -> None:
        """A connection that looks idle may have a request on its way, which a close would lose."""
        self.retire(within=_LAST_CALL_SECONDS)
        self.loop.call_later(_LAST_CALL_SECONDS, super().shutdown)

    def _decline_upgrade(self) -> bytes:
        """Gives the head again without its offer of HTTP/2, which Java's client makes by default.

        The parser would skip the body of such a request.
        """
        method = self.parser.get_method()
        if method == b"CONNECT":
            self._refuse(Refusal("method_not_allowed", "This server is not a proxy."))
        self.parser = HttpRequestParser(self)
        headers = (b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade")
        return b"%s %s HTTP/1.1\r\n%s\r\n" % (method, self.url, b"".join(headers))

    def _start_timer(self) -> None:
        self._timer = self._timer or self.loop.call_later(self._head_seconds, self._time_out)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _time_out(self) -> None:
        self._timer = None
        if self.cycle and not self.cycle.response_complete:
            self._start_timer()
        elif self._unexplained:
            sentence = f"The request's headers did not arrive within {self._head_seconds:g} s."
            self._refuse(Refusal("upload_timeout", sentence))
        else:
            self.transport.close()

    def _refuse(self, refusal: Refusal) -> None:
        body = json.dumps(refusal.body())
        lines = [
            f"HTTP/1.1 {refusal.status} {HTTPStatus(refusal.status).phrase}",
            "content-type: application/json",
            f"content-length: {len(body)}",
            "connection: close",
        ]
        if not self.transport.is_closing():
            self.transport.write("\r\n".join([*lines, "", body]).encode())
            self.transport.close()
