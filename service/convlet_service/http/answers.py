"""Builds responses. A large one counts against the buffer budget until the client reads it."""

import asyncio
from collections.abc import Iterable, Iterator

from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from convlet_service.core.service import Service
from convlet_service.errors import RequestError
from convlet_service.http.call import HttpCall

PIECE = 32 * 1024


def error_response(call: HttpCall, error: RequestError) -> Response:
    # The traceback's frames hold the upload, which no longer counts against the budget.
    error.__traceback__ = error.__context__ = None
    call.error = error
    headers = {"retry-after": "1"} if error.status == 503 else None
    return JSONResponse(error.body(), error.status, headers)


def answer(
    service: Service,
    call: HttpCall,
    body: bytes | bytearray,
    kind: str,
    headers: dict[str, str] | None = None,
) -> Response:
    """A successful response. It takes the place of the request's upload in the budget."""
    service.budget.release(call)
    if len(body) <= PIECE:
        return Response(bytes(body), headers=headers, media_type=kind)
    service.budget.hold(call, len(body))
    return PacedResponse(pieces(body), len(body), {"content-type": kind, **(headers or {})})


def pieces(body: bytes | bytearray) -> Iterator[bytes]:
    """Yields copies, because a view left in a socket's buffer would keep the whole body alive."""
    return (bytes(body[at : at + PIECE]) for at in range(0, len(body), PIECE))


class PacedResponse(Response):
    """Is sent only as fast as the client reads, so that we know how long its body is held."""

    def __init__(self, body: Iterable[bytes], length: int, headers: dict[str, str]) -> None:
        super().__init__(headers={**headers, "content-length": str(length)})
        self._pieces = body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call = HttpCall.of(scope)
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        for piece in () if call.method == "HEAD" else self._pieces:
            await send({"type": "http.response.body", "body": piece, "more_body": True})
            await asyncio.sleep(0)  # a fast reader must not have the event loop to itself
            if call.abandoned:
                return
        await send({"type": "http.response.body"})
