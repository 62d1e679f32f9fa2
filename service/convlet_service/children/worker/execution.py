"""The steps that tasks are made of, each timed and each within the order's limits."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from convlet import image
from convlet.loading.info import Array
from convlet.loading.runner import Runner
from convlet_service.children.worker.cores import Cores
from convlet_service.errors import Refusal
from convlet_service.ipc.messages import Order, Stages, Start


class OutOfAllowance(Exception):
    """The order's memory is too little. The front may send it again with more."""

    def __init__(self, size: int) -> None:
        self.size = size


class Photo(NamedTuple):
    data: bytes
    header: image.Header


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

    def admit(self, files: Sequence[bytes]) -> list[Photo]:
        """Reads their headers. They are decoded one after the other, so the largest counts."""
        limits = self.limits.max_pixels, self.limits.image_formats
        photos = [Photo(data, image.probe(data, self._preprocess, *limits)) for data in files]
        self.reserve(max(photo.header.decode_bytes for photo in photos))
        return photos

    def read(self, photo: Photo) -> Array:
        decoded = image.decode_probed(photo.data, photo.header, self._preprocess)
        self._lap("decode")
        x = image.to_tensor(decoded, self._preprocess, self.runner.prepared.input)
        del decoded
        self._lap("preprocess")
        return x

    def run(self, x: Array) -> Array:
        with self._cores.up_to(self._order.threads) as threads:
            self._lap("decode")
            result = self.runner.run(x, threads)
            self._lap("inference")
        if result.layer_seconds.size:
            self.layer_seconds.append(result.layer_seconds.tobytes())
        return result.outputs[0]

    def next_image(self) -> None:
        """Comes between the images of a batch, and starts the worker's time limit anew."""
        if time.monotonic() > self._order.deadline:
            raise Refusal("deadline_exceeded", "The deadline passed in the middle of the batch.")
        self._on_next()

    def _lap(self, stage: str) -> None:
        started, self._clock = self._clock, time.perf_counter()
        self._seconds[stage] += self._clock - started
