"""Depthwise and pooling layers in strips, fused with the convolutions around them."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from convlet.cpu import cost
from convlet.cpu.assembler import Assembler, Fields, Scratch, activation_fields
from convlet.cpu.cost import ceil_div
from convlet.cpu.fusion import Block, Convolution
from convlet.cpu.gemm import (
    GemmSchedule,
    gemm_cycles,
    gemm_schedules,
    natural_staging,
    weight_bytes,
    window_fields,
)
from convlet.cpu.memory import Buffer, View, row_bytes, row_stride, staggered
from convlet.cpu.packing import pad_axis, requantization
from convlet.cpu.schedule import cheapest
from convlet.cpu.target import Target
from convlet.graph import Array
from convlet.graph import operators as ops
from convlet.graph.reference import pool_counts


@dataclass(frozen=True)
class BlockSchedule:
    block: Block
    strip: int  # output rows in a task
    chunk: int  # vectors of channels that go through the ring together
    task_chunks: int
    fuses_project: bool
    cycles: float = 0
    algorithm: ClassVar[str] = "block"
    growth: ClassVar[int] = 0

    def __str__(self) -> str:
        tail = ", projected" if self.fuses_project else ""
        return f"strips, {self.strip} rows x {self.task_chunks}x{self.chunk} vectors{tail}"

    @property
    def strips(self) -> int:
        return ceil_div(self.block.node.output.shape[1], self.strip)

    @property
    def ring_rows(self) -> int:
        window = self.block.window
        rows = (self.strip - 1) * window.stride[0] + window.span[0]
        return min(rows, self.block.node.inputs[0].shape[1])

    def emit(self, asm: Assembler) -> None:
        block, node, target, scratch = self.block, self.block.node, asm.target, Scratch()
        expand, project = block.expand, block.project if self.fuses_project else None
        x, (_, _, width, channels) = node.inputs[0], node.output.shape
        fields: Fields = {}
        layers = []
        if expand:
            pixels = self.ring_rows * x.shape[2]
            gemm = GemmSchedule(expand, natural_staging(expand), self.chunk, pixels)
            fields["expand"] = gemm.fields(asm, scratch, asm.view(expand.source), None)
            layers.append(asm.layer(expand.node, gemm.algorithm, str(self)))
        source = scratch.view(0, 0, x.quant) if expand else asm.view(x)
        fields |= self._ring(scratch, source, target) | _constants(block, asm)
        layers.append(asm.layer(node, "direct", str(self)))
        if project:
            stride, pixels = row_stride(row_bytes(node.output)), self.strip * width
            fields["out"] = scratch.view(pixels * stride, stride, node.output.quant)
            vectors = _best_width(project, pixels, target)[1]
            gemm = GemmSchedule(project, natural_staging(project), vectors, pixels)
            out = asm.view(project.node.output)
            fields["project"] = gemm.fields(asm, scratch, fields["out"], out)
            layers.append(asm.layer(project.node, gemm.algorithm, str(self)))
        else:
            fields["out"] = asm.view(node.output)
        if block.sums:
            fields["sums"] = View(Buffer(4 * self.strips * channels), 4 * channels)
            asm.strip_sums[node.output] = fields["sums"], self.strips
        splits = ceil_div(target.vectors(channels), self.chunk * self.task_chunks)
        asm.step("block", self.strips * splits, layers, scratch, block=fields)
        if block.project and not project:
            cheapest(gemm_schedules(block.project, target)).emit(asm)

    def _ring(self, scratch: Scratch, source: View, target: Target) -> Fields:
        node, window = self.block.node, self.block.window
        tile = _tile(node.output.shape[2], target)
        width = ceil_div(node.output.shape[2], tile) * tile  # the last tile reads to its end
        geometry = window_fields(node, window, source)
        reach = (width - 1) * window.stride[1] + window.span[1]
        geometry["padded_width"] = padded = max(geometry["padded_width"], reach)
        plane = staggered((self.ring_rows + 1) * padded * target.vector_bytes)
        chunks = self.task_chunks if self.strips > 1 else 1  # a lone strip has no rows to keep
        return {
            "window": geometry,
            "tile": tile,
            "strip": self.strip,
            "chunk": self.chunk,
            "task_chunks": self.task_chunks,
            "ring_rows": self.ring_rows,
            "ring_chunks": chunks,
            "ring_at": scratch.take(chunks * self.chunk * plane),
            "ring_plane": plane,
            "row_at": scratch.take((width + 3) * target.vector_bytes),
            "taps_at": scratch.take(4 * window.kernel[0]),
            "totals_at": scratch.take(self.chunk * target.vector_bytes),
        }


def _tile(width: int, target: Target) -> int:
    """Seven outputs at a time or eight, whichever wastes fewer. ARM cores look too little ahead
    to hide a multiply's latency with seven sums."""
    return 8 if target.arm else min((8, 7), key=lambda tile: -width % tile)


