"""The server at rest, over many requests, under faults, in overload and with little memory.

python -m benchmarks.service.endurance --zoo DIR
"""

import asyncio
import gzip
import itertools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import uvloop
from PIL import Image

from benchmarks.service import inputs
from benchmarks.service.load import Connection, Reply, megabytes, once, summary, with_peak
from tests.service.harness import Server

CLASSIFY = "POST /classify"
GIB = 1 << 30


def at_rest(model: Path, photo: bytes, seconds: float) -> None:
    starts = []
    for _ in range(4):  # the first fills the cache
        with Server("--model", model, workers=2) as server:
            starts.append(time.monotonic() - server.started)
    print(f"Ready with a warm cache: {median(starts[1:]):.2f} s")
    with Server("--models", model.parent, workers=2) as server:

        async def use() -> None:
            await asyncio.gather(*(once(server, CLASSIFY, photo) for _ in range(50)))

        def cpu_seconds() -> float:
            files = (Path(f"/proc/{p.pid}/task").glob("*/schedstat") for p in server.processes())
            return sum(int(f.read_text().split()[0]) for f in itertools.chain(*files)) / 1e9

        uvloop.run(use())
        server.classify(photo)
        time.sleep(1)
        before = cpu_seconds()
        time.sleep(seconds)
        print(f"Idle, watching a folder: {(cpu_seconds() - before) / seconds:.2%} of a core")
        print(f"Memory with two workers: {megabytes(server):.0f} MB")


class Traffic:
    """Sends a mix of images, and checks each answer against the one it got on a quiet server."""

    def __init__(self, server: Server, mix: list[bytes]) -> None:
        self._server, self._mix = server, itertools.cycle(mix)
        self._expected = {image: server.classify(image).json() for image in set(mix)}
        self.count = self.wrong = 0

    async def until(self, enough: Callable[[], bool]) -> None:
        await asyncio.gather(*(self._send(enough) for _ in range(6)))

    async def _send(self, enough: Callable[[], bool]) -> None:
        connection = Connection(self._server)
        while not enough():
            image = next(self._mix)
            body, expected = (await connection.ask(CLASSIFY, image)).body, self._expected[image]
            self.count += 1
            self.wrong += not body or any(
                body.get(key) != expected.get(key) for key in ("predictions", "code")
            )
        connection.close()


