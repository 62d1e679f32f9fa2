"""Lists a unit's schedules, each sized for the caches and split into tasks."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from convlet.backends.cpu.fusion import Block, Convolution, Product
from convlet.backends.cpu.number_formats import (
    F16,
    F16_IN_PARTS,
    F16_WEIGHTS,
    F32,
    I8,
    I16,
    SCALED_I16,
    NumberFormat,
)
from convlet.backends.cpu.scheduling import cost, small_cache
from convlet.backends.cpu.scheduling.schedules import (
    BlockSchedule,
    GemmSchedule,
    ProductSchedule,
    Schedule,
    SpectralSchedule,
    Staging,
    ceil_div,
    even_split,
    natural_staging,
    plain_weight_bytes,
)
from convlet.backends.cpu.target import Target
from convlet.graph import Array, Element
from convlet.graph import operators as ops
from convlet.graph.arithmetic import fits_bytes

TASK_CYCLES = 20_000  # less than this is not worth a task of its own
WANTED_TASKS = 16  # enough for the cores of a board to end a step together
_LONG_TASK_CYCLES = 12 * TASK_CYCLES

_L2_SHARES = (2, 4, 16)  # a GEMM task's pixels fill a half, a quarter or a sixteenth of the L2
_TASK_PIXELS = range(48, 512 + 1)
_STRIP_ROWS = (1, 2, 4, 7, 14, 28)
_ENOUGH_STRIPS = 7  # to share among threads without also splitting the channels
_TASK_TILES = (2, 4, 9)  # how many GEMM tiles a spectral task's cells may fill
_BOARD_TASK_TILES = (1, 2, 3, 4, 6, 9, 14)
_FEW_CELL_SPLITS = 4  # below this, several tasks would transform the same cells
_MAX_SHARED_SPECTRA = 16 << 20
_PRODUCT_ROWS = (24, 48, 96)

_FFT_SIZES = (8, 16, 32, 64, 128, 256)
_MAX_SCALED_DEPTH = 1 << 16  # a deeper sum leaves each of its values too few bits
_MAX_FLOAT16_DEPTH, _MAX_FLOAT16_GEMV_DEPTH = 512, 64  # deeper sums are taken in parts
_INTEGER_WINOGRAD_LIMITS = {4: 2**29, 6: 2**25}  # larger sums overflow when the transform scales


def schedules(
    unit: Convolution | Block | Product, target: Target, spectral: bool = True
) -> list[Schedule]:
    """A unit's schedules, cheapest first. `spectral` includes Winograd and the FFT."""
    found: list[Schedule]
    if isinstance(unit, Convolution):
        found = [*_gemm_schedules(unit, target)]
        found += _spectral_schedules(unit, target) if spectral else ()
    elif isinstance(unit, Product):
        found = [*_product_schedules(unit, target)]
    else:
        node, found = unit.node, [*_block_schedules(unit, target)]
        if isinstance(node.op, ops.Conv) and not (unit.expand or unit.project):  # as tiny groups
            found += _gemm_schedules(Convolution(node, node.op, node.inputs[0]), target)
    return sorted({s.key: s for s in found}.values(), key=lambda s: cost.cycles(s, target))


