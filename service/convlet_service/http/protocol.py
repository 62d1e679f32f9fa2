"""uvicorn's HTTP protocol, with added limits on headers, pipelining and unread responses.

A request's *head* is its request line and headers.
"""

import asyncio
import json
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.flow_control import HIGH_WATER_LIMIT, FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from convlet_service.errors import RequestError
from convlet_service.http.connections import Connections

MAX_HEAD_BYTES = 64 * 1024
MAX_HEAD_SECONDS = 10.0
_CLOSE_DELAY_SECONDS = 0.5
_HEAD_STEP = 4096
_LEAST_CHUNKED_STEP = 64
_BYTES_PER_HEADER = 200  # for its objects
_COPIES_OF_HEAD = 4  # a URL is kept whole, split, decoded and parsed
_WRITE_BUFFER = 4096


def body_length(scope: Mapping[str, Any]) -> int:
    """Zero also for a chunked body. The parser has checked the number."""
    for name, value in scope["headers"]:
        if name == b"content-length":
            return int(value.strip().lstrip(b"0") or 0)
    return 0


class _Flow(FlowControl):
    """uvicorn resumes reading whenever a handler asks for data, even with requests waiting."""

    backlog = b""  # read, but not parsed before the request in front of it has its answer

    def resume_reading(self) -> None:
        if not self.backlog:
            super().resume_reading()


