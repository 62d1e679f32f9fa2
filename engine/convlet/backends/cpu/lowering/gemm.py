"""Convolution as one GEMM: indirect, im2col, pointwise and fully connected."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from convlet.backends.cpu import cost
from convlet.backends.cpu.assembler import Assembler, Fields, Scratch, activation_fields
from convlet.backends.cpu.cost import ceil_div
from convlet.backends.cpu.fusion import Convolution
from convlet.backends.cpu.lowering.packing import element_bytes, pack_panels, pad_axis, padded_depth
from convlet.backends.cpu.memory import View
from convlet.backends.cpu.target import F32, I8, Target
from convlet.graph import Array, Node
from convlet.graph import operators as ops
from convlet.graph.arithmetic import as_int8, requantization
from convlet.system.native import lib

DIRECT, STAGED, IM2COL = lib.CONVLET_DIRECT, lib.CONVLET_STAGED, lib.CONVLET_IM2COL


def window_fields(node: Node, window: ops.Window, source: View | None) -> Fields:
    _, height, width, channels = node.inputs[0].shape
    fields: Fields = {"in": source, "height": height, "width": width, "channels": channels}
    for name in ("kernel", "stride", "dilation"):
        fields[f"{name}_h"], fields[f"{name}_w"] = getattr(window, name)
    fields["pad_top"], fields["pad_left"] = window.padding[:2]
    fields["out_height"], fields["out_width"] = node.output.shape[1:3]
    fields["padded_width"] = window.padded_size(height, width)[1]
    return fields


def gemm_format(conv: Convolution, target: Target) -> int:
    return target.integer_format if conv.integer else int(F32)


def natural_staging(conv: Convolution) -> int:
    window = conv.op.window
    if conv.plain and not conv.integer and window.padding == ops.NO_PADDING:
        return int(DIRECT)
    return int(IM2COL if window.kernel == (1, 1) else STAGED)


def depth_words(conv: Convolution, target: Target) -> int:
    format = gemm_format(conv, target)
    return ceil_div(conv.op.weights.values[0].size * element_bytes(format), 4)


def weight_bytes(conv: Convolution, target: Target) -> int:
    return 4 * depth_words(conv, target) * len(conv.op.weights.values)


def gemm_cycles(conv: Convolution, rows: int, vectors: int, target: Target) -> float:
    """For `rows` pixels of every group."""
    columns, words = len(conv.op.weights.values) // conv.op.groups, depth_words(conv, target)
    format = gemm_format(conv, target)
    return conv.op.groups * cost.gemm_cycles(rows, columns, words, vectors, format, target)


@dataclass(frozen=True)
class GemmSchedule:
    conv: Convolution
    staging: int
    vectors: int  # in a panel
    block: int  # pixels in a task
    task_panels: int = 1
    cycles: float = 0
    growth: ClassVar[int] = 0

    @property
    def algorithm(self) -> str:
        if self.conv.op.window.kernel == (1, 1):
            return "gemv" if self.conv.pixels == 1 else "gemm"
        return "im2col" if self.staging == IM2COL else "indirect"

    def __str__(self) -> str:
        return f"{self.algorithm}, {self.block} pixels x {self.task_panels}x{self.vectors} vectors"

    def emit(self, asm: Assembler) -> None:
        conv, scratch = self.conv, Scratch()
        fields = self.fields(asm, scratch, asm.view(conv.source), asm.view(conv.node.output))
        panels = ceil_div(asm.target.vectors(fields["panels"]["columns"]), self.vectors)
        splits = conv.op.groups * ceil_div(panels, self.task_panels)
        layer = asm.layer(conv.node, self.algorithm, str(self))
        asm.step("conv", ceil_div(conv.pixels, self.block) * splits, [layer], scratch, conv=fields)

    def fields(self, asm: Assembler, scratch: Scratch, source: View, out: View | None) -> Fields:
        """A `convlet_conv` for up to `block` pixels at a time."""
        conv, op, target = self.conv, self.conv.op, asm.target
        format, channels = gemm_format(conv, target), op.weights.values.shape[3]
        window = window_fields(conv.node, op.window, source) | {"channels": channels}
        if conv.planar:
            window["plane"] = window["height"] * window["width"] * source.element
            window["in"] = View(source.buffer, source.element, source.quant, source.offset)
        if op.window == ops.Window():  # one long row
            window |= {"height": 1, "out_height": 1, "width": conv.pixels, "out_width": conv.pixels}

        pixel = channels * element_bytes(format)
        if self.staging == IM2COL:
            pitch = pixel * op.window.kernel[0] * op.window.kernel[1]
            taps, staged = np.zeros(1, np.int32), self.block * pitch
        elif self.staging == STAGED:
            pitch, taps = pixel, _taps(op.window, window["padded_width"], pixel, pixel)
            rows = min(ceil_div(self.block - 1, window["out_width"]), window["out_height"] - 1)
            staged = (
                (rows * op.window.stride[0] + op.window.span[0]) * window["padded_width"] * pitch
            )
        else:
            pitch, taps, staged = 0, _taps(op.window, window["width"], source.stride, pixel), 0

        packed, depth, row_sums = self._packed(len(taps), format, target)
        columns = len(op.weights.values) // op.groups
        picks = np.array(conv.picks, np.int32) * source.element
        return {
            "window": window,
            "taps": asm.constant(taps),
            "picks": asm.constant(picks),
            "panels": {
                "weights": asm.constant(packed),
                "format": format,
                "columns": columns,
                "vectors": self.vectors,
                "depth": depth,
                "vector_bytes": packed.shape[1] // target.vectors(columns),
            },
            "out": out,
            "residual": conv.residual and asm.view(conv.residual),
            "gate": conv.gate and asm.view(conv.gate),
            "activation": activation_fields(op.activation, conv.node.output.quant),
            "tap_count": len(taps),
            "groups": op.groups,
            "staging": self.staging,
            "picked": bool(conv.picks),
            "pitch": pitch,
            "row_sums": row_sums,
            "block": self.block,
            "task_panels": self.task_panels,
            "staged_at": scratch.take(staged + 8),  # the last run may be read to a whole word
            "rows_at": scratch.take(4 * self.block),
            "outs_at": scratch.take(4 * self.block),
            "sums_at": scratch.take(4 * self.block),
        }

    def _packed(self, taps: int, format: int, target: Target) -> tuple[Array, int, bool]:
        """Each group's panels, the bytes in a tap's run, and whether row sums are needed."""
        op, x = self.conv.op, self.conv.source.quant
        values = op.weights.centred() if x else op.weights.values
        runs = values.reshape(len(values), taps, -1)
        depth = padded_depth(runs.shape[2], format, target)
        matrix = pad_axis(runs, 2, depth).reshape(len(values), -1)
        header, zero = op.bias.astype(np.float32)[None], np.zeros(len(values), np.int16)
        if x:
            bias, scale = requantization(self.conv.node, op)
            if format == I8:
                bias -= (x.unsigned_zero - 128 * target.i8_signed) * matrix.sum(1, dtype=np.int64)
                matrix, zero = as_int8(matrix)  # row sums make up for zero points
            header = np.stack([bias.astype(np.int32), scale.view(np.int32), zero.astype(np.int32)])
        header = header.reshape(len(header), op.groups, -1).transpose(1, 0, 2)
        grouped = matrix.reshape(op.groups, -1, matrix.shape[1])
        packed = pack_panels(grouped, header, format, self.vectors, target)
        return packed, depth * element_bytes(format), bool(zero.any())


def _taps(window: ops.Window, width: int, pitch: int, pixel: int) -> Array:
    """Where a patch's runs start. Pixels that touch in memory make one run."""
    (kh, kw), (dh, dw) = window.kernel, window.dilation
    columns = np.arange(1 if pitch == pixel and dw == 1 else kw) * dw
    return ((np.arange(kh)[:, None] * dh * width + columns) * pitch).astype(np.int32).reshape(-1)


