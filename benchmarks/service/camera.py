"""Times regions, batches and raw frames, with the 8-bit MobileNet V2. Run it on an idle machine.

python -m benchmarks.service.camera

Medians for one client, on the two Xeon cores of docs/performance.md:

- Eight regions of a 1080p JPEG take 42 ms in one request, and 154 ms in eight.
- A whole 1080p frame takes 10.1 ms as NV12 (3.1 MB), and 10.9 ms as JPEG (0.2 MB). Over a real
  network, the larger upload costs more than it saves.
- A batch of 32 photos takes 89 ms, with both cores 95% busy.
"""

import argparse
import http.client
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import httpx
import numpy as np
import psutil
from PIL import Image, ImageOps

from benchmarks.service.inputs import LARGE_PHOTO, QUANTIZED_MOBILENET, encode
from tests.data import DATA
from tests.service.harness import Server

WIDTH, HEIGHT = 1920, 1080
REGIONS = [f"{480 * column},{540 * row},480,540" for row in range(2) for column in range(4)]


def as_nv12(photo: Image.Image) -> bytes:
    y, u, v = np.moveaxis(np.asarray(photo.convert("YCbCr"), float), 2, 0)
    chroma = np.stack([u[::2, ::2], v[::2, ::2]], -1)
    planes = 16 + y * 219 / 255, 128 + (chroma - 128) * 224 / 255
    return b"".join(plane.round().astype(np.uint8).tobytes() for plane in planes)


def in_turns(rounds: int, *trials: Callable[[], object]) -> list[float]:
    """The median milliseconds of each."""
    times: list[list[float]] = [[] for _ in trials]
    for _ in range(rounds):
        for trial, taken in zip(trials, times, strict=True):
            start = time.perf_counter()
            trial()
            taken.append(1000 * (time.perf_counter() - start))
    return list(map(statistics.median, times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA, help="the test data")
    data = parser.parse_args().data
    with Image.open(data / LARGE_PHOTO) as large:
        photo = ImageOps.fit(large.convert("RGB"), (WIDTH, HEIGHT))
    jpeg, nv12 = encode(photo, "JPEG", quality=85), as_nv12(photo)
    paths = sorted((data / "photos/imagenet").glob("*.jpg"))[:32]
    form = httpx.Request("POST", "/", files=[("image", path.read_bytes()) for path in paths])
    form_body, form_type = form.read(), {"content-type": form.headers["content-type"]}

    with Server("--model", data / QUANTIZED_MOBILENET, "--labels", "imagenet") as server:
        connection = http.client.HTTPConnection("127.0.0.1", server.port)

        def post(path: str, body: bytes, headers: dict[str, str] | None = None) -> object:
            connection.request("POST", path, body, headers or {})
            answer = json.load(connection.getresponse())
            assert all("predictions" in each for each in answer.get("results", [answer])), answer
            return answer

        together, apart = in_turns(
            25,
            lambda: post("/classify/batch?crop=" + "&crop=".join(REGIONS), jpeg),
            lambda: [post(f"/classify?crop={region}", jpeg) for region in REGIONS],
        )
        print(f"Eight regions of a {len(jpeg) // 1000} kB JPEG: {together:.1f} ms in one request,")
        print(f"  {apart:.1f} ms in eight: {together / apart:.2f}")

        raw, encoded = in_turns(
            200,
            lambda: post(f"/classify?frame={WIDTH}x{HEIGHT}:nv12", nv12),
            lambda: post("/classify", jpeg),
        )
        print(f"The whole frame: {raw:.1f} ms as NV12, {encoded:.1f} ms as JPEG")

        processes, cores = server.processes(), len(psutil.Process().cpu_affinity())

        def used() -> float:
            return float(sum(sum(process.cpu_times()[:2]) for process in processes))

        before, start = used(), time.perf_counter()
        [batch] = in_turns(30, lambda: post("/classify/batch", form_body, form_type))
        busy = (used() - before) / (time.perf_counter() - start) / cores
        print(
            f"A batch of 32 photos: {batch:.1f} ms. The server keeps {cores} cores {busy:.1%} busy"
        )


if __name__ == "__main__":
    main()
