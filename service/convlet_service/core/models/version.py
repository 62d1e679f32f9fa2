"""One compiled version of a model, as the front holds it."""

import asyncio
import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from convlet.loading.info import ModelInfo
from convlet_service.metrics.layers import LayerTimes

_keys = itertools.count()


class Version:
    """`plan` is an open descriptor, so new workers can load it whatever happens on disk."""

    def __init__(self, prepared: ModelInfo, plan: int) -> None:
        self.prepared, self.plan = prepared, plan
        self.key = next(_keys)
        # The first worker owns the GPU, so that weights are uploaded and shaders compiled once.
        self.slot = 0 if prepared.device == "gpu" else None
        self.adapter: str | None = None
        self.times = LayerTimes(prepared.layers)
        self.unused = asyncio.Event()
        self.unused.set()
        self._users = 0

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
