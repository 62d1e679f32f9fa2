"""One compiled version of a model, as the front end holds it."""

import asyncio
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager

from convlet.loading.info import ModelInfo
from convlet_service.errors import RequestError
from convlet_service.metrics import LAYER_TIMES
from convlet_service.metrics.histograms import Histograms

_keys = itertools.count()


class ModelVersion:
    """`plan` is an open file descriptor, so new workers can load it even if the file is deleted."""

    def __init__(self, prepared: ModelInfo, plan: int) -> None:
        self.prepared, self.plan = prepared, plan
        self.key = next(_keys)
        # The first worker owns the GPU, so that weights are uploaded and shaders compiled once.
        self.slot = 0 if prepared.device == "gpu" else None
        self.adapter: str | None = None
        self.group = 1  # how many images gain from running together, as a worker reports
        self.slow = False  # if so, requests are not grouped: they would share one time limit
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
            message = f"{self.prepared.recipe.no_labels} As it is, it serves /embed."
            raise RequestError("no_labels", message)
        return labels

    def feature_count(self) -> int:
        if reason := self.prepared.extras.no_features:
            raise RequestError("not_ready", f"The model {self.prepared.id} cannot embed: {reason}")
        return self.prepared.extras.feature_count

    def plan_stamp(self) -> tuple[int, int]:
        """Changes when the plan's file is written to, so that workers verify it again."""
        stat = os.fstat(self.plan)
        return stat.st_size, stat.st_mtime_ns

    def error(self) -> RequestError | None:
        """The error for requests while the plan is damaged, or None."""
        if self.damage is None:
            return None
        message = f"The model {self.prepared.id} is being compiled again. {self.damage}"
        return RequestError("not_ready", message)

    def take_layer_times(self, payload: bytearray, images: int) -> bytearray:
        """Removes the layer times from the end of a worker's payload, records and returns them."""
        size = 8 * images * len(self.prepared.layers)
        if not 0 <= size <= len(payload):
            raise RequestError("internal_error", "A worker sent layer times that make no sense.")
        times = payload[len(payload) - size :]
        del payload[len(payload) - size :]
        self.times.observe(times)
        return times

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keeps this version from being unloaded during the block."""
        self._users += 1
        self.unused.clear()
        try:
            yield
        finally:
            self._users -= 1
            if not self._users:
                self.unused.set()
