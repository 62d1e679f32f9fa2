"""What every request passes through. Pure ASGI: Starlette's decorator would hide disconnects."""

import asyncio
import base64
import hmac
from contextlib import suppress
from dataclasses import dataclass

from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from convlet_service.core.service import Service
from convlet_service.errors import Refusal
from convlet_service.http.call import Call
from convlet_service.logs import fields, log

UNEXPECTED = "The server failed. Its log has the cause."
PROBES = frozenset({"/healthz", "/readyz", "/metrics", "/v2/health/live", "/v2/health/ready"})


def refuse(call: Call, refusal: Refusal) -> Response:
    # Their frames hold the upload, which no longer counts against the queue.
    refusal.__traceback__ = refusal.__context__ = None
    call.refusal = refusal
    headers = {"retry-after": "1"} if refusal.status == 503 else None
    return JSONResponse(refusal.body(), refusal.status, headers)


@dataclass
class Accounting:
    """Gives each request an id, a Server-Timing header, a log line and its count."""

    app: ASGIApp
    service: Service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call = scope["convlet.call"] = Call(scope, receive)

        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                call.status = message["status"]
                timing = ", ".join(f"{name};dur={ms}" for name, ms in call.timing_ms().items())
                marks = (b"x-request-id", call.id.encode()), (b"server-timing", timing.encode())
                message["headers"] = [*message.get("headers", ()), *marks]
                self._record(scope, call)
            elif call.more_body and not message.get("more_body"):
                await send({**message, "more_body": True})
                await self._drain(call)
                message = {"type": "http.response.body"}
            await send(message)

        await self.app(scope, call.receive, send_marked)

    async def _drain(self, call: Call) -> None:
        """Closing on a client that still sends would reset it before it has read our answer."""
        with suppress(TimeoutError):
            async with asyncio.timeout(
                max(1, self.service.settings.upload_timeout - call.elapsed())
            ):
                while call.more_body:
                    await call.receive()

    def _record(self, scope: Scope, call: Call) -> None:
        seconds, method, path = call.elapsed(), scope["method"], scope["path"]
        if method == "POST" and (path == "/classify" or path.endswith("/infer")):
            self.service.metrics.count_request(call.model, call.status, seconds)
        if self.service.settings.log_requests and path not in PROBES:
            values = {
                "request_id": call.id,
                "client": (scope["client"] or [""])[0],
                "method": method,
                "path": path[:200],
                "status": call.status,
                "duration_ms": round(seconds * 1000, 3),
                **({"model": call.model} if call.model else {}),
                **(call.refusal.body() if call.refusal else {}),
            }
            log.info("request", extra=fields(**values))


@dataclass
class RequireKey:
    """Programs send the key as a bearer token. A browser cannot, and sends it as a password."""

    app: ASGIApp
    key: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call = Call.of(scope)
        if scope["path"] in PROBES or hmac.compare_digest(_offered(call), self.key.encode()):
            return await self.app(scope, receive, send)
        sentence = "The API key is missing or wrong. Send it as 'Authorization: Bearer <key>'."
        response = refuse(call, Refusal("unauthorized", sentence))
        browser = "text/html" in call.header(b"accept")
        response.headers["www-authenticate"] = 'Basic realm="Convlet"' if browser else "Bearer"
        await response(scope, receive, send)


def _offered(call: Call) -> bytes:
    scheme, _, token = call.header(b"authorization").partition(" ")
    if scheme.lower() == "bearer":
        return token.strip().encode("latin-1")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(token).partition(b":")[2]
    return b""
