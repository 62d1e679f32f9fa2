"""Convolution on transformed tiles: Winograd and FFT."""

from dataclasses import dataclass, replace

import numpy as np

from convlet.backends.cpu import cost
from convlet.backends.cpu.assembler import Assembler, Fields, Scratch, activation_fields
from convlet.backends.cpu.cost import ceil_div
from convlet.backends.cpu.fusion import Convolution
from convlet.backends.cpu.lowering.gemm import weight_bytes, window_fields
from convlet.backends.cpu.lowering.packing import element_bytes, pack_panels, pad_axis, padded_depth
from convlet.backends.cpu.lowering.transforms import fft_twiddles, fft_weights, winograd_weights
from convlet.backends.cpu.memory import Buffer, View, row_stride, staggered
from convlet.backends.cpu.target import F32, I16, Target
from convlet.graph import Array
from convlet.graph.arithmetic import requantization

_TRANSFORM_CYCLES = {4: 45, 6: 130, 8: 290}  # of one vector of a Winograd tile, either way
_FFT_SIZES = (8, 16, 32, 64, 128, 256)
_EXACT_LIMITS = {4: 2**29, 6: 2**25}  # sums that survive the integer transform's scaling


@dataclass(frozen=True)
class TiledSchedule:
    conv: Convolution
    fft: bool
    size: int  # of an input tile
    vectors: int = 1  # in a panel
    block: int = 1  # tiles in a task
    task_panels: int = 1
    shared: bool = False  # whether the forward transform is a step of its own
    cycles: float = 0
    growth: int = 0

    @property
    def algorithm(self) -> str:
        return "fft" if self.fft else "winograd"

    @property
    def format(self) -> int:
        return int(I16 if self.conv.integer else F32)

    @property
    def tile(self) -> tuple[int, int]:
        """The outputs of one tile."""
        rows, columns = self.conv.op.window.span
        return self.size - rows + 1, self.size - columns + 1

    @property
    def tiles(self) -> int:
        _, height, width, _ = self.conv.node.output.shape
        return ceil_div(height, self.tile[0]) * ceil_div(width, self.tile[1])

    @property
    def positions(self) -> int:
        return 3 * self.size * (self.size // 2 + 1) if self.fft else self.size**2

    @property
    def form(self) -> str:
        return f"fft {self.size}x{self.size}" if self.fft else f"winograd F({self.size - 2},3)"

    def __str__(self) -> str:
        return f"{self.form}, {self.block} tiles x {self.task_panels}x{self.vectors} vectors"

    def emit(self, asm: Assembler) -> None:
        conv, target, scratch = self.conv, asm.target, Scratch()
        outputs, _, _, inputs = conv.op.weights.values.shape
        width = self.task_panels * self.vectors * target.lanes
        stride = row_stride(target.vectors(inputs) * target.lanes * element_bytes(self.format))
        spectra_step = staggered((self.tiles if self.shared else self.block) * stride)
        products_step = staggered(self.block * 4 * width)
        size = self.positions * spectra_step
        spectra = View(Buffer(size), stride) if self.shared else scratch.view(size, stride)
        fields = self._constants(asm, width) | {
            "window": window_fields(conv.node, conv.op.window, asm.view(conv.source)),
            "spectra": spectra,
            "activation": activation_fields(conv.op.activation, conv.node.output.quant),
            "fft": self.fft,
            "size": self.size,
            "tile_h": self.tile[0],
            "tile_w": self.tile[1],
            "positions": self.positions,
            "block": self.block,
            "task_panels": self.task_panels,
            "spectra_step": spectra_step,
            "products_step": products_step,
            "products_at": scratch.take(self.positions * products_step),
            "rows_at": scratch.take(4 * self.block),
            "outs_at": scratch.take(4 * self.block),
            "blank_at": scratch.take(4 * inputs),
            "work_at": scratch.take(self.fft * self.size * (self.size + 4) * target.vector_bytes),
        }
        multiplies = self.tiles * self.positions * inputs * outputs
        layers = [asm.layer(conv.node, self.algorithm, str(self), multiplies)]
        if self.shared:
            asm.step("spectra", self.tiles, layers, scratch, tiled=dict(fields))
        fields["out"] = asm.view(conv.node.output)
        fields["residual"] = conv.residual and asm.view(conv.residual)
        tasks = ceil_div(self.tiles, self.block) * ceil_div(outputs, width)
        asm.step("tiled", tasks, layers, scratch, tiled=fields)

    def _constants(self, asm: Assembler, width: int) -> Fields:
        op, target = self.conv.op, asm.target
        outputs, _, _, inputs = op.weights.values.shape
        depth = padded_depth(inputs, self.format, target)
        bias, scale = op.bias.astype(np.float32), np.ones(outputs, np.float32)
        if self.conv.integer:
            bias, scale = requantization(self.conv.node, op)
            bias = bias.astype(np.int32)
        padded = target.vectors(outputs) * target.lanes
        fields: Fields = {
            "biases": asm.constant(pad_axis(bias, 0, padded)),
            "scales": asm.constant(pad_axis(scale, 0, padded)),
            "twiddles": asm.constant(fft_twiddles(self.size)) if self.fft else 0,
        }
        values = op.weights.centred() if self.conv.integer else op.weights.values
        start = asm.constant(np.empty(0))
        for first in range(0, outputs, width):
            matrices = pad_axis(self._transformed(values[first : first + width]), 2, depth)
            asm.append(pack_panels(matrices, None, self.format, self.vectors, target))
        depth *= element_bytes(self.format)
        fields["panels"] = {
            "weights": start,
            "format": self.format,
            "columns": outputs,
            "vectors": self.vectors,
            "depth": depth,
            "vector_bytes": depth * target.lanes,
        }
        return fields

    def _transformed(self, weights: Array) -> Array:
        if self.fft:
            return fft_weights(weights, self.size, self.conv.op.window.dilation)
        return winograd_weights(weights, self.size)


def tiled_schedules(conv: Convolution, target: Target) -> list[TiledSchedule]:
    window = conv.op.window
    if not conv.plain or conv.op.groups > 1 or window.stride != (1, 1) or window.kernel == (1, 1):
        return []
    forms = []
    if window.kernel == (3, 3) and window.dilation == (1, 1):
        sizes = _exact_sizes(conv) if conv.integer else list(_TRANSFORM_CYCLES)
        forms += [TiledSchedule(conv, False, size) for size in sizes]
    if not conv.integer:
        whole = max(window.padded_size(*conv.source.shape[1:3]))
        sizes = [n for n in _FFT_SIZES if n > max(window.span) and (n == 8 or n // 2 < whole)]
        forms += [TiledSchedule(conv, True, size) for size in sizes]
    return [
        _sized(replace(form, vectors=vectors), block, target)
        for form in forms
        for vectors in cost.panel_widths(form.tiles, len(conv.op.weights.values), target)
        for block in dict.fromkeys(
            cost.even_split(form.tiles, rows * n, rows)
            for rows in [target.tile_rows[vectors - 1]]
            for n in (2, 4, 9)
        )
    ]


def _exact_sizes(conv: Convolution) -> list[int]:
    """The integer tile sizes on which no input can overflow."""
    x = conv.source.quant
    if not (x and conv.node.output.quant):
        return []
    weights = np.abs(conv.op.weights.centred())
    largest = max(x.unsigned_zero, 255 - x.unsigned_zero) * weights.sum((1, 2, 3), np.int64).max()
    fits = {4: True, 6: 12 * 12 * int(weights.max()) < 2**15}
    return [size for size, limit in _EXACT_LIMITS.items() if fits[size] and largest < limit]


def _sized(form: TiledSchedule, block: int, target: Target) -> TiledSchedule:
    outputs, _, _, inputs = form.conv.op.weights.values.shape
    element, positions, tiles = element_bytes(form.format), form.positions, form.tiles
    blocks, panels = ceil_div(tiles, block), ceil_div(target.vectors(outputs), form.vectors)
    words = ceil_div(inputs * element, 4)
    cycles = positions * sum(
        count * cost.gemm_cycles(rows, outputs, words, form.vectors, form.format, target)
        for count, rows in ((tiles // block, block), (tiles % block > 0, tiles % block or 1))
    )
    # The products of a task should stay in the cache until they are transformed back.
    panel_bytes = positions * block * form.vectors * target.vector_bytes
    most = min(target.l2 // 4 // panel_bytes, panels // ceil_div(cost.wanted_tasks(cycles), blocks))
    task_panels = cost.even_split(panels, most)
    splits = ceil_div(panels, task_panels)
    size = positions * target.vectors(outputs) * words * target.vector_bytes
    spectra = positions * block * inputs * element
    if spectra + task_panels * panel_bytes > target.l2 * 3 // 4:
        cycles += 0.25 * blocks * (splits + 1) * spectra / cost.SHARED_CACHE_BYTES_PER_CYCLE
    transform = 14 * form.size**2 if form.fft else _TRANSFORM_CYCLES[form.size]
    cycles = cost.with_weights(cycles, size, blocks, target)
    cycles += tiles * transform * (target.vectors(inputs) + target.vectors(outputs))
    return replace(
        form,
        block=block,
        task_panels=task_panels,
        shared=splits > 1 and blocks < 4 and blocks * spectra < 16 << 20,
        cycles=cycles,
        growth=max(size - weight_bytes(form.conv, target), 0),
    )
