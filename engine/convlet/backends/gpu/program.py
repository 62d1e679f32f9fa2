"""Runs a plan on the GPU. Weights are uploaded once, and each image takes one submission."""

import functools
import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from convlet.backends.gpu import adapter
from convlet.backends.interface import Result, TensorInfo
from convlet.backends.planfile import CheckedFile, PlanFile
from convlet.errors import ConvletError
from convlet.graph import Array

_MAX_TIMED_PASSES = 2048  # a query set holds 4096 timestamps
_lock = threading.Lock()  # one queue, and wgpu reports errors for the whole process


class GpuProgram(PlanFile):
    group = 1

    def __init__(self, file: CheckedFile) -> None:
        super().__init__(file)
        gpu = adapter.find()
        self.adapter, self._device = gpu.name, gpu.device
        steps = self.program["steps"]
        self._timed = len(steps) if gpu.timestamps and len(steps) <= _MAX_TIMED_PASSES else 0
        self._step_layers = [step["layer"] for step in steps]
        with _lock, _convert_gpu_errors():
            self._buffers = [self._buffer(*entry) for entry in self.program["buffers"]]
            self._steps = [self._step(step) for step in steps]
            self._results = [(self._buffers[i], size) for i, size in self.program["outputs"]]
            if self._timed:
                self._queries = gpu.device.create_query_set(type="timestamp", count=2 * self._timed)
                usage = "QUERY_RESOLVE|COPY_SRC"
                self._times = gpu.device.create_buffer(size=16 * self._timed, usage=usage)
                self._results.append((self._times, 16 * self._timed))
            size = sum(size for _, size in self._results)
            self._readback = gpu.device.create_buffer(size=size, usage="MAP_READ|COPY_DST")

    def run(self, x: Array, threads: int = 1, *, outputs: int | None = None) -> Result:
        """Runs one image, with a single read-back of all outputs. `threads` is ignored."""
        started = time.perf_counter()
        rows = self.input.stored(x).reshape(-1, _channels(self.input))
        quads = np.pad(rows, ((0, 0), (0, -rows.shape[1] % 4))) if rows.shape[1] % 4 else rows
        with _lock, _convert_gpu_errors():
            self._device.queue.write_buffer(self._buffers[0], 0, quads)
            self._device.queue.submit([self._commands()])
            self._readback.map_sync("READ")
            data = np.frombuffer(self._readback.read_mapped(), np.uint8)
            self._readback.unmap()
        parts = np.split(data, np.cumsum([size for _, size in self._results])[:-1])
        arrays = list(map(_output, parts, self.outputs[:outputs]))
        if not self._timed:
            return Result(arrays, np.empty(0))
        # Timestamps tick at the adapter's own rate, so they share out the time that the run took.
        ticks = np.maximum(np.diff(parts[-1].copy().view(np.int64).reshape(-1, 2))[:, 0], 1)
        shares = np.bincount(self._step_layers, ticks, len(self.layers)) / ticks.sum()
        return Result(arrays, shares * (time.perf_counter() - started))

    def run_many(
        self, xs: Sequence[Array], threads: int = 1, *, outputs: int | None = None
    ) -> list[Result]:
        return [self.run(x, threads, outputs=outputs) for x in xs]

    def _commands(self) -> Any:
        encoder = self._device.create_command_encoder()
        for index, (pipeline, bindings, groups) in enumerate(self._steps):
            clock = None
            if self._timed:
                clock = {
                    "query_set": self._queries,
                    "beginning_of_pass_write_index": 2 * index,
                    "end_of_pass_write_index": 2 * index + 1,
                }
            work = encoder.begin_compute_pass(timestamp_writes=clock)
            work.set_pipeline(pipeline)
            work.set_bind_group(0, bindings)
            work.dispatch_workgroups(*groups)
            work.end()
        if self._timed:
            encoder.resolve_query_set(self._queries, 0, 2 * self._timed, self._times, 0)
        offset = 0
        for buffer, size in self._results:
            encoder.copy_buffer_to_buffer(buffer, 0, self._readback, offset, size)
            offset += size
        return encoder.finish()

    def _buffer(self, size: int, offset: int | None) -> Any:
        if offset is None:
            return self._device.create_buffer(size=size, usage="STORAGE|COPY_SRC|COPY_DST")
        data = memoryview(self.memory)[offset : offset + size]
        return self._device.create_buffer_with_data(data=data, usage="STORAGE|UNIFORM|COPY_SRC")

    def _step(self, step: dict[str, Any]) -> tuple[Any, Any, list[int]]:
        pipeline, layout = _pipeline(self.program["shaders"][step["shader"]], len(step["buffers"]))
        entries = [
            {"binding": slot, "resource": {"buffer": self._buffers[index]}}
            for slot, index in enumerate(step["buffers"])
        ]
        bindings = self._device.create_bind_group(layout=layout, entries=entries)
        return pipeline, bindings, step["groups"]


@functools.lru_cache(maxsize=256)
def _pipeline(source: str, buffers: int) -> tuple[Any, Any]:
    """A shader's first buffer is its parameters, and its second the only one that it writes."""
    device = adapter.find().device
    kinds = ["uniform", "storage", *["read-only-storage"] * (buffers - 2)]
    entries = [
        {"binding": slot, "visibility": "COMPUTE", "buffer": {"type": kind}}
        for slot, kind in enumerate(kinds)
    ]
    layout = device.create_bind_group_layout(entries=entries)
    pipeline = device.create_compute_pipeline(
        layout=device.create_pipeline_layout(bind_group_layouts=[layout]),
        compute={"module": device.create_shader_module(code=source), "entry_point": "main"},
    )
    return pipeline, layout


@contextmanager
def _convert_gpu_errors() -> Iterator[None]:
    import wgpu

    try:
        yield
    except (RuntimeError, wgpu.GPUError) as error:
        raise ConvletError(f"the GPU failed: {' '.join(str(error).split()):.600}") from None


def _channels(info: TensorInfo) -> int:
    return math.prod(info.shape[-1:])


def _output(quads: Array, info: TensorInfo) -> Array:
    rows = quads.reshape(math.prod(info.shape[:-1]), -1)
    return info.restored(rows[:, : _channels(info) * (1 if info.quant else 4)].flatten())
