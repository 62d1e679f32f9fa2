"""The steps that tasks are made of: checking, decoding, resizing and running an image."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from convlet import image
from convlet.backends.interface import Result
from convlet.graph.tensor import Array
from convlet.runner import Keep, Runner
from convlet_service.children.worker.cores import CoreLocks
from convlet_service.children.worker.uploads import from_base64
from convlet_service.errors import RequestError
from convlet_service.ipc.messages import PLAIN_FILE, ImageSpec, Order, StageTimes, Start

_THREADS = ThreadPoolExecutor(64)  # they start only as they are needed


class OutOfAllowance(Exception):
    """The order allows too little memory. The front end may send it again with more."""

    def __init__(self, size: int) -> None:
        self.size = size


class CheckedImage(NamedTuple):
    """An image that has passed the limits, and is not yet decoded."""

    data: bytes
    header: image.Header
    preprocess: image.Preprocess
    frame: image.RawFrame | None


class Run(NamedTuple):
    x: Array  # what the model was given
    result: Result


class Execution:
    """Runs the steps of one task, timing each and keeping to the order's memory and threads."""

    def __init__(
        self,
        runner: Runner,
        order: Order,
        limits: Start,
        cores: CoreLocks,
        on_next: Callable[[], None],
    ) -> None:
        self.runner, self.limits = runner, limits
        self._order, self._cores, self._on_next = order, cores, on_next
        self._preprocess = runner.prepared.recipe.require_preprocess()
        self._reserved = 0
        self._clock = time.perf_counter()
        self._seconds = {"decode": 0.0, "preprocess": 0.0, "inference": 0.0}
        self.layer_seconds: list[bytes] = []

    def times(self) -> tuple[StageTimes, int]:
        """The first two fields of every `TaskReply`."""
        return StageTimes(**self._seconds), len(self.layer_seconds)

    def reserve(self, size: int) -> None:
        """Call this before any large allocation. Raises `OutOfAllowance` if it would not fit."""
        self._reserved += size
        if self._reserved > self._order.memory:
            raise OutOfAllowance(self._reserved)

    def admit(
        self, data: bytes, spec: ImageSpec = PLAIN_FILE, preprocess: image.Preprocess | None = None
    ) -> CheckedImage:
        """Checks an image's header against the limits, and reserves the memory for decoding it."""
        preprocess = (preprocess or self._preprocess).with_crops(spec.crops)
        if spec.base64:
            self.reserve(3 * len(data))
            data = from_base64(data)
        if spec.frame:
            header = spec.frame.probe(data, self.limits.max_pixels)
        else:
            header = self.probe(data, preprocess)
        self.reserve(header.decode_bytes)
        return CheckedImage(data, header, preprocess, spec.frame)

    def probe(self, data: bytes, preprocess: image.Preprocess | None = None) -> image.Header:
        preprocess = preprocess or self._preprocess
        return image.probe(data, preprocess, self.limits.max_pixels, self.limits.image_formats)

    def read(self, photo: CheckedImage) -> Array:
        return self.resize(photo, self.decode(photo))

    def decode(self, photo: CheckedImage) -> "image.Decoded":
        if photo.frame:
            decoded = photo.frame.view(photo.data)
        else:
            decoded = image.decode_probed(photo.data, photo.header, photo.preprocess)
        self._lap("decode")
        return decoded

    def resize(self, photo: CheckedImage, decoded: "image.Decoded") -> Array:
        x = image.to_tensor(decoded, photo.preprocess, self.runner.prepared.input)
        self._lap("preprocess")
        return x

    def run(self, x: Array, keep: Keep = "outputs") -> Result:
        with self._cores.up_to(self._order.threads) as threads:
            self._lap("decode")
            result = self.runner.run(x, threads, keep)
            self._lap("inference")
        self._count_layers(result)
        return result

    def heat(self, result: Result) -> Array:
        """Runs the heat map's head. Its time counts in the `inference` stage, but in no layer."""
        heat = self.runner.heat(result)
        self._lap("inference")
        return heat

    def another(self) -> "Execution":
        """A new `Execution` for one member of a group, with its own times and memory."""
        return Execution(self.runner, self._order, self.limits, self._cores, self._on_next)

    def run_together(self, inputs: dict["Execution", Array], keep: Keep) -> list[Result]:
        """Runs a group. Each member gets its own layer times, and an equal share of the total."""
        with self._cores.up_to(self._order.threads) as threads:
            start = time.perf_counter()
            results = self.runner.run_many(list(inputs.values()), threads, keep)
            seconds = time.perf_counter() - start
        for work, result in zip(inputs, results, strict=True):
            work._seconds["inference"] += seconds / len(inputs)
            work._count_layers(result)
        return results

    def run_regions(self, photo: CheckedImage, keep: Keep) -> Iterator[Run | image.BadRegion]:
        """Decodes the image once, and runs each crop. Each idle core takes a group of crops."""
        decoded, info = self.decode(photo), self.runner.prepared.input
        left = range(len(photo.preprocess.crops))

        def resized(region: int) -> Array | image.BadRegion:
            try:
                return image.to_tensor(decoded, photo.preprocess, info, region)
            except image.BadRegion as error:
                return error

        def group(regions: range, threads: int) -> tuple[list[Run | image.BadRegion], float, float]:
            start, xs = time.perf_counter(), list(map(resized, regions))
            middle, good = time.perf_counter(), [x for x in xs if isinstance(x, np.ndarray)]
            results = iter(self.runner.run_many(good, threads, keep))
            runs = [Run(x, next(results)) if isinstance(x, np.ndarray) else x for x in xs]
            return runs, middle - start, time.perf_counter() - middle

        while left:
            if left.start:
                self._next_image()
            with self._cores.up_to(self._order.threads) as cores:
                size = min(self.runner.group, -(-len(left) // cores))
                now, left = left[: size * cores], left[size * cores :]
                first, *others = (now[at : at + size] for at in range(0, len(now), size))
                beside = [_THREADS.submit(group, regions, 1) for regions in others]
                groups = [group(first, 1 if others else cores), *(each.result() for each in beside)]
            for runs, resizing, running in groups:
                self._seconds["preprocess"] += resizing
                self._seconds["inference"] += running
                for run in runs:
                    if isinstance(run, Run):
                        self._count_layers(run.result)
                    yield run

    def _count_layers(self, result: Result) -> None:
        if result.layer_seconds.size:
            self.layer_seconds.append(result.layer_seconds.tobytes())

    def _next_image(self) -> None:
        """Starts the worker's time limit anew."""
        if time.monotonic() > self._order.deadline:
            raise RequestError(
                "deadline_exceeded", "The deadline passed in the middle of the batch."
            )
        self._on_next()

    def _lap(self, stage: str) -> None:
        """Adds the time since the last lap to this stage."""
        started, self._clock = self._clock, time.perf_counter()
        self._seconds[stage] += self._clock - started
