"""The server with thirty models: a cold start, clients without the key, and scrapes.

python -m benchmarks.service.crowd --zoo DIR [start] [keyless] [scrapes]

For a real memory limit, put `systemd-run --user --scope -p MemoryMax=1G` in front.

With 29 copies of mobilenet_v2 and one tiny model, on two Zen 4 cores:

- start: all processes peak at 580 MB (PSS, with no memory limit), of which 400 MB are compiled
  models. When the compiler is killed, /models shows the error within 0.1 s.
- keyless: the HTTP process grows by 60 MiB at most, on up to 3,000 connections.
- scrapes: one is 5.3 MB, or 0.16 MB gzipped, and takes 45 ms. One every second does not raise the
  tiny model's median latency.
"""

import http.client
import os
import resource
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import median, quantiles

import onnx

from benchmarks.service import inputs
from benchmarks.service.load import megabytes
from convlet.system.memory import usable_memory
from tests import tiny
from tests.service.harness import Server, wait_for

MIB = 1 << 20
KEY = "a key"
LARGE_MODELS = 29


def write_models(folder: Path, onnx_file: Path) -> Path:
    """Copies that differ in a comment, so that each must be compiled, and one small model."""
    model = onnx.load(onnx_file)
    for number in range(LARGE_MODELS):
        model.doc_string = str(number)
        onnx.save(model, file := folder / f"{number}.onnx")
        inputs.model_folder(folder / "models" / f"large{number:02}", file)
    tiny.write_folder(folder / "models" / "small")
    return folder / "models"


@contextmanager
def sampling(measure: Callable[[], float], interval: float = 0.02) -> Iterator[list[float]]:
    samples, stop = [measure()], threading.Event()

    def sample() -> None:
        while not stop.wait(interval):
            samples.append(measure())

    (thread := threading.Thread(target=sample)).start()
    try:
        yield samples
    finally:
        stop.set()
        thread.join()


def cold_start(server: Server) -> None:
    def states() -> list[str]:
        return [model["state"] for model in server.models().values()]

    with (
        sampling(lambda: len(server.compilers()), 0.05) as compilers,
        sampling(lambda: megabytes(server), 0.1) as memory,
    ):
        wait_for(lambda: "ready" in states())
        wait_for(server.compilers)[0].kill()
        killed = time.monotonic()
        wait_for(lambda: "failed" in states())
        print(f"A killed compiler showed in /models after {time.monotonic() - killed:.2f} s")
        while set(states()) != {"ready"} and time.monotonic() - killed < 1800:
            time.sleep(0.5)
    print(
        f"{states().count('ready')} of {LARGE_MODELS + 1} ready after "
        f"{time.monotonic() - server.started:.0f} s, with at most {max(compilers)} compiling. "
        f"Peak PSS {max(memory):.0f} MB, where the limit is {usable_memory() // MIB} MiB"
    )


def keyless_clients(server: Server) -> None:
    """Each case opens its connections, then sends on all of them, and never reads."""
    scrape, post = b"GET /metrics HTTP/1.1\r\n", b"POST /classify HTTP/1.1\r\n"
    cases = {
        "300,000 pipelined requests": (1, b"GET /models HTTP/1.1\r\n\r\n" * 300_000),
        "pipelining on 300 connections": (300, b"GET /healthz HTTP/1.1\r\n\r\n" * 20_000),
        "500 unread scrapes": (500, (scrape + b"\r\n") * 3),
        "500 unread gzipped scrapes": (500, (scrape + b"Accept-Encoding: gzip\r\n\r\n") * 50),
        "3,000 unfinished heads": (3000, post + b"Cookie: " + b"x" * 60_000),
        "500 heads of 12,000 lines": (500, post + b"a:b\r\n" * 12_000),
        "1,000 long addresses": (1000, b"GET /%s HTTP/1.1\r\n\r\n" % (b"x" * 60_000) * 2),
        "3,000 unfinished uploads": (
            3000,
            post + b"Content-Length: 999999\r\n\r\n" + bytes(99_999),
        ),
    }
    front = server.processes()[0]  # what one case leaves behind counts against the next
    at_rest = front.memory_info().rss
    for name, (count, data) in cases.items():
        with sampling(lambda: front.memory_info().rss, 0.005) as memory, ExitStack() as stack:
            address = "127.0.0.1", server.port
            opened = [stack.enter_context(socket.create_connection(address)) for _ in range(count)]
            for connection in opened:
                connection.settimeout(1 / count)
                with suppress(OSError):
                    connection.sendall(data)
            time.sleep(2)
            status = server.client.post("/classify?model=small", content=tiny.picture()).status_code
        rise = (max(memory) - at_rest) / MIB
        print(f"{name}: the HTTP process rose {rise:.0f} MiB at most; a keyed request got {status}")


def scrapes(server: Server, seconds: float) -> None:
    """One client asks the small model again and again, in turns with and without a scraper."""
    client, scraper = (http.client.HTTPConnection("127.0.0.1", server.port) for _ in range(2))
    picture, sizes = tiny.picture(), []

    def latencies() -> Iterator[float]:
        end = time.perf_counter() + seconds
        while (started := time.perf_counter()) < end:
            client.request("POST", "/classify?model=small", picture, server.client.headers)
            with client.getresponse() as response:
                assert response.read() and response.status == 200
            yield 1000 * (time.perf_counter() - started)

    def scrape() -> float:
        started = time.perf_counter()
        scraper.request("GET", "/metrics", headers={"accept-encoding": "gzip"})
        sizes.append(len(scraper.getresponse().read()))
        return 1000 * (time.perf_counter() - started)

    quiet, scraped, scrape_ms = list[float](), list[float](), list[float]()
    for _ in range(4):
        quiet += latencies()
        with sampling(scrape, 0.9) as times:
            scraped += latencies()
        scrape_ms += times
    for name, ms in (("Unscraped", quiet), ("Scraped every second", scraped)):
        print(f"{name}: median {median(ms):.3f} ms, 99th percentile {quantiles(ms, n=100)[98]:.2f}")
    plain = len(server.client.get("/metrics").content)
    print(
        f"The median rose {median(scraped) / median(quiet) - 1:.1%}. A scrape took "
        f"{median(scrape_ms):.0f} ms for {plain / 1e6:.1f} MB, or {sizes[-1] / 1e6:.2f} gzipped"
    )


def main() -> None:
    parser = inputs.argument_parser(__doc__)
    parser.add_argument("trials", nargs="*", default=["start", "keyless", "scrapes"])
    parser.add_argument("--model", default="mobilenet_v2", help="which is served 29 times")
    parser.add_argument("--seconds", type=float, default=2, help="of each turn, for the scrapes")
    options = parser.parse_args()
    most_files = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 65536)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory() as folder:
        models = write_models(Path(folder), options.zoo / f"{options.model}.onnx")
        if cold := "start" in options.trials:
            os.environ["CONVLET_CACHE_DIR"] = f"{folder}/cache"
        with Server("--models", models, wait=not cold, api_key=KEY) as server:
            if cold:
                cold_start(server)
            if "scrapes" in options.trials:
                scrapes(server, options.seconds)
            if "keyless" in options.trials:
                keyless_clients(server)


if __name__ == "__main__":
    main()
