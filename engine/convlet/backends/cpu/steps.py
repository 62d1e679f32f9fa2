"""The arguments of each kernel: the structs of native/include/convlet.h, which explains them.

No field has a default, so a forgotten one is an error. `None` stands for an absent view.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, Self, TypeAlias

from convlet.backends.cpu.memory import View
from convlet.graph import Quant
from convlet.graph import operators as ops
from convlet.graph.arithmetic import limits_in_steps
from convlet.system.native import lib


@dataclass(frozen=True, kw_only=True)
class Activation:
    kind: int
    alpha: float
    beta: float

    @classmethod
    def of(cls, op: ops.Unary, steps: Quant | None = None, rough: bool = False) -> Self:
        """With `steps`, a clamp's limits are in units of that quantisation, and within its range.
        `rough` takes a faster approximation, where there is one."""
        alpha, beta = limits_in_steps(op, steps)
        name = f"rough_{op.kind}" if rough and op.kind in ("silu", "gelu") else op.kind
        return cls(kind=getattr(lib, f"CONVLET_{name.upper()}"), alpha=alpha, beta=beta)


@dataclass(frozen=True, kw_only=True)
class Window:
    in_: View
    height: int
    width: int
    channels: int
    plane: int
    kernel_h: int
    kernel_w: int
    stride_h: int
    stride_w: int
    dilation_h: int
    dilation_w: int
    pad_top: int
    pad_left: int
    out_height: int
    out_width: int
    padded_width: int

    @classmethod
    def of(cls, window: ops.Window, source: View, image: tuple[int, int, int]) -> Self:
        height, width, channels = image
        out_height, out_width = window.output_size(height, width)
        return cls(
            in_=source,
            height=height,
            width=width,
            channels=channels,
            plane=0,
            kernel_h=window.kernel[0],
            kernel_w=window.kernel[1],
            stride_h=window.stride[0],
            stride_w=window.stride[1],
            dilation_h=window.dilation[0],
            dilation_w=window.dilation[1],
            pad_top=window.padding[0],
            pad_left=window.padding[1],
            out_height=out_height,
            out_width=out_width,
            padded_width=window.padded_size(height, width)[1],
        )

    def of_image(self, index: int) -> Self:
        """The same window on a later image of a batch."""
        return replace(self, in_=self.in_.below(index * self.height * self.width))

    def of_rows(self, top: int, count: int) -> Self:
        """The window that gives only `count` output rows, from `top` on."""
        start = top * self.stride_h - self.pad_top
        skipped = min(max(start, 0), self.height)
        return replace(
            self,
            in_=self.in_.below(skipped * self.width),
            height=self.height - skipped,
            pad_top=max(-start, 0),
            out_height=count,
        )


@dataclass(frozen=True, kw_only=True)
class Panels:
    weights: int
    format: int
    columns: int
    vectors: int
    depth: int
    vector_bytes: int


@dataclass(frozen=True, kw_only=True)
class Conv:
    window: Window
    panels: Panels
    out: View | None
    residual: View | None
    gate: View | None
    activation: Activation
    taps: int
    picks: int
    staging: int
    tap_count: int
    groups: int
    parts: int
    picked: bool
    pitch: int
    row_sums: bool
    task_pixels: int
    task_panels: int
    scaled_pitch: int
    one_scale: bool
    staged_at: int
    scaled_at: int
    rows_at: int
    outs_at: int
    row_facts_at: int


@dataclass(frozen=True, kw_only=True)
class Block:
    expand: Conv | None
    project: Conv | None
    window: Window
    out: View
    sums: View | None
    activation: Activation
    weights: int
    factors: int
    combine: int
    has_factors: bool
    strip: int
    chunk: int
    task_chunks: int
    abreast: int
    ring_rows: int
    ring_chunks: int
    ring_plane: int
    ring_at: int
    buffer_at: int
    rows_at: int
    totals_at: int


@dataclass(frozen=True, kw_only=True)
class Spectral:
    window: Window
    panels: Panels
    out: View | None
    residual: View | None
    spectra: View | None
    products: View | None
    activation: Activation
    biases: int
    scales: int
    twiddles: int
    transform: int
    size: int
    cell_h: int
    cell_w: int
    positions: int
    task_cells: int
    task_panels: int
    spectra_step: int
    products_step: int
    cell_scales: int
    compact: bool
    weights_step: int
    weights_at: int
    rows_at: int
    outs_at: int
    work_at: int
    blank_at: int


@dataclass(frozen=True, kw_only=True)
class Chain:
    first: int
    members: int


@dataclass(frozen=True, kw_only=True)
class Factor:
    in_: View
    panels: Panels
    depth: int
    transposed: bool
    work_at: int


@dataclass(frozen=True, kw_only=True)
class Product:
    left: View
    bias: View | None
    out: View
    right: Factor
    values: Factor | None
    offsets: int
    rows: int
    task_rows: int
    scale: float
    products_at: int
    mixed_at: int
    scaled_at: int
    rows_at: int
    outs_at: int
    scales_at: int
    factors_at: int


@dataclass(frozen=True, kw_only=True)
class Elementwise:
    a: View
    b: View | None
    c: View | None
    out: View
    activation: Activation
    table: int
    op: int
    has_table: bool
    task_rows: int
    task_columns: int
    shape: Sequence[int]
    strides: Sequence[Sequence[int]]


@dataclass(frozen=True, kw_only=True)
class Gather:
    in_: View
    out: View
    row_table: int
    column_table: int
    rows: int
    columns: int
    task_rows: int
    contiguous: bool
    fill: int


@dataclass(frozen=True, kw_only=True)
class Reduce:
    in_: View
    out: View
    op: int
    count: int
    columns: int
    task_columns: int
    factor: float


@dataclass(frozen=True, kw_only=True)
class Rowwise:
    in_: View
    out: View
    rows: int
    columns: int
    task_rows: int
    before: int
    after: int
    alpha: float
    beta: float
    bias: float
    affine: bool
    scales: int
    biases: int
    row_at: int


# Each is the member of `convlet_step` that has its name.
Arguments: TypeAlias = (
    Conv | Block | Spectral | Chain | Product | Elementwise | Gather | Reduce | Rowwise
)


def views(struct: object) -> Iterator[View]:
    for value in vars(struct).values():
        if isinstance(value, int):  # most fields, and much faster to rule out than a dataclass
            continue
        if isinstance(value, View):
            yield value
        elif is_dataclass(value):
            yield from views(value)


def initializer(value: object) -> Any:
    """The dictionary from which cffi fills the struct. Buffers must have their offsets."""
    if isinstance(value, View):
        return value.fields()
    if isinstance(value, int) or not is_dataclass(value):
        return value
    fields = vars(value).items()
    return {name.rstrip("_"): initializer(item) for name, item in fields if item is not None}
