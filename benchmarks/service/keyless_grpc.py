"""How much memory clients without the key can make the server hold, over gRPC.

python -m benchmarks.service.keyless_grpc

The clients write HTTP/2 by hand, since a library would respect the server's limits. The most that
the server has grown by is 42 MiB, against the documented bound of 64.
"""

import socket
import tempfile
import threading
import time
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from tests import tiny
from tests.service.harness import Server

INFER, WATCH = "/inference.GRPCInferenceService/ModelInfer", "/grpc.health.v1.Health/Watch"
CONNECTIONS, STREAMS, SECONDS = 600, 256, 8
DATA, HEADERS, SETTINGS, END_OF_HEADERS = 0, 1, 4, 4
WINDOW = 65535  # that HTTP/2 starts with


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def headers(stream: int, path: str, more: dict[str, str]) -> bytes:
    fields = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "x"}
    fields |= {"content-type": "application/grpc", "te": "trailers", **more}
    # Each is a literal that is not indexed, with lengths below 127.
    block = "".join(f"\0{chr(len(k))}{k}{chr(len(v))}{v}" for k, v in fields.items())
    return frame(HEADERS, END_OF_HEADERS, stream, block.encode())


def data(stream: int, payload: bytes) -> bytes:
    pieces = (payload[at : at + 16384] for at in range(0, len(payload), 16384))
    return b"".join(frame(DATA, 0, stream, piece) for piece in pieces)


def calls(path: str, message: bytes, count: int, **more: str) -> bytes:
    fields = {key.replace("_", "-"): value for key, value in more.items()}
    return b"".join(headers(n, path, fields) + data(n, message) for n in range(1, 2 * count, 2))


def unfinished(size: int) -> bytes:
    """The start of a message of 30 MiB."""
    return (b"\0" + (30 << 20).to_bytes(4)).ljust(size, b"x")


def bomb() -> bytes:
    packed = zlib.compress(bytes(60 << 20), 9, wbits=31)
    return b"\1" + len(packed).to_bytes(4) + packed


CASES: dict[str, Callable[[], bytes]] = {
    "Idle connections": lambda: b"",
    "A full window of a message": lambda: calls(INFER, unfinished(WINDOW), 1),
    "More than the window": lambda: calls(INFER, unfinished(WINDOW), 16),
    "Many calls": lambda: calls(INFER, unfinished(250), STREAMS),
    "Large headers": lambda: calls(INFER, b"", 64, **{f"x{n}": "x" * 100 for n in range(50)}),
    "Compressed zeros": lambda: calls(INFER, bomb(), 1, grpc_encoding="gzip"),
    "Watching the health": lambda: calls(WATCH, unfinished(250), STREAMS),
}


def growth(server: Server, payload: bytes) -> int:
    """The most that the HTTP process's resident memory rises by, in bytes. Nothing is ever read."""
    front, stop = server.processes()[0], threading.Event()
    sizes = [front.memory_info().rss]

    def look() -> None:
        while not stop.wait(0.02):
            sizes.append(front.memory_info().rss)

    (looking := threading.Thread(target=look)).start()
    start = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0, 0) + frame(SETTINGS, 1, 0)
    address = "127.0.0.1", int(server.grpc_address.partition(":")[2])
    with ExitStack() as stack:
        stack.callback(looking.join)
        stack.callback(stop.set)
        for _ in range(CONNECTIONS):
            with suppress(OSError):
                connection = stack.enter_context(socket.create_connection(address, 0.05))
                connection.sendall(start + payload)
        time.sleep(SECONDS)
    return int(max(sizes) - sizes[0])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        model = tiny.write_folder(Path(folder, "tiny"))
        for name, payload in CASES.items():
            with Server("--model", model, workers=1, grpc_port=0, api_key="secret") as server:
                grown = growth(server, payload())
                refused = server.metric("convlet_requests_total", status="401")
                print(f"{name}: {grown >> 20} MiB, {refused:.0f} calls refused", flush=True)


if __name__ == "__main__":
    main()
