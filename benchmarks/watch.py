"""What `convlet watch` costs, with four 1080p cameras of two sensors each, once a second.

    python -m benchmarks.watch                CPU, delay and memory; needs mediamtx for H.264
    python -m benchmarks.watch --minutes 30   only the memory, over that long
    python -m benchmarks.watch --replay       how well a day's inbox teaches

The frames are the test data's car park, enlarged, with noise that differs from one to the next.
CPU time is that of `watch`, its server and its decoders. The cameras' own is left out.
"""

import argparse
import itertools
import random
import shutil
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import av
import httpx
import numpy as np
import psutil
from PIL import Image

from convlet.image.regions import Box, scaled
from convlet.loading.options import DEFAULT_MODEL, LoadOptions
from convlet.tools.teach import teach
from convlet_watch.cameras.frame import Frame
from tests.data import DATA
from tests.service.harness import Server
from tests.watch import parking
from tests.watch.cameras import RtspServer, WebCamera, h264_stream, jpeg
from tests.watch.harness import Watch, write_config

CAMERAS, SIZE, ORIGINAL = 4, (1920, 1080), (1280, 720)
NOISE = 6  # the standard deviation, in levels of 255
CONFIRM = 3
VIDEO_RATE, VIDEO_SECONDS = 15, 4
SPACES = parking.spaces(DATA) if DATA.is_dir() else []


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--minutes", type=float, help="follow the memory for this long")
    parser.add_argument("--every", type=float, default=1, help="with --minutes: between frames")
    parser.add_argument("--models", type=int, default=1, help="how many the sensors share")
    parser.add_argument("--replay", action="store_true")
    parser.add_argument("--base", default=DEFAULT_MODEL)
    given = parser.parse_args()
    if not SPACES:
        parser.error(f"there is no test data in {DATA}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if given.replay:
            for number, (day, others) in enumerate(SPACES):
                print(parking.replay(folder / str(number), day, others, base=given.base))
            return
        teach_models(folder, given.base, given.models)
        if given.minutes:
            return follow_memory(folder, given.models, given.minutes, given.every)
        measure_snapshots(folder, given.models)
        measure_plain_client(folder)
        measure_streams(folder)


def teach_models(folder: Path, base: str, count: int) -> None:
    """Each from other photos, or they would share one plan. The frames that will be shown are
    among them, since a model that is unsure of those would never give a state to wait for."""
    for number in range(count):
        photos = folder / "photos" / f"model{number}"
        for space, (day, _) in enumerate(SPACES):
            for shot in day[number :: count + 1] + [s for s in day if s.label == "free"]:
                (photos / shot.label).mkdir(parents=True, exist_ok=True)
                (photos / shot.label / f"{space}-{shot.file.name}").write_bytes(shot.cut())
        for label in "free", "taken":
            for copy, picture in enumerate(snapshots(label)):
                for space, cut in enumerate(Frame(picture).cut([Box(*crop) for crop in crops()])):
                    (photos / label / f"shown-{space}-{copy}.jpg").write_bytes(cut)
        teach(base, photos, folder / "models" / photos.name, LoadOptions(resize="stretch"))


@cache
def pictures(label: str) -> list[Image.Image]:
    """Noisy copies of a frame in which both spaces have this label."""
    (first, _), (second, _) = SPACES
    file = next(a.file for a, b in zip(first, second, strict=True) if a.label == b.label == label)
    pixels = np.asarray(Image.open(file).resize(SIZE, Image.Resampling.BICUBIC))
    noises = (np.random.default_rng(seed).normal(0, NOISE, pixels.shape) for seed in range(5))
    return [Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8)) for noise in noises]


@cache
def snapshots(label: str) -> list[bytes]:
    return [jpeg(picture) for picture in pictures(label)]


def showing(*labels: str) -> Callable[[], bytes]:
    """A camera's pictures, of each of these in turn."""
    turns = zip(*map(snapshots, labels), strict=True)
    return itertools.cycle(itertools.chain.from_iterable(turns)).__next__


def crops() -> list[list[int]]:
    return [list(scaled(day[0].box, ORIGINAL, SIZE)) for day, _ in SPACES]


@contextmanager
def watching(folder: Path, sources: list[str], models: int, every: float = 1) -> Iterator[Watch]:
    """Once every sensor says "taken"."""
    cameras = {str(n): {"source": source, "every": every} for n, source in enumerate(sources)}
    sensors = {
        f"sensor{n}": {"camera": camera, "crop": crop, "model": f"model{n % models}"}
        | {"confirm": CONFIRM}
        for n, (camera, crop) in enumerate(itertools.product(cameras, crops()))
    }
    with Watch(write_config(folder, cameras=cameras, sensors=sensors)) as watch:
        watch.wait_until(dict.fromkeys(sensors, "taken"))
        wait_until_idle(watch)  # the inbox starts by embedding the taught photos
        yield watch


@contextmanager
def web_cameras() -> Iterator[list[WebCamera]]:
    with ExitStack() as stack:
        yield [stack.enter_context(WebCamera(showing("taken"))) for _ in range(CAMERAS)]


def wait_until_idle(watch: Watch) -> None:
    [server] = watch.children("serve")
    while share_of_core(server.children(), 1) > 0.02:
        pass


