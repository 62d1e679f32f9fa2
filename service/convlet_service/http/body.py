"""Reads an upload into memory within the limits. Starlette's forms would spool to disk."""

import asyncio
import zlib
from collections.abc import Callable

from convlet_service.core.service import Service
from convlet_service.errors import RequestError, megabytes, quote
from convlet_service.http.call import HttpCall
from convlet_service.system import MIB

_INFLATE_STEP = MIB // 4
Sink = Callable[[bytes], object]


async def read_body(service: Service, call: HttpCall, sink: Sink) -> None:
    """Hands the body to `sink` piece by piece, decompressed, and counts it against the budget."""
    settings = service.settings

    def count(piece: bytes) -> None:
        _check_size(call.held + len(piece), settings.max_body)
        service.budget.hold(call, len(piece))
        sink(piece)

    _check_size(call.length, settings.max_body)
    limit = min(settings.upload_timeout, settings.deadline)
    try:
        async with asyncio.timeout(limit - call.elapsed()):
            await _read(call, count, settings.max_body)
    except TimeoutError:
        raise RequestError(
            "upload_timeout", f"The upload did not arrive within {limit:g} s."
        ) from None
    except zlib.error as error:
        raise RequestError("bad_request", f"The compressed body is damaged: {error}.") from None


async def _read(call: HttpCall, sink: Sink, max_body: int) -> None:
    inflater = _inflater(call.header(b"content-encoding").lower())
    received = 0
    while call.more_body:
        message = await call.receive()
        if message["type"] == "http.disconnect":
            raise RequestError("client_gone", "The client left during the upload.")
        piece = message["body"]
        received += len(piece)
        _check_size(received, max_body)
        if not inflater:
            sink(piece)
            continue
        while piece:
            if inflater.eof:  # gzip allows several members in a row
                inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
            sink(inflater.decompress(piece, _INFLATE_STEP))
            piece = inflater.unused_data or inflater.unconsumed_tail
            await asyncio.sleep(0)  # a small body can be a lot of work
    if inflater and not inflater.eof:
        raise RequestError("bad_request", "The compressed body is cut off.")


def _check_size(size: int, max_body: int) -> None:
    if size > max_body:
        raise RequestError(
            "body_too_large",
            f"The body is larger than the limit of {megabytes(max_body)}. "
            "Send a smaller image, or raise CONVLET_MAX_BODY.",
        )


def _inflater(encoding: str) -> "zlib._Decompress | None":
    if encoding in ("", "identity"):
        return None
    if encoding in ("gzip", "x-gzip", "deflate"):
        return zlib.decompressobj(zlib.MAX_WBITS | 32)  # either header
    message = f"Content-Encoding {quote(encoding)} is not supported. Use gzip or deflate."
    raise RequestError("unsupported_encoding", message)
