"""A version's plans for embeddings and heat maps, each compiled when it is first asked for."""

import asyncio
import math
import os
import time
from dataclasses import dataclass, replace

from convlet.errors import ConvletError
from convlet.loading.options import LoadOptions
from convlet.loading.variants import Variant
from convlet_service.core.models.compiler import Compiler
from convlet_service.core.pool.supervisor import Pool
from convlet_service.core.version import Version
from convlet_service.errors import Refusal
from convlet_service.logs import fields, log

_RETRY_SECONDS = 10


@dataclass
class _Failure:
    code: str
    sentence: str
    until: float  # on the monotonic clock


class Variants:
    def __init__(
        self, of: Version, name: str, options: LoadOptions, compiler: Compiler, pool: Pool
    ) -> None:
        self._prepared, self._name, self._options = of.prepared, name, options
        self._compiler, self._pool = compiler, pool
        self._tasks: dict[Variant, asyncio.Task[Version | _Failure]] = {}

    async def get(self, variant: Variant) -> Version:
        """The compiling goes on if the caller stops waiting, so that a later request finds it."""
        task = self._tasks.get(variant)
        if not task or (task.done() and self._is_spent(task.result())):
            task = self._tasks[variant] = asyncio.create_task(self._compile(variant))
        if isinstance(outcome := await asyncio.shield(task), _Failure):
            raise Refusal(outcome.code, outcome.sentence)
        return outcome

    def close(self) -> None:
        while self._tasks:
            _, task = self._tasks.popitem()
            if not task.cancel() and not task.cancelled():
                self._free(task.result())

    def _is_spent(self, outcome: Version | _Failure) -> bool:
        if isinstance(outcome, _Failure):
            return time.monotonic() > outcome.until
        if outcome.damage:
            self._free(outcome)
        return bool(outcome.damage)

    def _free(self, outcome: Version | _Failure) -> None:
        if isinstance(outcome, Version):
            self._pool.retire(outcome)

    async def _compile(self, variant: Variant) -> Version | _Failure:
        id = self._prepared.id
        try:
            info, plan = await self._compiler.compile(self._name, self._options, variant)
            if info.version != self._prepared.version:
                os.close(plan)
                raise ConvletError("its files have changed since this version was loaded.")
            return Version(replace(info, id=id), plan)
        except (ConvletError, OSError) as error:
            if isinstance(error, Refusal) and error.code == "no_heat_map":
                return _Failure(error.code, f"{error} Ask with heat=false.", math.inf)
            sentence = f"The model {id} could not be compiled for its {variant}: {error}"
            log.error("%s", sentence, extra=fields(model=id))
            return _Failure("not_ready", sentence, time.monotonic() + _RETRY_SECONDS)
