"""What every request passes through. Pure ASGI: Starlette's decorator would hide disconnects."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from convlet_service.core import access
from convlet_service.core.service import Service
from convlet_service.errors import UNEXPECTED, RequestError
from convlet_service.http.answers import error_response
from convlet_service.http.call import HttpCall
from convlet_service.logs import log

PROBES = frozenset({"/healthz", "/readyz", "/metrics", "/v2/health/live", "/v2/health/ready"})
_COUNTED = frozenset({"/classify", "/classify/batch", "/embed", "/embed/batch", "/explain"})
_UNASKED_BODY_SECONDS = 0.5
_LOGIN_ADVICE = "Reload the page, and log in with any user name and the key as the password."


@dataclass
class Accounting:
    """Gives each request an id, timing headers, a log line, its metrics and always a response."""

    app: ASGIApp
    service: Service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call = scope["convlet.call"] = HttpCall(scope, receive)
        if (tracer := self.service.tracer) and _runs_a_model(scope):
            call.trace = tracer.begin(lambda name: call.header(name.encode()))
        if call.method == "HEAD":  # uvicorn keeps the original, and so leaves the body out
            scope = {**scope, "method": "GET"}

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                call.status = message["status"]
                message["headers"] = [*message.get("headers", ()), *_added_headers(call)]
                if call.error:  # its upload is freed, however long the client goes on sending
                    self.service.budget.release(call)
                self._record(scope, call)
            elif call.more_body and not message.get("more_body"):
                await send({**message, "more_body": True})
                await self._drain(call)
                message = {"type": "http.response.body"}
            await send(message)

        try:
            if error := await self._try(scope, call, send_with_headers):
                await error_response(call, error)(scope, call.receive, send_with_headers)
        finally:
            self.service.budget.release(call)

    async def _try(self, scope: Scope, call: HttpCall, send: Send) -> RequestError | None:
        """Runs the app. Returns the error to send if it failed before starting its response."""
        try:
            await self.app(scope, call.receive, send)
            return None
        except asyncio.CancelledError:  # by uvicorn, when the time for draining is over
            call.more_body = False
            error = RequestError("not_ready", "The server shut down before it had an answer.")
        except Exception:
            log.exception("A request failed.")
            error = RequestError("internal_error", UNEXPECTED)
        return None if call.status else error

    async def _drain(self, call: HttpCall) -> None:
        """Discards the rest of the body. Closing early would reset the client before it reads."""
        seconds = max(1, self.service.settings.upload_timeout - call.elapsed())
        # A client that was never told to continue most likely sends nothing.
        silence = _UNASKED_BODY_SECONDS if call.awaits_continue else None
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while call.more_body:
                    async with asyncio.timeout(silence):
                        await call.receive()

    def _record(self, scope: Scope, call: HttpCall) -> None:
        path, client = scope["path"], (scope["client"] or [""])[0]
        if path not in PROBES:
            self.service.record(call, call.status, client, call.method, path, _runs_a_model(scope))


def _runs_a_model(scope: Scope) -> bool:
    path = scope["path"]
    return scope["method"] == "POST" and (path in _COUNTED or path.endswith("/infer"))


def _added_headers(call: HttpCall) -> list[tuple[bytes, bytes]]:
    timing = ", ".join(f"{name};dur={ms}" for name, ms in call.timing_ms().items())
    headers = [(b"x-request-id", call.id.encode()), (b"server-timing", timing.encode())]
    # After an unanswered "Expect: 100-continue", the next bytes could be a body or a new request.
    return [*headers, (b"connection", b"close")] if call.awaits_continue else headers


@dataclass
class RequireKey:
    """Programs send the key as a bearer token. A browser cannot, and sends it as a password."""

    app: ASGIApp
    key: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call = HttpCall.of(scope)
        if scope["path"] in PROBES or has_key(scope, self.key):
            return await self.app(scope, receive, send)
        # A browser sends a login that is in the address only once it is asked, for each file.
        for_page = scope["path"].startswith(("/page/", "/docs/"))
        browser = for_page or "text/html" in call.header(b"accept")
        error = access.unauthorized(_LOGIN_ADVICE) if browser else access.unauthorized()
        response = error_response(call, error)
        response.headers["www-authenticate"] = 'Basic realm="Convlet"' if browser else "Bearer"
        await response(scope, receive, send)


def has_key(scope: Scope, key: str) -> bool:
    return access.has_key(dict(scope["headers"]).get(b"authorization", b""), key)
