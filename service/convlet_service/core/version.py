"""One compiled version of a model, as the front holds it."""

import asyncio
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager

from convlet.loading.info import ModelInfo
from convlet_service.errors import Refusal
from convlet_service.metrics import LAYER_TIMES
from convlet_service.metrics.histograms import Histograms

_keys = itertools.count()


class Version:
    """`plan` is an open descriptor, so new workers can load it even when the file is deleted."""

    def __init__(self, prepared: ModelInfo, plan: int) -> None:
        self.prepared, self.plan = prepared, plan
        self.key = next(_keys)
        # The first worker owns the GPU, so that weights are uploaded and shaders compiled once.
        self.slot = 0 if prepared.device == "gpu" else None
        self.adapter: str | None = None
        self.group = 1  # images that gain from running together, once a worker has said
        self.slow = False  # too slow for several requests to share one time limit
        self.damage: str | None = None  # why a worker could not load the plan
        labels = (
            {
                "model": prepared.id,
                "layer": layer.name,
                "op": layer.op,
                "algorithm": layer.algorithm,
            }
            for layer in prepared.layers
        )
        self.times = Histograms(LAYER_TIMES, labels)
        self.unused = asyncio.Event()
        self.unused.set()
        self._users = 0

    def labels(self) -> tuple[str, ...]:
        if not (labels := self.prepared.recipe.labels):
            sentence = f"{self.prepared.recipe.no_labels} As it is, it serves /embed."
            raise Refusal("no_labels", sentence)
        return labels

    def feature_count(self) -> int:
        if reason := self.prepared.extras.no_features:
            raise Refusal("not_ready", f"The model {self.prepared.id} cannot embed: {reason}")
        return self.prepared.extras.feature_count

    def plan_stamp(self) -> tuple[int, int]:
        """Changes when somebody writes into the plan, which workers must then check again."""
        stat = os.fstat(self.plan)
        return stat.st_size, stat.st_mtime_ns

    def refusal(self) -> Refusal | None:
        if self.damage is None:
            return None
        sentence = f"The model {self.prepared.id} is being compiled again. {self.damage}"
        return Refusal("not_ready", sentence)

    def take_layer_times(self, payload: bytearray, images: int) -> bytearray:
        """Counts the times that end a worker's payload, and cuts them off."""
        size = 8 * images * len(self.prepared.layers)
        if not 0 <= size <= len(payload):
            raise Refusal("internal_error", "A worker sent layer times that make no sense.")
        times = payload[len(payload) - size :]
        del payload[len(payload) - size :]
        self.times.observe(times)
        return times

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._users += 1
        self.unused.clear()
        try:
            yield
        finally:
            self._users -= 1
            if not self._users:
                self.unused.set()
