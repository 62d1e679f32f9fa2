"""The steps of one order, each timed."""

import time
from collections.abc import Sequence

from convlet.image import probe
from convlet.loading.info import Array
from convlet.loading.runner import Runner
from convlet_service.ipc.messages import Limits, NeedsMemory, Order


class Execution:
    def __init__(self, runner: Runner, order: Order, limits: Limits) -> None:
        self.runner, self.limits = runner, limits
        self._order = order
        self._preprocess = runner.prepared.recipe.require_preprocess()
        self._reserved = 0
        self._clock = time.perf_counter()
        self.stages = {"decode": 0.0, "preprocess": 0.0, "inference": 0.0}
        self.layer_seconds: list[bytes] = []

    def reserve(self, size: int) -> None:
        """Comes before anything large is allocated."""
        self._reserved += size
        if self._reserved > self._order.memory:
            raise NeedsMemory(self._reserved)

    def reserve_for(self, photos: Sequence[bytes]) -> None:
        """They are decoded one after the other, so the largest counts."""
        headers = (probe(data, self._preprocess, self.limits.max_pixels) for data in photos)
        self.reserve(max(header.decode_bytes for header in headers))

    def read(self, photo: bytes) -> Array:
        x = self.runner.tensor(photo, self.limits.max_pixels, lambda: self._lap("decode"))
        self._lap("preprocess")
        return x

    def run(self, x: Array) -> Array:
        self._lap("decode")
        result = self.runner.run(x, self._order.threads)
        self._lap("inference")
        if result.layer_seconds.size:
            self.layer_seconds.append(result.layer_seconds.tobytes())
        return result.outputs[0]

    def _lap(self, stage: str) -> None:
        started, self._clock = self._clock, time.perf_counter()
        self.stages[stage] += self._clock - started