def _wanted_tasks(cycles: float) -> int:
    """Long layers get more tasks, for machines with more cores."""
    most = max(WANTED_TASKS, int(cycles) // _LONG_TASK_CYCLES)
    return max(1, min(most, int(cycles) // TASK_CYCLES))


def _float_formats(depth: int, target: Target) -> list[NumberFormat]:
    scaled = target.precision == "fast" and depth <= _MAX_SCALED_DEPTH
    codes = (F32, SCALED_I16) if scaled else (F32,)
    return [target.formats[code] for code in codes if code in target.formats]


def _formats(conv: Convolution, target: Target) -> list[NumberFormat]:
    if conv.integer:
        bytes_ = target.formats.get(I8)
        fits = bytes_ and fits_bytes(conv.op.weights.centred(), bytes_.lowest_weight)
        return [target.formats[I8 if fits else I16]]
    if conv.node.output.element == Element.FLOAT16 and target.precision == "fast":
        deep = conv.depth > (_MAX_FLOAT16_GEMV_DEPTH if conv.pixels == 1 else _MAX_FLOAT16_DEPTH)
        return [target.formats[F16_IN_PARTS if deep else F16]]
    formats = _float_formats(conv.depth, target)
    streams = target.precision == "fast" and conv.pixels == 1 and conv.op.pointwise
    if streams and F16_WEIGHTS in target.formats and _fits_float16(conv.op.weights.values):
        formats.append(target.formats[F16_WEIGHTS])
    return formats


def _fits_float16(weights: Array) -> bool:
    return bool(2**-10 <= max(weights.max(), -weights.min()) <= 2**15)


def _gemm_schedules(conv: Convolution, target: Target) -> Iterable[GemmSchedule]:
    for form in gemm_forms(conv, target):
        sized = _sized_gemms(form, target)
        yield from sized
        if target.is_board:
            yield from small_cache.gemms(sized[0], target)


def gemm_forms(conv: Convolution, target: Target) -> Iterable[GemmSchedule]:
    """A convolution's GEMM schedules, not yet split into tasks."""
    return (
        GemmSchedule(conv, format, staging, vectors, 1)
        for format in _formats(conv, target)
        for staging in dict.fromkeys((natural_staging(conv, format), Staging.IM2COL))
        for vectors in cost.panel_widths(conv.pixels, conv.columns, format)
    )


def _sized_gemms(form: GemmSchedule, target: Target) -> list[GemmSchedule]:
    """The distinct sizes at which a task's pixels take each of `_L2_SHARES` of the L2 cache."""
    conv, format, groups = form.conv, form.format, form.conv.op.groups
    size, all_pixels, panels = plain_weight_bytes(conv, format), conv.pixels, form.panels
    computing = cost.conv_gemm_cycles(conv, all_pixels, form.vectors, format, target)
    tasks, most = _wanted_tasks(max(computing, size / 4)), _TASK_PIXELS[-1]
    if size < target.l2 // 2:  # weights stay in the cache, so the work is best split by pixels
        most = min(most, max(ceil_div(all_pixels * groups, tasks), _TASK_PIXELS[0]))
    pixel_bytes, tile_rows = form.pixel_bytes, format.tile_rows[form.vectors - 1]
    limits = (min(target.l2 // share // pixel_bytes, most) for share in _L2_SHARES)
    sized = []
    for pixels in dict.fromkeys(even_split(all_pixels, limit, tile_rows) for limit in limits):
        panel_splits = ceil_div(tasks, ceil_div(all_pixels, pixels) * groups)
        if target.is_board:  # so that images that run together find a task's weights in the cache
            panel_splits = max(panel_splits, ceil_div(4 * size // groups, target.cache))
        task_panels = even_split(panels, panels // panel_splits)
        sized.append(replace(form, task_pixels=pixels, task_panels=task_panels))
    return sized


def _cheapest_by_format(conv: Convolution, target: Target) -> list[GemmSchedule]:
    cheapest: dict[int, GemmSchedule] = {}
    for schedule in sorted(_gemm_schedules(conv, target), key=lambda s: cost.cycles(s, target)):
        cheapest.setdefault(schedule.format.code, schedule)
    return list(cheapest.values())


def _block_schedules(block: Block, target: Target) -> Iterable[BlockSchedule]:
    _, height, _, channels = block.node.output.shape
    ring = target.formats[F16 if block.node.output.element == Element.FLOAT16 else F32]
    expand_formats = _formats(block.expand, target) if block.expand else [None]
    projects = _cheapest_by_format(block.project, target) if block.project else [None]
    sized = (
        _sized_block(
            BlockSchedule(block, ring.lanes, strip, chunk, 1, expand, project, fuses), target
        )
        for expand in expand_formats
        if not (expand and expand.code == F16_WEIGHTS)
        for project in projects
        for strip in dict.fromkeys(even_split(height, rows) for rows in _STRIP_ROWS)
        for chunk in cost.panel_widths(2, channels, expand or ring)
        for fuses in ((False, True) if project and project.format.real == ring.real else (False,))
    )
    for schedule in sized:
        yield schedule
        if target.is_board:
            yield from small_cache.blocks(schedule, target)


def _sized_block(form: BlockSchedule, target: Target) -> BlockSchedule:
    """A projection needs every channel, so a task that fuses one takes them all."""
    if form.fuses_project or form.strips >= _ENOUGH_STRIPS:
        return replace(form, task_chunks=form.chunks)
    tasks = _wanted_tasks(cost.window_cycles(form, target) + cost.ring_fill_cycles(form, target))
    most = form.chunks // ceil_div(tasks, form.strips)
    return replace(form, task_chunks=even_split(form.chunks, most))


def _spectral_schedules(conv: Convolution, target: Target) -> Iterable[SpectralSchedule]:
    for form in spectral_forms(conv, target):
        for vectors in cost.panel_widths(form.cells, conv.outputs, form.format):
            rows = form.format.tile_rows[vectors - 1]
            counts = _BOARD_TASK_TILES if target.is_board else _TASK_TILES
            for cells in dict.fromkeys(even_split(form.cells, rows * n, rows) for n in counts):
                sized = _sized_spectral(replace(form, vectors=vectors, task_cells=cells), target)
                yield sized
                if target.is_board:
                    yield (narrow := _with_panels(sized, 1))
                    yield from small_cache.with_compact_weights(narrow)
            if target.is_board:
                yield small_cache.by_position(replace(form, vectors=vectors))


def spectral_forms(conv: Convolution, target: Target) -> Iterable[SpectralSchedule]:
    """A convolution's Winograd and FFT schedules, not yet split into panels and tasks."""
    window = conv.op.window
    if not conv.plain or conv.op.groups > 1 or window.stride != (1, 1) or window.kernel == (1, 1):
        return
    formats = [target.formats[I16]] if conv.integer else _formats(conv, target)
    halves = formats[0].real == Element.FLOAT16
    if halves and conv.inputs <= _MAX_FLOAT16_DEPTH:  # a position's sums cover the channels only
        formats = [target.formats[F16]]
    if conv.images > 1 or (halves and conv.source.element != Element.FLOAT16):
        return
    if window.kernel == (3, 3) and window.dilation == (1, 1):
        for format in formats:
            for size in _integer_winograd_sizes(conv) if conv.integer else _winograd_sizes(format):
                yield SpectralSchedule(conv, format, "winograd", size)
    if not (conv.integer or halves):
        whole = max(window.padded_size(*conv.source.shape[1:3]))
        for size in _FFT_SIZES:
            if size > max(window.span) and (size == _FFT_SIZES[0] or size // 2 < whole):
                yield SpectralSchedule(conv, target.formats[F32], "fft", size)


def _winograd_sizes(format: NumberFormat) -> list[int]:
    """The largest cell magnifies rounding errors too much for 16 bits."""
    return [4, 6, 8] if format.code == F32 else [4, 6]


def _integer_winograd_sizes(conv: Convolution) -> list[int]:
    """The sizes of integer Winograd on which no input can overflow."""
    x = conv.source.quant
    if not (x and conv.node.output.quant):
        return []
    weights = np.abs(conv.op.weights.centred())
    largest = max(x.unsigned_zero, 255 - x.unsigned_zero) * weights.sum((1, 2, 3), np.int64).max()
    fits = {4: True, 6: 12 * 12 * int(weights.max()) < 2**15}
    return [
        size for size, limit in _INTEGER_WINOGRAD_LIMITS.items() if fits[size] and largest < limit
    ]


def _sized_spectral(form: SpectralSchedule, target: Target) -> SpectralSchedule:
    """The products of a task should stay in the cache until they are transformed back."""
    tasks = _wanted_tasks(cost.spectral_gemm_cycles(form, target))
    most = min(
        target.l2 // 4 // form.product_bytes,
        form.panels // ceil_div(tasks, form.cell_splits),
    )
    return _with_panels(form, even_split(form.panels, most))


def _with_panels(form: SpectralSchedule, task_panels: int) -> SpectralSchedule:
    sized = replace(form, task_panels=task_panels)
    repeated = sized.panel_splits > 1 and sized.cell_splits < _FEW_CELL_SPLITS
    small = sized.cell_splits * sized.spectra_bytes < _MAX_SHARED_SPECTRA
    return replace(sized, shared=repeated and small)


def _product_schedules(product: Product, target: Target) -> Iterable[ProductSchedule]:
    depth = max(product.depth, product.columns if product.mixed else 0)
    return (
        ProductSchedule(product, format, even_split(product.rows, most, format.tile_rows[2]))
        for format in _float_formats(depth, target)
        for most in _PRODUCT_ROWS
    )