def gemm_schedules(conv: Convolution, target: Target) -> list[GemmSchedule]:
    stagings = dict.fromkeys((natural_staging(conv), IM2COL))
    columns = len(conv.op.weights.values) // conv.op.groups
    return [
        _schedule(conv, staging, vectors, share, target)
        for staging in stagings
        for vectors in cost.panel_widths(conv.pixels, columns, target)
        for share in (2, 4, 16)
    ]


def _schedule(
    conv: Convolution, staging: int, vectors: int, share: int, target: Target
) -> GemmSchedule:
    """A block of pixels takes 1 / `share` of the second-level cache, and meets every panel."""
    op, pixels = conv.op, conv.pixels
    words, size = depth_words(conv, target), weight_bytes(conv, target)
    kernel, stride = np.prod(op.window.kernel), np.prod(op.window.stride)
    read = int(4 * words * (1 if staging == IM2COL else min(stride / kernel, 1))) + 1
    panels = ceil_div(target.vectors(len(op.weights.values) // op.groups), vectors)
    tasks = cost.wanted_tasks(max(gemm_cycles(conv, pixels, vectors, target), size / 4))
    most = min(target.l2 // share // read, 512)
    if size < target.l2 // 2:  # weights stay in the cache, so the work is best split by pixels
        most = min(most, max(ceil_div(pixels * op.groups, tasks), 48))
    block = cost.even_split(pixels, most, target.tile_rows[vectors - 1])
    blocks = ceil_div(pixels, block)
    task_panels = cost.even_split(panels, panels // ceil_div(tasks, blocks * op.groups))

    cycles = gemm_cycles(conv, block, vectors, target) * pixels / block
    if staging == IM2COL and kernel > 1:
        cycles += pixels * op.groups * (words / 4 + 25 * op.window.kernel[0])
    elif staging == STAGED:
        rows = (block / conv.node.output.shape[2] + 1) * op.window.stride[0] + op.window.span[0]
        cycles += blocks * rows * np.prod(conv.node.inputs[0].shape[2:]) / 8
    if block * read > target.l1 // 2:
        cycles *= 1.02
    cycles = cost.with_weights(cycles, size, blocks, target)
    return GemmSchedule(conv, staging, vectors, block, task_panels, cycles)
