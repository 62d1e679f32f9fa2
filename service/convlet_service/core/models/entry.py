"""One served model: it follows its files and swaps in each new version that works."""

import asyncio
import math
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from convlet.errors import ConvletError
from convlet.loading.info import ModelInfo
from convlet.loading.options import LoadOptions
from convlet_service.core.models.folders import Stamp, stamp
from convlet_service.core.models.version import Version
from convlet_service.core.pool.supervisor import Pool
from convlet_service.errors import Refusal
from convlet_service.ipc.child import Child, ChildLost
from convlet_service.ipc.messages import Warm
from convlet_service.ipc.wire import Frame
from convlet_service.logs import fields, log

State = Literal["loading", "ready", "failed"]
_FIRST_RETRY, _LAST_RETRY = 30, 3600  # seconds; the fault may be the network's or the memory's
_PATIENCE = 30


class Compiler:
    """Compiles one model at a time, since boards have little memory."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    async def compile(self, name: str, options: LoadOptions) -> tuple[Version, list[Path]]:
        """The version, and the files that it came from."""
        async with self._turn():
            child = Child("convlet_service.children.compiler")
            try:
                reply = await child.call(Frame((name, options)))
            except ChildLost:
                cause = f"the process that loads the model ended ({await child.stop()})"
                raise ConvletError(f"{cause}. It may have run out of memory.") from None
            finally:
                await child.stop()
        if isinstance(reply.message, str):
            raise ConvletError(reply.message)
        info = ModelInfo.from_dict(reply.message)
        return Version(info, reply.descriptors[0]), [Path(file) for file in info.files]

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """One model's long download must not hold up the others for ever."""
        locked = False
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE):
                locked = await self._lock.acquire()
        try:
            yield
        finally:
            if locked:
                self._lock.release()


class Entry:
    def __init__(self, name: str, options: LoadOptions, id: str | None = None) -> None:
        """Without an `id`, the model's own is taken when it first loads."""
        self.name, self._options, self._id = name, options, id
        self.version: Version | None = None
        self.error: str | None = None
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
    def state(self) -> State:
        return "ready" if self.version else "failed" if self.error else "loading"

    def serving(self) -> Version:
        if not self.version:
            cause = f"did not load: {self.error}" if self.error else "is still loading."
            raise Refusal("not_ready", f"The model {self.id} {cause}")
        return self.version

    def is_due(self, now: Stamp) -> bool:
        """Changed files are loaded once they have stood still from one look to the next."""
        before, self._seen = self._seen, now
        if now != self._tried:
            self._retry_after = _FIRST_RETRY
            if self.loading and self._tried is not None:
                self.loading.cancel()
        due = now != self._tried or time.monotonic() >= self._retry_at
        return due and now == before and (not self.loading or self.loading.done())

    async def load(self, compiler: Compiler, pool: Pool) -> None:
        """Whatever goes wrong, the version that serves goes on serving."""
        self._retry_at = math.inf
        before = self._tried = stamp(*self.paths)
        new: Version | None = None
        try:
            new, files = await compiler.compile(self.name, self._options)
            self._id = self._id or new.prepared.id
            new.prepared = replace(new.prepared, id=self._id)
            await pool.run_everywhere(new, Warm())
            if stamp(*self.paths) != before:
                self._tried = None
                return
            self.paths = [*self._root, *files]
            self._tried, self.error = stamp(*self.paths), None
            if not self.version or self.version.prepared.version != new.prepared.version:
                values = fields(model=self.id, version=new.prepared.version)
                where = f" on the GPU: {new.adapter}" if new.adapter else ""
                log.info(f"Serving {self.id}{where}.", extra=values)
                self.version, new = new, self.version
        except (ConvletError, OSError) as error:
            self.error = str(error)
            self._retry_at = time.monotonic() + self._retry_after
            self._retry_after = min(2 * self._retry_after, _LAST_RETRY)
            log.error(f"{self.id} did not load: {error}", extra=fields(model=self.id))
        except asyncio.CancelledError:
            self._tried = None
            raise
        finally:
            if new:
                pool.retire(new)
