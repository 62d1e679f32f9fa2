"""A light HTTP client for load, and ways to watch a server's memory while it runs."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Awaitable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from convlet_service.system import proportional_memory
from tests.service.harness import Server

T = TypeVar("T")


class Reply(NamedTuple):
    status: int  # 0 if the connection failed
    body: Any
    seconds: float


class Connection:
    """Kept alive between requests, and opened on demand."""

    def __init__(self, server: Server) -> None:
        self._port = server.port
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def ask(self, target: str, body: bytes = b"", missing: int = 0, head: str = "") -> Reply:
        """`target` is as in "GET /healthz". The last `missing` bytes of the body never come."""
        started = time.monotonic()
        try:
            self._streams = self._streams or await asyncio.open_connection("127.0.0.1", self._port)
            reader, writer = self._streams
            head += f"Host: localhost\r\nContent-Length: {len(body) + missing}\r\n"
            writer.writelines([f"{target} HTTP/1.1\r\n{head}\r\n".encode(), body])
            headers = await reader.readuntil(b"\r\n\r\n")
            length = int(headers.partition(b"content-length:")[2].split()[0])
            answer = json.loads(await reader.readexactly(length))
            return Reply(int(headers.split()[1]), answer, time.monotonic() - started)
        except (OSError, EOFError):
            self.close()
            return Reply(0, None, time.monotonic() - started)

    def close(self) -> None:
        if self._streams:
            self._streams[1].transport.abort()
        self._streams = None


async def once(server: Server, target: str, body: bytes = b"", **options: Any) -> Reply:
    connection = Connection(server)
    try:
        return await connection.ask(target, body, **options)
    finally:
        connection.close()


def summary(replies: Iterable[Reply]) -> str:
    counts: Counter[int] = Counter()
    slowest: dict[int, float] = {}
    for status, _, seconds in replies:
        counts[status] += 1
        slowest[status] = max(seconds, slowest.get(status, 0))
    return ", ".join(f"{n} x {s} (slowest {slowest[s]:.3f} s)" for s, n in sorted(counts.items()))


def megabytes(server: Server) -> float:
    """The proportional set size of all the server's processes."""
    return sum(proportional_memory(process.pid) for process in server.processes()) / 1e6


async def with_peak(server: Server, work: Awaitable[T]) -> tuple[T, float]:
    """The result, and the most megabytes seen meanwhile."""
    task, peak = asyncio.ensure_future(work), 0.0
    while not task.done():
        peak = max(peak, await asyncio.to_thread(megabytes, server))
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.shield(task), 0.02)
    return task.result(), peak