async def long_run(server: Server, model: Path, mix: list[bytes], scale: float) -> None:
    traffic, manifest = Traffic(server, mix), model / "model.toml"
    text, requests, swaps, kills = manifest.read_text(), int(20_000 * scale), int(50 * scale), 0

    async def swap() -> None:
        """A change of mean that is lost in float32 makes a new version with the same answers."""
        for turn in range(1, swaps + 1):
            old = (await once(server, "GET /models")).body
            manifest.write_text(f"{text}mean = [{123.675 + turn * 1e-11}, 116.28, 103.53]\n")
            while (await once(server, "GET /models")).body == old:
                await asyncio.sleep(0.1)

    swapping, memory = asyncio.create_task(asyncio.wait_for(swap(), 600)), []
    for goal in range(requests // 5, requests + 1, requests // 5):
        await traffic.until(lambda goal=goal: traffic.count >= goal)  # type: ignore[misc]
        memory.append(server.metric("convlet_memory_bytes") / 1e6)
    await traffic.until(swapping.done)
    await swapping
    await asyncio.sleep(1)
    print(f"{traffic.count} mixed requests and {swaps} swaps: {traffic.wrong} failed or wrong")
    print("  MB after each fifth:", *map(round, memory), f"and at the end {megabytes(server):.0f}")

    traffic.count = traffic.wrong = 0
    sending = asyncio.create_task(traffic.until(lambda: kills >= max(2, 8 * scale)))
    while not sending.done():
        await asyncio.sleep(2)
        server.workers()[kills % 2].kill()
        kills += 1
    print(f"{traffic.count} requests while {kills} workers were killed: {traffic.wrong} failed")


async def overload(server: Server, photo: bytes, seconds: float) -> None:
    traffic, end = Traffic(server, [photo]), time.monotonic() + 2
    await traffic.until(lambda: time.monotonic() > end)
    rate, idle = 10 * traffic.count / 2, list[Connection]()

    async def send() -> Reply:
        connection = idle.pop() if idle else Connection(server)
        reply = await connection.ask(CLASSIFY, photo)
        idle.append(connection)
        return reply

    sent: list[asyncio.Task[Reply]] = []
    probes: list[asyncio.Task[Reply]] = []
    started = time.monotonic()
    while (elapsed := time.monotonic() - started) < seconds:
        sent += [asyncio.create_task(send()) for _ in range(int(elapsed * rate) - len(sent))]
        if len(probes) < elapsed * 10:
            probes.append(asyncio.create_task(once(server, "GET /healthz")))
        await asyncio.sleep(0.002)
    print(f"Ten times capacity, {rate:.0f} a second: {summary(await asyncio.gather(*sent))}")
    print(f"  /healthz meanwhile: {summary(await asyncio.gather(*probes))}")
    for connection in idle:
        connection.close()


async def little_memory(server: Server, photo: bytes) -> None:
    def blank(size: tuple[int, int], format: str, **options: object) -> bytes:
        return inputs.encode(Image.new("L", size), format, **options)

    inflating: dict[str, object] = {"head": "Content-Encoding: gzip\r\n"}
    cases: dict[str, tuple[int, bytes, dict[str, object]]] = {
        "100 MB bodies": (4, bytes(100_000_000), {}),
        "gzip bombs": (8, gzip.compress(bytes(100_000_000)), inflating),
        "30 MB bodies of junk": (12, bytes(30_000_000), {}),
        "144-megapixel PNGs": (8, blank((12_000, 12_000), "PNG"), {}),
        "100-megapixel PNGs": (2, blank((10_000, 10_000), "PNG"), {}),
        "30-megapixel WebPs": (8, blank((6000, 5000), "WEBP", lossless=True, method=0), {}),
        "20-megapixel WebPs": (4, blank((5000, 4000), "WEBP", lossless=True, method=0), {}),
        "100,000 x 1 PNGs": (8, blank((100_000, 1), "PNG"), {}),
        "stalled 1 MB uploads": (200, bytes(1_000_000), {"missing": 1}),
    }
    for name, (count, body, options) in cases.items():
        asking = (once(server, CLASSIFY, body, **options) for _ in range(count))
        replies, peak = await with_peak(server, asyncio.gather(*asking))
        after = await once(server, CLASSIFY, photo)
        print(f"  {name}: {summary(replies)}; peak {peak:.0f} MB; next request {after.status}")
    print(f"  Workers lost: {server.metric('convlet_worker_restarts_total'):g}")


def mixed_images(data: Path) -> list[bytes]:
    """Mostly webcam JPEGs, with other formats, large photos and bad files among them."""
    usual = [inputs.small_photo(data, name) for name in ("zebra", "cat", "dog", "pizza")]
    odd = [inputs.small_photo(data, format=format) for format in ("PNG", "WEBP", "AVIF")]
    large = [(data / name).read_bytes() for name in ("images/arrow.heic", inputs.LARGE_PHOTO)]
    return (usual * 20 + odd + [b"text", usual[0][:5000]]) * 10 + large


def main() -> None:
    parser = inputs.argument_parser(__doc__)
    parser.add_argument("--scale", type=float, default=1, help="0.05 gives a short run")
    parser.add_argument("--long-run-model", default="mobilenet_v2")
    options = parser.parse_args()
    photo, scale = inputs.small_photo(options.data), options.scale
    with tempfile.TemporaryDirectory() as folder:
        resnet, small = (
            inputs.model_folder(Path(folder, role, name), options.zoo / f"{name}.onnx")
            for role, name in (("rest", "resnet18"), ("long", options.long_run_model))
        )
        at_rest(resnet, photo, max(2, 10 * scale))
        with Server("--models", small.parent, workers=2, watch_interval=0.2) as server:
            uvloop.run(long_run(server, small, mixed_images(options.data), scale))
        with Server("--model", resnet, workers=2) as server:
            uvloop.run(overload(server, photo, max(2, 8 * scale)))
        print("With the budgets of a 1 GiB machine (not a real cap) and 3 s for an upload:")
        budgets: dict[str, Any] = {
            "decode_memory": GIB * 2 // 5,
            "queue_bytes": GIB // 8,
            "upload_timeout": 3,
        }
        with Server("--model", resnet, workers=2, wait=True, **budgets) as server:
            uvloop.run(little_memory(server, photo))


if __name__ == "__main__":
    main()
