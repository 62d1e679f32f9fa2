"""The steps that tasks are made of, each timed and each within the order's limits."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from convlet import image
from convlet.backends.interface import Result
from convlet.graph.tensor import Array
from convlet.runner import Keep, Runner
from convlet_service.children.worker.cores import Cores
from convlet_service.children.worker.uploads import from_base64
from convlet_service.errors import Refusal
from convlet_service.ipc.messages import PLAIN, Order, Reading, Stages, Start

_THREADS = ThreadPoolExecutor(64)  # they start only as they are needed


class OutOfAllowance(Exception):
    """The order's memory is too little. The front may send it again with more."""

    def __init__(self, size: int) -> None:
        self.size = size


class Photo(NamedTuple):
    data: bytes
    header: image.Header
    preprocess: image.Preprocess
    frame: image.RawFrame | None


class Run(NamedTuple):
    x: Array  # what the model was given
    result: Result


class Execution:
    def __init__(
        self, runner: Runner, order: Order, limits: Start, cores: Cores, on_next: Callable[[], None]
    ) -> None:
        self.runner, self.limits = runner, limits
        self._order, self._cores, self._on_next = order, cores, on_next
        self._preprocess = runner.prepared.recipe.require_preprocess()
        self._reserved = 0
        self._clock = time.perf_counter()
        self._seconds = {"decode": 0.0, "preprocess": 0.0, "inference": 0.0}
        self.layer_seconds: list[bytes] = []

    def times(self) -> tuple[Stages, int]:
        """The first two fields of every `Done`."""
        return Stages(**self._seconds), len(self.layer_seconds)

    def reserve(self, size: int) -> None:
        """Comes before anything large is allocated."""
        self._reserved += size
        if self._reserved > self._order.memory:
            raise OutOfAllowance(self._reserved)

    def admit(
        self, data: bytes, reading: Reading = PLAIN, preprocess: image.Preprocess | None = None
    ) -> Photo:
        """Judges an image by its header, and reserves the memory for decoding it."""
        preprocess = (preprocess or self._preprocess).with_crops(reading.crops)
        if reading.base64:
            self.reserve(3 * len(data))
            data = from_base64(data)
        if reading.frame:
            header = reading.frame.probe(data, self.limits.max_pixels)
        else:
            header = self.probe(data, preprocess)
        self.reserve(header.decode_bytes)
        return Photo(data, header, preprocess, reading.frame)

    def probe(self, data: bytes, preprocess: image.Preprocess | None = None) -> image.Header:
        return image.probe(data, preprocess, self.limits.max_pixels, self.limits.image_formats)

    def read(self, photo: Photo) -> Array:
        return self.resize(photo, self.decode(photo))

    def decode(self, photo: Photo) -> "image.Decoded":
        if photo.frame:
            decoded = photo.frame.view(photo.data)
        else:
            decoded = image.decode_probed(photo.data, photo.header, photo.preprocess)
        self._lap("decode")
        return decoded

    def resize(self, photo: Photo, decoded: "image.Decoded") -> Array:
        x = image.to_tensor(decoded, photo.preprocess, self.runner.prepared.input)
        self._lap("preprocess")
        return x

    def run(self, x: Array, keep: Keep = "outputs") -> Result:
        with self._cores.up_to(self._order.threads) as threads:
            self._lap("decode")
            result = self._infer(x, threads, keep)
            self._lap("inference")
        return result

    def heat(self, result: Result) -> Array:
        heat = self.runner.heat(result)
        self._lap("inference")
        return heat

    def run_regions(self, photo: Photo, keep: Keep) -> Iterator[Run | image.BadRegion]:
        """The run of each crop, from one decoding. Idle cores each take a region."""
        decoded, info = self.decode(photo), self.runner.prepared.input
        count = max(1, len(photo.preprocess.crops))

        def one(region: int, threads: int) -> tuple[Run | image.BadRegion, float, float]:
            start = time.perf_counter()
            try:
                x = image.to_tensor(decoded, photo.preprocess, info, region)
            except image.BadRegion as error:
                return error, 0, 0
            resized = time.perf_counter()
            run = Run(x, self._infer(x, threads, keep))
            return run, resized - start, time.perf_counter() - resized

        done = 0
        while done < count:
            if done:
                self._next_image()
            with self._cores.up_to(self._order.threads) as cores:
                first, *others = range(done, min(done + cores, count))
                beside = [_THREADS.submit(one, region, 1) for region in others]
                results = [one(first, 1 if others else cores), *(each.result() for each in beside)]
            done += len(results)
            for run, resizing, running in results:
                self._seconds["preprocess"] += resizing
                self._seconds["inference"] += running
                yield run

    def _infer(self, x: Array, threads: int, keep: Keep) -> Result:
        result = self.runner.run(x, threads, keep)
        if result.layer_seconds.size:
            self.layer_seconds.append(result.layer_seconds.tobytes())
        return result

    def _next_image(self) -> None:
        """Starts the worker's time limit anew."""
        if time.monotonic() > self._order.deadline:
            raise Refusal("deadline_exceeded", "The deadline passed in the middle of the batch.")
        self._on_next()

    def _lap(self, stage: str) -> None:
        started, self._clock = self._clock, time.perf_counter()
        self._seconds[stage] += self._clock - started
