"""Renders /metrics. Scrapers need no key, so the CPU time and memory they can use are limited."""

import asyncio
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from convlet_service.metrics import Metrics

_GZIP = zlib.MAX_WBITS | 16
_PAUSE_FACTOR = 3  # the pause after a rendering, as a multiple of its CPU time


@dataclass(frozen=True)
class Rendering:
    """Kept only in compressed form, which is a twentieth of the size."""

    gzipped: bytes
    plain_length: int

    def plain(self, step: int) -> Iterator[bytes]:
        inflater, source = zlib.decompressobj(_GZIP), memoryview(self.gzipped)
        for at in range(0, len(source), step):
            piece = inflater.decompress(source[at : at + step], step)
            while piece:
                yield piece
                piece = inflater.decompress(inflater.unconsumed_tail, step)


class Scrapes:
    """One rendering at a time, in a thread, shared by all who wait for it."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._pending: asyncio.Task[Rendering] | None = None
        self._next_start = 0.0

    async def latest(self) -> Rendering:
        if not self._pending or self._pending.done():
            self._pending = asyncio.create_task(self._render_after_pause())
        return await asyncio.shield(self._pending)

    async def _render_after_pause(self) -> Rendering:
        await asyncio.sleep(self._next_start - time.monotonic())
        return await asyncio.to_thread(self._render)

    def _render(self) -> Rendering:
        """zlib releases the interpreter's lock, so the event loop gets a turn after each piece."""
        started = time.thread_time()
        deflater, parts, length = zlib.compressobj(1, wbits=_GZIP), [], 0
        for piece in self._metrics.text():
            parts.append(deflater.compress(piece))
            length += len(piece)
        self._next_start = time.monotonic() + _PAUSE_FACTOR * (time.thread_time() - started)
        return Rendering(b"".join([*parts, deflater.flush()]), length)