def share_of_core(processes: list[psutil.Process], seconds: float) -> float:
    def used() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    before, start = used(), time.monotonic()
    time.sleep(seconds)
    return (used() - before) / (time.monotonic() - start)


def megabytes(processes: list[psutil.Process]) -> float:
    """PSS, which counts shared pages once."""
    return float(sum(process.memory_full_info().pss for process in processes)) / 1e6


def report(trial: str, processes: list[psutil.Process], seconds: float) -> None:
    share = share_of_core(processes, seconds)
    print(f"{trial}: {share:.1%} of a core, {megabytes(processes):.0f} MB", flush=True)


def measure_snapshots(folder: Path, models: int) -> None:
    with web_cameras() as cameras, watching(folder, [c.url() for c in cameras], models) as watch:
        report("A still, noisy scene", watch.processes(), 60)  # so each region is checked once
        delays, phase = [], random.Random(0)
        for label in ("free", "taken") * 2:
            time.sleep(phase.random())
            lines, start = len(watch.output), time.monotonic()
            for camera in cameras:
                camera.picture = showing(label)
            while len(watch.output) < lines + CAMERAS * len(SPACES):
                time.sleep(0.01)
            delays.append(time.monotonic() - start)
        mean, most = statistics.mean(delays), max(delays)
        print(f"Until all sensors show a change: {mean:.2f} s, and {most:.2f} s at most")
        for camera in cameras:
            camera.picture = showing("free", "taken")
        report("Every region changes in every frame", watch.processes(), 10)


def measure_plain_client(folder: Path) -> None:
    """The least that classifying every frame costs: only the server's share is counted."""
    query = {"model": "model0", "top_k": 1, "crop": [",".join(map(str, c)) for c in crops()]}
    with Server("--models", folder / "models", workers=2, log_requests=False) as server:

        def send(picture: bytes) -> httpx.Response:
            return server.client.post("/classify/batch", content=picture, params=query)  # type: ignore[arg-type]

        take = showing("taken")
        send(take()).raise_for_status()
        with repeating(lambda: send(take()), 1 / CAMERAS):
            report("The server alone, sent every frame", server.processes(), 10)


@contextmanager
def repeating(work: Callable[[], object], seconds: float) -> Iterator[None]:
    stopped = threading.Event()

    def run() -> None:
        due = time.monotonic()
        while not stopped.wait(max(due - time.monotonic(), 0)):
            work()
            due += seconds

    (thread := threading.Thread(target=run)).start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def measure_streams(folder: Path) -> None:
    if not shutil.which("mediamtx"):
        return print("H.264 is left out, since mediamtx is not on the PATH.")
    for seconds in (1, VIDEO_SECONDS):
        with (
            RtspServer(folder) as server,
            streaming(server.publishing_url, seconds),
            watching(folder, [server.url], 1) as watch,
        ):
            report(f"One H.264 stream, a keyframe every {seconds} s", watch.processes(), 8)


@contextmanager
def streaming(url: str, keyframe_seconds: int) -> Iterator[None]:
    """4 Mbit/s with CABAC, as cameras send. A few seconds are encoded first, and then repeated."""
    with av.open(url, "w", "rtsp", {"rtsp_transport": "tcp"}) as output:
        options = {"preset": "superfast", "b": "4M", "maxrate": "4M", "bufsize": "4M"}
        stream = h264_stream(output, SIZE, VIDEO_RATE, VIDEO_RATE * keyframe_seconds, **options)
        frames = [av.VideoFrame.from_image(p).reformat(format="yuv420p") for p in pictures("taken")]  # type: ignore[no-untyped-call]
        encoded: list[Any] = []
        for number in range(VIDEO_RATE * keyframe_seconds):
            frames[number % len(frames)].pts = number
            encoded += stream.encode(frames[number % len(frames)])
        numbered = enumerate(itertools.cycle(encoded))

        def send() -> None:
            number, old = next(numbered)
            packet: Any = av.Packet(bytes(old))
            packet.stream, packet.time_base = stream, stream.codec_context.time_base
            packet.pts, packet.dts, packet.is_keyframe = number, number, old.is_keyframe
            output.mux(packet)

        with repeating(send, 1 / VIDEO_RATE):
            yield


def follow_memory(folder: Path, models: int, minutes: float, every: float) -> None:
    """Meanwhile one camera's scene changes every five seconds, and a page is open."""
    with (
        web_cameras() as cameras,
        watching(folder, [camera.url() for camera in cameras], models, every) as watch,
    ):
        samples, end = [], time.monotonic() + 60 * minutes
        for turn in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
            cameras[turn % CAMERAS].picture = showing(("free", "taken")[turn // CAMERAS % 2])
            for path in "/api/overview", f"/api/frame?camera={turn % CAMERAS}", "/metrics":
                watch.client.get(path)
            time.sleep(5)
            samples.append(megabytes(watch.processes()))
        frames, changes = watch.metric("frames_total"), watch.metric("state_changes_total")
    parts = np.array_split(samples, min(len(samples), 6))
    sixths = ", ".join(f"{np.median(part):.0f}" for part in parts)
    print(f"{frames:.0f} frames and {changes:.0f} changes of state in {minutes:g} minutes")
    print(f"Memory in MB, the median of each sixth: {sixths}. At most {max(samples):.0f}")


if __name__ == "__main__":
    main()
