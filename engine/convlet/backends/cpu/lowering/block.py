"""Depthwise and pooling layers in strips, fused with the convolutions around them."""

from dataclasses import dataclass, replace
from typing import ClassVar

from convlet.backends.cpu import cost
from convlet.backends.cpu.assembler import Assembler, Fields, Scratch, activation_fields
from convlet.backends.cpu.cost import ceil_div
from convlet.backends.cpu.fusion import Block, Convolution
from convlet.backends.cpu.lowering.gemm import (
    DIRECT,
    GemmSchedule,
    gemm_cycles,
    gemm_format,
    gemm_schedules,
    natural_staging,
    weight_bytes,
    window_fields,
)
from convlet.backends.cpu.lowering.packing import element_bytes, pad_axis
from convlet.backends.cpu.memory import Buffer, View, row_stride, staggered
from convlet.backends.cpu.schedule import cheapest
from convlet.backends.cpu.target import I8, Target
from convlet.graph import operators as ops
from convlet.graph.arithmetic import channel_constants, pixel_factors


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
            pixels = self.strip * width
            handover, fields["out"] = _handover(project, pixels, scratch, target)
            gemm = GemmSchedule(project, DIRECT, _best_width(project, pixels, target)[1], pixels)
            fields["project"] = gemm.fields(asm, scratch, handover, asm.view(project.node.output))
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


def _handover(
    project: Convolution, pixels: int, scratch: Scratch, target: Target
) -> tuple[View, Fields]:
    """The strip between the two layers, to read and to write. It has the GEMM's own format."""
    x, format = project.source, gemm_format(project, target)
    element = element_bytes(format)
    stride = row_stride(target.vectors(x.shape[3]) * target.lanes * element)
    view = scratch.view(pixels * stride + 8, stride, x.quant)  # rows are read to a whole word
    fields = view.fields() | {"quantized": element % 4}
    fields["zero"] -= 128 * (format == I8 and target.i8_signed)
    return view, fields


def _tile(width: int, target: Target) -> int:
    """Seven outputs at a time or eight, whichever wastes fewer. ARM cores look too little ahead
    to hide a multiply's latency with seven sums."""
    return 8 if target.arm else min((8, 7), key=lambda tile: -width % tile)


def _constants(block: Block, asm: Assembler) -> Fields:
    node, op, lanes = block.node, block.node.op, asm.target.lanes
    rows = pad_axis(channel_constants(node), 1, asm.target.vectors(node.output.shape[3]) * lanes)
    activation = op.activation if isinstance(op, ops.Conv) else ops.IDENTITY
    factors = pixel_factors(node)
    return {
        "weights": asm.constant(rows.reshape(len(rows), -1, lanes).transpose(1, 0, 2)),
        "activation": activation_fields(activation, node.output.quant),
        "maximum": isinstance(op, ops.Pool) and op.kind == "max",
        "has_factors": factors is not None,
        "factors": 0 if factors is None else asm.constant(factors),
    }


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