class BoundedProtocol(HttpToolsProtocol):
    flow: _Flow

    def __init__(self, *args: Any, bounds: Connections, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.on_lost: Callable[[], None] | None = None
        self._bounds = bounds
        self._head_seconds = min(bounds.idle_timeout, MAX_HEAD_SECONDS)
        self._timer: asyncio.TimerHandle | None = None
        self._write_timer: asyncio.TimerHandle | None = None
        self._answering: RequestResponseCycle | None = None
        self._in_body = self._wants_body = False
        self._body_left = 0  # where a length was declared
        self._non_body_bytes = 0  # bytes since the last piece of a body: head, trailers, padding
        self._head_bytes = self._answer_bytes = 0

    @property
    def awaits_response(self) -> bool:
        """Whether the client has sent a whole request and is waiting for the server."""
        return bool(self.cycle and not self.cycle.response_started and not self._in_body)

    def drop(self) -> None:
        """Aborts the connection, and frees its buffers now rather than when it has closed.

        A thousand other connections may be read in between.
        """
        self.transport.abort()
        self.flow.backlog = self.url = b""
        self.parser = None  # type: ignore[assignment]
        for scope in filter(None, (self.scope, self.cycle.scope if self.cycle else None)):
            scope.update({"headers": [], "path": "", "raw_path": b"", "query_string": b""})
        self.headers = []

    def hold_answer(self, size: int) -> None:
        """Counts a response against the connections' limit, rather than the buffer budget.

        This is for scrapes, which need no key and so must not be able to use up that budget.
        """
        self._answer_bytes = size
        self._report()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _Flow(transport)
        transport.set_write_buffer_limits(_WRITE_BUFFER)
        self._start_timer()
        self._bounds.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._bounds.remove(self)
        self._stop_timer()
        self._stop_write_timer()
        self._unset_keepalive_if_required()
        if self._answering:  # uvicorn tells only the newest request
            self._answering.disconnected = True
            self._answering.message_event.set()
        if self.on_lost:
            self.on_lost()
        super().connection_lost(exc)
        # Requests refer back to us, and those cycles would keep their heads in memory.
        self.flow.backlog = self.url = b""
        self.pipeline.clear()
        self.on_lost = self._answering = None
        self.cycle = self.scope = self.headers = None  # type: ignore[assignment]

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        data, at = self.flow.backlog + data, 0
        while at < len(data) and self._may_parse():
            end = self._end_of_step(data, at)
            if not self._in_body:
                self._start_timer()
            self._non_body_bytes += end - at
            try:
                self.parser.feed_data(memoryview(data)[at:end])
            except HttpParserUpgrade as upgrade:
                data, end = self._decline_upgrade() + data[at + upgrade.args[0] :], 0
            except HttpParserError:
                self._reject(RequestError("bad_request", "This is not a valid HTTP/1.1 request."))
            if self._non_body_bytes > MAX_HEAD_BYTES:
                message = f"The request's headers are larger than {MAX_HEAD_BYTES // 1024} KiB."
                self._reject(RequestError("headers_too_large", message))
            at = end
        self.flow.backlog = b"" if self.transport.is_closing() else data[at:]
        if self.flow.backlog:
            self.flow.pause_reading()
        self._report()

    def _may_parse(self) -> bool:
        """A pipelined request is parsed only once the client has read the previous response."""
        if self.pipeline or self.transport.is_closing():
            return False
        unanswered = self.cycle and not self.cycle.response_complete
        return self._in_body or not (unanswered or self.flow.write_paused)

    def _end_of_step(self, data: bytes, at: int) -> int:
        """The parser cannot be paused, so it is fed no further than where a request may end."""
        if self._in_body and self._body_left:
            return min(len(data), at + self._body_left)
        start = at + _LEAST_CHUNKED_STEP if self._in_body else at
        stop = len(data) if self._in_body else min(len(data), at + _HEAD_STEP)
        blank_line = data.find(b"\r\n\r\n", start, stop)
        return stop if blank_line < 0 else blank_line + 4

    def _report(self) -> None:
        head = _COPIES_OF_HEAD * (self._head_bytes + self._non_body_bytes)
        head += _BYTES_PER_HEADER * len(self.headers or ())
        self._bounds.report(self, head + len(self.flow.backlog) + self._answer_bytes)

    def on_headers_complete(self) -> None:
        self._stop_timer()
        self._in_body, self._head_bytes, self._non_body_bytes = True, self._non_body_bytes, 0
        if not self.parser.should_upgrade():
            scope: Any = self.scope
            scope["convlet.connection"] = self
            super().on_headers_complete()
            self._body_left = body_length(scope)
            self._wants_body = self._bounds.wants_body(scope)

    def on_body(self, body: bytes) -> None:
        self._non_body_bytes = 0
        if self._body_left and len(body) > HIGH_WATER_LIMIT and not self.cycle.body:
            # A large piece then passes through as it is. A bytearray would copy it in and out.
            self.cycle.body = b""  # type: ignore[assignment]
        self._body_left = max(0, self._body_left - len(body))
        super().on_body(body if self._wants_body else b"")

    def on_message_complete(self) -> None:
        self._in_body = False
        if not self.parser.should_upgrade():
            super().on_message_complete()
            self.flow.resume_reading()  # only by reading do we learn that the client has left

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._answering = cycle
        super()._start_asgi_task(cycle, app)

    def on_response_complete(self) -> None:
        if self._in_body and not self.pipeline:
            self.transport.close()  # the middleware has drained for as long as it may
        super().on_response_complete()
        if not self.flow.write_paused:
            self._answer_taken()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._write_timer = self._write_timer or self.loop.call_later(
            self._bounds.idle_timeout, self.drop
        )

    def resume_writing(self) -> None:
        super().resume_writing()
        self._stop_write_timer()
        if self.cycle and self.cycle.response_complete:
            self.loop.call_soon(self._answer_taken)

    def _answer_taken(self) -> None:
        if self._answer_bytes:
            self.hold_answer(0)
        if self.flow.backlog:
            self.data_received(b"")
            self.flow.resume_reading()

    def _stop_write_timer(self) -> None:
        if self._write_timer:
            self._write_timer.cancel()
            self._write_timer = None

    def shutdown(self) -> None:
        """A connection that looks idle may have a request on its way, which a close would lose."""
        self.retire(within=_CLOSE_DELAY_SECONDS)
        self.loop.call_later(_CLOSE_DELAY_SECONDS, super().shutdown)

    def _decline_upgrade(self) -> bytes:
        """Returns the head without its offer to upgrade to HTTP/2, so that it is parsed again.

        Java's client makes that offer by default, and the parser would skip such a request's body.
        """
        method = self.parser.get_method()
        if method == b"CONNECT":
            self._reject(RequestError("method_not_allowed", "This server is not a proxy."))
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
        elif self._non_body_bytes:
            message = f"The request's headers did not arrive within {self._head_seconds:g} s."
            self._reject(RequestError("upload_timeout", message))
        else:
            self.transport.close()

    def _reject(self, error: RequestError) -> None:
        body = json.dumps(error.body())
        lines = [
            f"HTTP/1.1 {error.status} {HTTPStatus(error.status).phrase}",
            "content-type: application/json",
            f"content-length: {len(body)}",
            "connection: close",
        ]
        if not self.transport.is_closing():
            self.transport.write("\r\n".join([*lines, "", body]).encode())
            self.transport.close()
