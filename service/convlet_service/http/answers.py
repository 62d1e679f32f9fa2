"""Makes responses: refusals, and answers that count against the budget until they are read."""

import asyncio
from collections.abc import Iterable, Iterator

from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from convlet_service.core.service import Service
from convlet_service.errors import Refusal
from convlet_service.http.call import Call

PIECE = 32 * 1024


def refuse(call: Call, refusal: Refusal) -> Response:
    # Their frames hold the upload, which no longer counts against the budget.
    refusal.__traceback__ = refusal.__context__ = None
    call.refusal = refusal
    headers = {"retry-after": "1"} if refusal.status == 503 else None
    return JSONResponse(refusal.body(), refusal.status, headers)


def answer(
    service: Service,
    call: Call,
    body: bytes | bytearray,
    kind: str,
    headers: dict[str, str] | None = None,
) -> Response:
    """The answer takes its upload's place in the budget."""
    service.budget.release(call)
    if len(body) <= PIECE:
        return Response(bytes(body), headers=headers, media_type=kind)
    service.budget.hold(call, len(body))
    return InPieces(pieces(body), len(body), {"content-type": kind, **(headers or {})})


def pieces(body: bytes | bytearray) -> Iterator[bytes]:
    """Copies, because a view left in a socket's buffer would keep the whole in memory."""
    return (bytes(body[at : at + PIECE]) for at in range(0, len(body), PIECE))


class InPieces(Response):
    """Is sent only as fast as the client reads, so the sender knows how long it is held."""

    def __init__(self, body: Iterable[bytes], length: int, headers: dict[str, str]) -> None:
        super().__init__(headers={**headers, "content-length": str(length)})
        self._pieces = body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call = Call.of(scope)
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        for piece in () if call.method == "HEAD" else self._pieces:
            await send({"type": "http.response.body", "body": piece, "more_body": True})
            await asyncio.sleep(0)  # a fast reader must not have the event loop to itself
            if call.abandoned:
                return
        await send({"type": "http.response.body"})
