"""The ways to run a unit of work, as plain data. None changes what the unit computes.

A schedule's `key` names it among the unit's others, and its `str` is for people. Its `form` is
what it shares with those that differ from it only in their sizes.
"""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar, Literal, TypeAlias

from convlet.backends.cpu.fusion import Block, Chain, Convolution, Product
from convlet.backends.cpu.number_formats import SCALED_I16, NumberFormat
from convlet.graph import operators as ops
from convlet.system.native import lib


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def even_split(total: int, most: int, unit: int = 1) -> int:
    """The size of the fewest near-equal parts of at most about `most`, in multiples of `unit`."""
    parts = ceil_div(total, max(most, unit))
    return min(ceil_div(ceil_div(total, parts), unit) * unit, total)


class Staging(IntEnum):
    """Where a GEMM reads: the input itself, a padded copy of it, or whole patches."""

    DIRECT = lib.CONVLET_DIRECT
    STAGED = lib.CONVLET_STAGED
    IM2COL = lib.CONVLET_IM2COL


def natural_staging(conv: Convolution, format: NumberFormat) -> Staging:
    """The staging that copies least."""
    window = conv.op.window
    if conv.gate and format.code == SCALED_I16:
        return Staging.DIRECT  # scaling applies the gate
    as_it_is = conv.plain and not conv.integer and conv.source.element == format.staged
    overlapping = format.code == SCALED_I16 and window.kernel != (1, 1)
    if as_it_is and window.padding == ops.NO_PADDING and not overlapping:
        return Staging.DIRECT
    return Staging.IM2COL if window.kernel == (1, 1) else Staging.STAGED


def plain_weight_bytes(conv: Convolution, format: NumberFormat) -> int:
    """The size of a convolution's packed weights, with no transform."""
    return format.padded_depth(conv.depth) * format.weights.bytes * conv.outputs


