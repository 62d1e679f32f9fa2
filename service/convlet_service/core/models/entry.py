"""One served model: it follows its files and swaps in each new version that works."""

import asyncio
import math
import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Literal

from convlet.errors import ConvletError
from convlet.loading.options import LoadOptions
from convlet_service.core.models.compiler import Compiler
from convlet_service.core.models.folders import Stamp, stamp
from convlet_service.core.pool.supervisor import WorkerPool
from convlet_service.core.version import ModelVersion
from convlet_service.errors import RequestError
from convlet_service.ipc.messages import Warm
from convlet_service.logs import fields, log
from convlet_service.metrics import Metrics

State = Literal["loading", "ready", "failed"]
_FIRST_RETRY, _LONGEST_RETRY = 4, 3600  # seconds; the fault may be the network's or the memory's


class ServedModel:
    def __init__(self, name: str, options: LoadOptions, id: str | None = None) -> None:
        """Without an `id`, the model's own is taken when it first loads."""
        self.name, self._options, self._id = name, options, id
        self.version: ModelVersion | None = None
        self._error: str | None = None
        self.loading: asyncio.Task[None] | None = None
        self._root = [Path(name)] if id or os.path.exists(name) else []
        self.paths = self._root
        self._seen: Stamp | None = None
        self._tried: Stamp | None = None
        self._retry_at, self._retry_after = math.inf, _FIRST_RETRY

    @property
    def id(self) -> str:
        return self._id or self.name

    @property
    def error(self) -> str | None:
        return self._error or (self.version.damage if self.version else None)

    @property
    def state(self) -> State:
        if self.version and not self.version.damage:
            return "ready"
        return "failed" if self.error else "loading"

    def serving(self) -> ModelVersion:
        """The version that serves. Raises `not_ready` if there is none."""
        if not self.version or self.version.damage:
            cause = f"did not load: {self.error}" if self.error else "is still loading."
            raise RequestError("not_ready", f"The model {self.id} {cause}")
        return self.version

    def is_due(self, now: Stamp) -> bool:
        """Whether to load now, given the files' current stamp. It is called at each poll.

        Changed files are loaded once they are the same at two polls in a row. A change also cancels
        a load in progress.
        """
        before, self._seen = self._seen, now
        if now != self._tried:
            self._retry_after = _FIRST_RETRY
            if self.loading and self._tried is not None:
                self.loading.cancel()
        needs_plan = self.version and self.version.damage and self._retry_at == math.inf
        due = bool(now != self._tried or needs_plan or time.monotonic() >= self._retry_at)
        return due and now == before and (not self.loading or self.loading.done())

    async def load(self, compiler: Compiler, pool: WorkerPool, metrics: Metrics) -> None:
        """Loads the files. On failure the old version keeps serving, and a retry is scheduled."""
        self._retry_at = math.inf
        try:
            await self._load(compiler, pool, metrics)
        except asyncio.CancelledError:
            self._tried = None
            raise
        except Exception as error:
            foreseen = isinstance(error, ConvletError | OSError)
            self._error = str(error) if foreseen else f"the server failed with {error!r:.200}"
            self._retry_at = time.monotonic() + self._retry_after
            values = fields(model=self.id, retry_in_s=self._retry_after)
            self._retry_after = min(2 * self._retry_after, _LONGEST_RETRY)
            log.error(f"{self.id} did not load: {self._error}", extra=values, exc_info=not foreseen)

    async def _load(self, compiler: Compiler, pool: WorkerPool, metrics: Metrics) -> None:
        before = self._tried = stamp(*self.paths)
        if self.version and self.version.damage:
            log.warning(f"Compiling {self.id} again. {self.error}", extra=fields(model=self.id))
        info, plan = await compiler.compile(self.name, self._options)
        self._id = self._id or info.id
        new = ModelVersion(replace(info, id=self._id), plan)
        unwanted: ModelVersion | None = new
        try:
            await pool.run_everywhere(new, Warm())
            if stamp(*self.paths) != before:
                self._tried = None
                return
            self.paths = [*self._root, *map(Path, info.files)]
            self._tried, self._error, self._retry_after = stamp(*self.paths), None, _FIRST_RETRY
            old = self.version
            if not old or old.damage or old.prepared.version != info.version:
                self.version, unwanted = new, old
                metrics.add_model(self.id, new.times, info.recipe.labels or ())
                where = f" on the GPU: {new.adapter}" if new.adapter else ""
                values = fields(model=self.id, version=info.version)
                log.info(f"Serving {self.id}{where}.", extra=values)
                if not info.recipe.labels:
                    log.warning(
                        "%s As it is, it serves /embed.", info.recipe.no_labels, extra=values
                    )
            else:
                old.prepared = replace(old.prepared, made=info.made)  # `made` is not hashed
        finally:
            if unwanted:
                pool.retire(unwanted)

    def close(self, pool: WorkerPool) -> None:
        if self.loading:
            self.loading.cancel()
        if self.version:
            pool.retire(self.version)
        self.version, self._error = None, "its folder was removed"
