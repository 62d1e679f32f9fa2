"""Reads an upload into memory within the limits. Starlette's forms would spool to disk."""

import asyncio
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from convlet_service.errors import Refusal, megabytes, quote
from convlet_service.http.call import Call
from convlet_service.settings import Settings
from convlet_service.system import MIB

_INFLATE_STEP = MIB // 4
Sink = Callable[[bytes], object]


class Uploads:
    """Counts the bytes of all requests in progress, from their first byte to their answer."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.held = 0

    @contextmanager
    def holding(self, call: Call) -> Iterator[None]:
        try:
            yield
        finally:
            self.held -= call.held
            call.held = 0

    async def read(self, call: Call, sink: Sink) -> None:
        """Hands the body to `sink` piece by piece, decompressed. Call it while `holding`."""
        self._check_size(call.length)
        limit = min(self._settings.upload_timeout, self._settings.deadline)
        try:
            async with asyncio.timeout(limit - call.elapsed()):
                await self._read(call, sink)
        except TimeoutError:
            sentence = f"The upload did not arrive within {limit:g} s."
            raise Refusal("upload_timeout", sentence) from None
        except zlib.error as error:
            raise Refusal("bad_request", f"The compressed body is damaged: {error}.") from None

    async def _read(self, call: Call, sink: Sink) -> None:
        inflater = _inflater(call.header(b"content-encoding").lower())
        received = 0
        while call.more_body:
            message = await call.receive()
            if message["type"] == "http.disconnect":
                raise Refusal("client_gone", "The client left during the upload.")
            piece = message["body"]
            received += len(piece)
            self._check_size(received)
            if not inflater:
                sink(self._count(call, piece))
                continue
            while piece:
                if inflater.eof:  # gzip allows several members in a row
                    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
                sink(self._count(call, inflater.decompress(piece, _INFLATE_STEP)))
                piece = inflater.unused_data or inflater.unconsumed_tail
                await asyncio.sleep(0)  # a small body can be a lot of work
        if inflater and not inflater.eof:
            raise Refusal("bad_request", "The compressed body is cut off.")

    def _count(self, call: Call, piece: bytes) -> bytes:
        call.held += len(piece)
        self.held += len(piece)
        self._check_size(call.held)
        # The last quarter is for small uploads, so that a few large ones cannot shut out all.
        room = self._settings.queue_bytes * (1 if call.held <= MIB else 0.75)
        if self.held > max(room, call.held):
            sentence = f"The server already holds {megabytes(self.held)} of uploads. Try again."
            raise Refusal("overloaded", sentence)
        return piece

    def _check_size(self, size: int) -> None:
        if size > self._settings.max_body:
            raise Refusal(
                "body_too_large",
                f"The body is larger than the limit of {megabytes(self._settings.max_body)}. "
                "Send a smaller image, or raise CONVLET_MAX_BODY.",
            )


def _inflater(encoding: str) -> "zlib._Decompress | None":
    if encoding in ("", "identity"):
        return None
    if encoding in ("gzip", "x-gzip", "deflate"):
        return zlib.decompressobj(zlib.MAX_WBITS | 32)  # either header
    sentence = f"Content-Encoding {quote(encoding)} is not supported. Use gzip or deflate."
    raise Refusal("unsupported_encoding", sentence)