@dataclass(frozen=True)
class GemmSchedule:
    conv: Convolution
    format: NumberFormat
    staging: Staging
    vectors: int  # in a panel
    task_pixels: int
    task_panels: int = 1
    parts: int = 1  # of the input's channels, which a task adds up in turn
    growth: ClassVar[int] = 0

    @property
    def algorithm(self) -> str:
        if self.conv.op.window.kernel == (1, 1):
            return "gemv" if self.conv.pixels == 1 else "gemm"
        return "im2col" if self.staging == Staging.IM2COL else "indirect"

    @property
    def form(self) -> str:
        return f"gemm {self.format.code} {self.staging.name}"

    @property
    def key(self) -> str:
        return f"{self.form} {self.vectors} {self.task_pixels} {self.task_panels} {self.parts}"

    def __str__(self) -> str:
        panels = f"{self.task_panels}x{self.vectors} vectors"
        parts = f", in {self.parts} parts" if self.parts > 1 else ""
        return f"{self.algorithm}, {self.task_pixels} pixels x {panels}{parts}"

    @property
    def panels(self) -> int:
        """The number of panels in one group."""
        return ceil_div(self.format.vectors(self.conv.columns), self.vectors)

    @property
    def pixel_splits(self) -> int:
        return ceil_div(self.conv.pixels, self.task_pixels)

    @property
    def panel_splits(self) -> int:
        return ceil_div(self.panels, self.task_panels)

    @property
    def tasks(self) -> int:
        return self.pixel_splits * self.conv.op.groups * self.panel_splits

    @property
    def weight_bytes(self) -> int:
        return plain_weight_bytes(self.conv, self.format)

    @property
    def tensor_bytes(self) -> int:
        """The size of the input and the output."""
        return self.conv.source.nbytes + self.conv.node.output.nbytes

    @property
    def pixel_bytes(self) -> int:
        """How much staged input each further pixel of a task needs."""
        window = self.conv.op.window
        new = min(math.prod(window.stride) / math.prod(window.kernel), 1)
        patch = self.format.real.bytes * self.format.words(self.conv.depth // self.parts)
        return int(patch * (1 if self.staging == Staging.IM2COL else new)) + 1


@dataclass(frozen=True)
class BlockSchedule:
    block: Block
    lanes: int  # channels in a vector
    strip: int  # output rows in a task
    chunk: int  # vectors of channels that go through the ring together
    task_chunks: int
    expand_format: NumberFormat | None
    project: GemmSchedule | None  # if it is fused, only its format is used
    fuses_project: bool
    algorithm: ClassVar[str] = "block"
    growth: ClassVar[int] = 0

    @property
    def form(self) -> str:
        formats = (self.expand_format, self.project and self.project.format)
        return f"block {[format and format.code for format in formats]} {self.fuses_project}"

    @property
    def key(self) -> str:
        return f"{self.form} {self.strip} {self.chunk} {self.task_chunks}"

    def __str__(self) -> str:
        tail = ", projected" if self.fuses_project else ""
        return f"strips, {self.strip} rows x {self.task_chunks}x{self.chunk} vectors{tail}"

    @property
    def vectors(self) -> int:
        return ceil_div(self.block.node.output.shape[3], self.lanes)

    @property
    def chunks(self) -> int:
        return ceil_div(self.vectors, self.chunk)

    @property
    def strips(self) -> int:
        return ceil_div(self.block.node.output.shape[1], self.strip)

    @property
    def tasks(self) -> int:
        return self.strips * ceil_div(self.chunks, self.task_chunks)

    @property
    def weight_bytes(self) -> int:
        """The size of the weights of the convolutions around the depthwise layer."""
        expand, format = self.block.expand, self.expand_format
        before = plain_weight_bytes(expand, format) if expand and format else 0
        return before + (self.project.weight_bytes if self.project else 0)

    @property
    def tensor_bytes(self) -> int:
        block = self.block
        source = block.expand.source if block.expand else block.node.inputs[0]
        return source.nbytes + (block.project or block).node.output.nbytes

    @property
    def strip_inputs(self) -> int:
        """The input rows that a strip sees, padding included."""
        window = self.block.window
        return (self.strip - 1) * window.stride[0] + window.span[0]

    @property
    def ring_rows(self) -> int:
        return min(self.strip_inputs, self.block.node.inputs[0].shape[1])

    @property
    def ring_chunks(self) -> int:
        """A lone strip has no rows to keep for the next."""
        return self.task_chunks if self.strips > 1 else 1


@dataclass(frozen=True)
class SpectralSchedule:
    """Winograd or the FFT, on square cells of the image."""

    conv: Convolution
    format: NumberFormat
    algorithm: Literal["winograd", "fft"]
    size: int  # a cell's side, in the input
    vectors: int = 1  # in a panel
    task_cells: int = 1
    task_panels: int = 1
    shared: bool = False  # whether the forward transform is a step of its own
    by_position: bool = False  # whether the inverse is a step too, with one GEMM a task between
    compact: bool = False  # whether the plan keeps nine values per filter, which a task expands

    @property
    def form(self) -> str:
        variant = " by position" * self.by_position + " compact" * self.compact
        return f"{self.algorithm} {self.format.code} {self.size}{variant}"

    @property
    def key(self) -> str:
        return f"{self.form} {self.vectors} {self.task_cells} {self.task_panels}"

    def __str__(self) -> str:
        fft = self.algorithm == "fft"
        name = f"fft {self.size}x{self.size}" if fft else f"winograd F({self.size - 2},3)"
        name += ", compact" * self.compact
        if self.by_position:
            return f"{name}, by position, {self.vectors} vectors"
        return f"{name}, {self.task_cells} cells x {self.task_panels}x{self.vectors} vectors"

    @property
    def cell(self) -> tuple[int, int]:
        """The outputs of one cell."""
        rows, columns = self.conv.op.window.span
        return self.size - rows + 1, self.size - columns + 1

    @property
    def cells(self) -> int:
        _, height, width, _ = self.conv.node.output.shape
        return ceil_div(height, self.cell[0]) * ceil_div(width, self.cell[1])

    @property
    def positions(self) -> int:
        return 3 * self.size * (self.size // 2 + 1) if self.algorithm == "fft" else self.size**2

    @property
    def panels(self) -> int:
        return ceil_div(self.format.vectors(self.conv.outputs), self.vectors)

    @property
    def cell_splits(self) -> int:
        return ceil_div(self.cells, self.task_cells)

    @property
    def panel_splits(self) -> int:
        return ceil_div(self.panels, self.task_panels)

    @property
    def tasks(self) -> int:
        """The number of tasks in the step with the GEMMs."""
        return self.positions if self.by_position else self.cell_splits * self.panel_splits

    @property
    def product_bytes(self) -> int:
        """The size of one panel's products, for a task's cells."""
        vector = self.format.lanes * self.format.real.bytes
        return self.positions * self.task_cells * self.vectors * vector

    @property
    def spectra_bytes(self) -> int:
        """The size of a task's transformed input cells."""
        return self.positions * self.task_cells * self.conv.inputs * self.format.input.bytes

    @property
    def vector_bytes(self) -> int:
        """The size of the weights of one vector of outputs, at one position."""
        format = self.format
        return format.lanes * format.padded_depth(self.conv.inputs) * format.weights.bytes

    @property
    def weight_bytes(self) -> int:
        matrices = 9 if self.compact else self.positions
        return matrices * self.format.vectors(self.conv.outputs) * self.vector_bytes

    @property
    def task_bytes(self) -> int:
        """What a task writes for itself: its products, and any weights that it expands."""
        weights = self.positions * self.vectors * self.vector_bytes if self.compact else 0
        return self.task_panels * (self.product_bytes + weights)

    @property
    def tensor_bytes(self) -> int:
        return self.conv.source.nbytes + self.conv.node.output.nbytes

    @property
    def growth(self) -> int:
        """Bytes that the transformed weights take beyond the plain ones."""
        return max(self.weight_bytes - plain_weight_bytes(self.conv, self.format), 0)


@dataclass(frozen=True)
class ProductSchedule:
    product: Product
    format: NumberFormat
    task_rows: int
    algorithm: ClassVar[str] = "gemm"
    growth: ClassVar[int] = 0
    weight_bytes: ClassVar[int] = 0
    tensor_bytes: ClassVar[int] = 0

    @property
    def form(self) -> str:
        return f"product {self.format.code}"

    @property
    def key(self) -> str:
        return f"{self.form} {self.task_rows}"

    def __str__(self) -> str:
        return f"gemm, {self.task_rows} rows of {self.product.matrices} matrices"

    @property
    def tasks(self) -> int:
        return self.product.matrices * ceil_div(self.product.rows, self.task_rows)


ConvSchedule: TypeAlias = GemmSchedule | SpectralSchedule


@dataclass(frozen=True)
class ChainSchedule:
    chain: Chain
    members: tuple[ConvSchedule | BlockSchedule, ...]  # each sized for one strip
    strip: int  # output rows in a task. With 0, each member is a step of its own
    algorithm: ClassVar[str] = "chain"

    @property
    def form(self) -> str:
        return f"chain {[member.form for member in self.members]} {self.strip > 0}"

    @property
    def key(self) -> str:
        return f"{self.form} {self.strip}"

    def __str__(self) -> str:
        members = "; ".join(map(str, self.members))
        return f"strips, {self.strip} rows of {members}" if self.strip else members

    @property
    def tasks(self) -> int:
        return ceil_div(self.chain.node.output.shape[1], self.strip)

    @property
    def weight_bytes(self) -> int:
        return sum(member.weight_bytes for member in self.members)

    @property
    def tensor_bytes(self) -> int:
        return sum(member.tensor_bytes for member in self.members)

    @property
    def growth(self) -> int:
        return sum(member.growth for member in self.members)


Schedule: TypeAlias = ConvSchedule | BlockSchedule | ProductSchedule | ChainSchedule
