"""The memory and threads that running a Plan needs."""

import contextlib
import mmap
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from convlet.backends.cpu.plan import Plan
from convlet.backends.interface import Result
from convlet.errors import ConvletError
from convlet.graph import Array
from convlet.system.native import ffi, lib

MAX_THREADS = 256
_HUGE_PAGE = 2 << 20


class Context:
    """Runs any plan, in memory that grows to fit the largest. It is not thread-safe."""

    def __init__(self) -> None:
        self._job = ffi.new("convlet_job *")
        self._memory: dict[str, Array] = {}
        self._bound: tuple[int, ...] = ()
        self._pool: Any = None
        self._pid = 0

    def run(self, plan: Plan, x: Array, threads: int = 1, outputs: int | None = None) -> Result:
        """Runs one image, in the layout and type of the source model."""
        return self.run_together(plan, [x], threads, outputs)[0]

    def run_together(
        self, plan: Plan, xs: Sequence[Array], threads: int = 1, outputs: int | None = None
    ) -> list[Result]:
        """Runs up to `CONVLET_MAX_IMAGES` images, each in an arena of its own."""
        job = self._job
        self._reserve(plan, min(max(threads, 1), MAX_THREADS), len(xs))
        inputs = [ffi.from_buffer(plan.input.stored(x)) for x in xs]  # these keep the copies alive
        seconds = np.empty((len(xs), len(plan.layers)))
        job.isa, job.steps, job.constants = plan.isa_index, plan.steps, plan.constants
        job.layer_count, job.seconds = len(plan.layers), ffi.from_buffer("double[]", seconds)
        job.inputs = inputs
        if lib.convlet_run(self._own_pool(), job):
            raise ConvletError(
                'A value in this model passed 65504, the most that precision "fast" can hold on '
                'this CPU. Use precision "exact".'
            )
        wanted, results = range(len(plan.outputs))[:outputs], []
        for image in range(len(xs)):
            arena = self._memory["arena"][image * plan.arena_bytes :]
            results.append(Result([plan.output(i, arena) for i in wanted], seconds[image]))
        return results

    def allocate(self, size: int) -> Array:
        """Page-aligned bytes, on huge pages where those fit."""
        memory = mmap.mmap(-1, size + _HUGE_PAGE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        array = np.frombuffer(memory, np.uint8)
        start = -array.ctypes.data % _HUGE_PAGE
        if size >= _HUGE_PAGE // 8:
            with contextlib.suppress(OSError):
                memory.madvise(mmap.MADV_HUGEPAGE)
        return array[start : start + size]

    def _reserve(self, plan: Plan, threads: int, images: int) -> None:
        bound = (plan.arena_bytes, plan.scratch_bytes, plan.step_count, threads, images)
        if bound == self._bound:
            return
        job, self._bound = self._job, ()
        job.arena_bytes, job.scratch_bytes, job.step_count, job.threads, job.images = bound
        sizes = {
            "arena": plan.arena_bytes * images,
            "scratch": plan.scratch_bytes * threads * images,
            "control": lib.convlet_control_bytes(plan.step_count, threads, images),
        }
        for name, size in sizes.items():
            if name not in self._memory or len(self._memory[name]) < size:
                try:
                    self._memory[name] = self.allocate(size)
                except OSError as error:
                    raise ConvletError(f"No room for {size >> 20} MiB to run in: {error}") from None
                setattr(job, name, ffi.from_buffer(self._memory[name]))
        self._bound = bound

    def _own_pool(self) -> Any:
        """Threads do not survive a fork, so a child gets a new pool and abandons the old one."""
        if self._pid != (pid := os.getpid()):
            if not (pool := lib.convlet_pool_new()):
                raise MemoryError
            # The finaliser holds the library, which Python might otherwise unload first at exit.
            library, getpid = lib, os.getpid
            self._pool = ffi.gc(pool, lambda p: getpid() == pid and library.convlet_pool_free(p))
            self._pid = pid
        return self._pool