def _constants(block: Block, asm: Assembler) -> Fields:
    """Each channel's bias, scale and taps, and for pooling what each pixel is multiplied by."""
    node, op = block.node, block.node.op
    x, y, channels = node.inputs[0].quant, node.output.quant, node.output.shape[3]
    fields: Fields = {}
    if isinstance(op, ops.Conv):
        bias, scale = requantization(node, op) if x else (op.bias, np.ones(channels))
        taps = (op.weights.centred() if x else op.weights.values).reshape(channels, -1).T
        rows: Array = np.vstack([bias, scale, taps])
        fields["activation"] = activation_fields(op.activation, y)
    else:
        assert isinstance(op, ops.Pool)
        ratio = (x.scale if x else 1) / (y.scale if y else 1)
        rows = np.ones(
            (2 + (op.kind != "max") * op.window.kernel[0] * op.window.kernel[1], channels)
        )
        rows[0], rows[1] = 0, min(ratio, 1e28)
        counts = pool_counts(op, *node.inputs[0].shape[1:3])
        factors = np.minimum(counts, 1) if op.kind == "max" else 1 / np.maximum(counts, 1)
        if np.any(factors != 1):
            fields |= {"has_factors": True, "factors": asm.constant(factors.astype(np.float32))}
        fields |= {"maximum": op.kind == "max", "activation": activation_fields(ops.IDENTITY, y)}
    lanes = asm.target.lanes
    rows = pad_axis(rows.astype(np.float32), 1, asm.target.vectors(channels) * lanes)
    return fields | {"weights": asm.constant(rows.reshape(len(rows), -1, lanes).transpose(1, 0, 2))}


def _best_width(conv: Convolution, pixels: int, target: Target) -> tuple[float, int]:
    """The cycles for `pixels` pixels, and the panel width that gives them."""
    widths = cost.panel_widths(pixels, len(conv.op.weights.values), target)
    return min((gemm_cycles(conv, pixels, width, target), width) for width in widths)


def block_schedules(block: Block, target: Target) -> list[BlockSchedule]:
    _, height, _, channels = block.node.output.shape
    strips = dict.fromkeys(cost.even_split(height, rows) for rows in (1, 2, 4, 7, 14, 28))
    apart = cheapest(gemm_schedules(block.project, target)).cycles if block.project else 0
    return [
        _costed(BlockSchedule(block, strip, chunk, 1, fuses), apart, target)
        for strip in strips
        for chunk in cost.panel_widths(2, channels, target)
        for fuses in ((False, True) if block.project else (False,))
    ]


def _costed(schedule: BlockSchedule, project_apart: float, target: Target) -> BlockSchedule:
    block, strips, window = schedule.block, schedule.strips, schedule.block.window
    _, in_height, in_width, channels = block.node.inputs[0].shape
    _, height, width, _ = block.node.output.shape
    vectors, taps = target.vectors(channels), window.kernel[0] * window.kernel[1]
    chunks = ceil_div(vectors, schedule.chunk)

    cycles = vectors * height * (width * (taps / 2 + 1) + 20) + 80 * strips * chunks
    if expand := block.expand:
        pixels = ceil_div(in_height, strips) * in_width
        filling = strips * gemm_cycles(expand, pixels, schedule.chunk, target)
        filling = cost.with_weights(filling, weight_bytes(expand, target), strips, target)
    else:
        filling = 1.5 * vectors * in_height * in_width
    cycles += filling
    tasks = cost.wanted_tasks(cycles)
    task_chunks = cost.even_split(
        chunks, chunks // ceil_div(tasks, strips) if strips < 7 else chunks
    )
    if block.project and schedule.fuses_project:
        task_chunks = chunks
        projecting = strips * _best_width(block.project, schedule.strip * width, target)[0]
        cycles += cost.with_weights(projecting, weight_bytes(block.project, target), strips, target)
    else:
        cycles += project_apart
        if block.node.output.nbytes > target.l2 // 2:
            cycles += block.node.output.nbytes / cost.SHARED_CACHE_BYTES_PER_CYCLE

    # A chunk's rows should stay in the first-level cache, and a task's in the second.
    chunk_bytes = schedule.ring_rows * in_width * schedule.chunk * target.vector_bytes
    touched = vectors * in_height * in_width * target.vector_bytes
    if chunk_bytes > target.l1 * 3 // 4:
        cycles += touched / 48
    if chunk_bytes * (task_chunks if strips > 1 else 1) > target.l2 // 2:
        cycles += touched / cost.SHARED_CACHE_BYTES_PER_CYCLE
    # Threads that share the strips each fill the overlap again, and end up to a task apart.
    overlap = max(window.span[0] - window.stride[0], 0) / in_height if strips > 1 else 0
    cycles += filling * overlap / 2 + cycles / (strips * ceil_div(chunks, task_chunks)) / 2
    return replace(schedule, task_chunks=task_chunks, cycles=cycles)
