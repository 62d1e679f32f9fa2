"""The cost model: a schedule's cycles, from the constants in `target.Costs`.

It only has to rank the schedules of one unit. `convlet tune` measures them instead.
"""

import math

from convlet.backends.cpu.fusion import Convolution
from convlet.backends.cpu.number_formats import SCALED_I16, NumberFormat
from convlet.backends.cpu.scheduling import traffic
from convlet.backends.cpu.scheduling.schedules import (
    BlockSchedule,
    ChainSchedule,
    GemmSchedule,
    ProductSchedule,
    Schedule,
    SpectralSchedule,
    Staging,
    ceil_div,
    natural_staging,
    plain_weight_bytes,
)
from convlet.backends.cpu.target import Target

_PER_CYCLE = 2  # a core issues this many vector multiply-adds of floats, and as many loads


def cycles(schedule: Schedule, target: Target) -> float:
    missed = traffic.bytes_moved(schedule, target) if target.is_board else 0
    waiting = missed * target.costs.missed_byte
    return compute_cycles(schedule, target) + waiting


def compute_cycles(schedule: Schedule, target: Target) -> float:
    """A schedule's cycles, without a board's waiting for memory."""
    match schedule:
        case ChainSchedule():
            return _chain(schedule, target)
        case GemmSchedule():
            return _gemm(schedule, target)
        case BlockSchedule():
            return _block(schedule, target)
        case SpectralSchedule():
            return _spectral(schedule, target)
        case ProductSchedule():
            return _product(schedule, target)


def gemm_cycles(
    rows: int, columns: int, depth: int, vectors: int, format: NumberFormat, target: Target
) -> float:
    """The cycles of one GEMM's arithmetic, in panels of `vectors` vectors."""
    costs, words = target.costs, format.words(depth)
    panels, rest = divmod(format.vectors(columns), vectors)
    storing = 1 + (costs.unscaled_vector if format.code == SCALED_I16 else 0)
    total = 0.0
    for count, width in ((panels, vectors), (1 if rest else 0, rest or 1)):
        tile_count = ceil_div(rows, format.tile_rows[width - 1])
        height = rows / tile_count
        arithmetic = height * width / format.words_per_cycle
        loads = (width + height / costs.words_per_row_load) / _PER_CYCLE
        word = max(arithmetic, loads, costs.sum_latency) + costs.load_drag * loads + costs.word
        tile = words * word + height * width * storing + costs.tile
        total += count * (costs.panel + tile_count * tile)
    return total


def conv_gemm_cycles(
    conv: Convolution, pixels: int, vectors: int, format: NumberFormat, target: Target
) -> float:
    """The cycles of a convolution's GEMMs, for `pixels` pixels of every group."""
    return conv.op.groups * gemm_cycles(pixels, conv.columns, conv.depth, vectors, format, target)


def panel_widths(rows: int, columns: int, format: NumberFormat) -> list[int]:
    """The widths, in vectors, that are worth pricing."""
    widest = len(format.tile_rows) if rows == 1 else sum(n > 1 for n in format.tile_rows)
    widest = min(widest, format.vectors(columns))
    return [widest] if rows == 1 else list(range(min(2, widest), widest + 1))


def best_panel(
    rows: int, columns: int, depth: int, format: NumberFormat, target: Target
) -> tuple[float, int]:
    """The fewest cycles for one GEMM, and the panel width that gives them."""
    widths = panel_widths(rows, columns, format)
    return min((gemm_cycles(rows, columns, depth, w, format, target), w) for w in widths)


def _scaling(rows: float, depth: int, format: NumberFormat, target: Target) -> float:
    if format.code != SCALED_I16:
        return 0
    return rows * (format.vectors(depth) * target.costs.scaled_vector + target.costs.scaled_row)


def _scaling_input(
    conv: Convolution, staging: Staging, format: NumberFormat, target: Target
) -> float:
    if staging == Staging.STAGED:
        return _scaling(1, conv.source.size // conv.images, format, target)
    return _scaling(conv.pixels * conv.op.groups, conv.depth, format, target)


def _with_weights(computing: float, size: int, passes: int, target: Target) -> float:
    """Adds the time to read `size` bytes of weights in each of `passes` equal parts of the work."""
    costs, part = target.costs, computing / passes

    def overlapped(reading: float) -> float:
        return max(part, reading) + costs.unhidden * min(part, reading)

    again = size / costs.shared_cache_bytes if size > target.l2 // 2 else 0
    return overlapped(size / costs.memory_bytes) + (passes - 1) * overlapped(again)


def _gemm(schedule: GemmSchedule, target: Target) -> float:
    conv, format, costs = schedule.conv, schedule.format, target.costs
    window, pixels = conv.op.window, schedule.task_pixels
    total = conv_gemm_cycles(conv, pixels, schedule.vectors, format, target) * conv.pixels / pixels
    if schedule.parts > 1:  # each further part loads and stores the sums again
        again = gemm_cycles(pixels, conv.columns, 1, schedule.vectors, format, target)
        total += (schedule.parts - 1) * again * conv.pixels / pixels
    copies = schedule.panel_splits if schedule.parts > 1 else 1  # a task keeps only its last part
    if schedule.staging == Staging.IM2COL and window.kernel != (1, 1):
        runs = window.kernel[0] * schedule.parts
        patch = format.words(conv.depth) * costs.patch_word + costs.patch_row * runs
        total += conv.pixels * conv.op.groups * patch * copies
    elif schedule.staging == Staging.STAGED:
        rows = (pixels / conv.node.output.shape[2] + 1) * window.stride[0] + window.span[0]
        row = math.prod(conv.node.inputs[0].shape[2:]) * costs.staged_element
        if schedule.parts > 1:  # a part's pixels do not touch, and are copied one by one
            row += schedule.parts * conv.node.inputs[0].shape[2] * costs.staged_pixel
        total += schedule.pixel_splits * rows * row * copies
    total += _scaling_input(conv, schedule.staging, format, target)
    if pixels * schedule.pixel_bytes > target.l1 // 2:
        total *= costs.rows_beyond_l1
    return _with_weights(total, plain_weight_bytes(conv, format), schedule.pixel_splits, target)


def ring_fill_cycles(schedule: BlockSchedule, target: Target) -> float:
    """The cycles to fill a block's ring, by its expansion or else by a copy."""
    expand, format, strips = schedule.block.expand, schedule.expand_format, schedule.strips
    _, height, width, _ = schedule.block.node.inputs[0].shape
    if not (expand and format):
        return target.costs.ring_copy * schedule.vectors * height * width
    pixels = ceil_div(height, strips) * width
    computing = strips * conv_gemm_cycles(expand, pixels, schedule.chunk, format, target)
    computing += _scaling_input(expand, natural_staging(expand, format), format, target)
    if target.is_board and natural_staging(expand, format) != Staging.DIRECT:
        computing += _restaging(schedule, expand, target)
    return _with_weights(computing, plain_weight_bytes(expand, format), strips, target)


def _restaging(schedule: BlockSchedule, expand: Convolution, target: Target) -> float:
    """Each group of chunks copies the input anew, and each strip the rows that it shares."""
    window, height = expand.op.window, expand.source.shape[2 if expand.planar else 1]
    shared = schedule.strips * max(window.span[0] - window.stride[0], 0)
    copies = ceil_div(schedule.chunks, schedule.task_chunks) if schedule.strips > 1 else 1
    return copies * expand.source.size * (1 + shared / height) * target.costs.staged_element


def window_cycles(schedule: BlockSchedule, target: Target) -> float:
    """The cycles of a block's depthwise or pooling layer."""
    costs, taps = target.costs, math.prod(schedule.block.window.kernel)
    _, height, width, _ = schedule.block.node.output.shape
    row = width * (taps / _PER_CYCLE + 1) + costs.depthwise_row
    return schedule.vectors * height * row + costs.chunk * schedule.strips * schedule.chunks


def _block(schedule: BlockSchedule, target: Target) -> float:
    block, project, strips, costs = schedule.block, schedule.project, schedule.strips, target.costs
    _, in_height, in_width, _ = block.node.inputs[0].shape
    fill = ring_fill_cycles(schedule, target)
    total = window_cycles(schedule, target) + fill
    if project and schedule.fuses_project:
        pixels = schedule.strip * block.node.output.shape[2]
        conv, format = project.conv, project.format
        computing = strips * best_panel(pixels, conv.outputs, conv.depth, format, target)[0]
        computing += _scaling_input(conv, Staging.DIRECT, format, target)
        total += _with_weights(computing, project.weight_bytes, strips, target)
    else:
        total += _gemm(project, target) if project else 0
        if block.node.output.nbytes > target.l2 // 2:
            total += block.node.output.nbytes / costs.shared_cache_bytes

    # A chunk's rows should stay in the first-level cache, and a task's in the second.
    chunk_bytes = schedule.ring_rows * in_width * schedule.chunk * target.vector_bytes
    touched = schedule.vectors * in_height * in_width * target.vector_bytes
    if chunk_bytes > target.l1 * 3 // 4:
        total += touched / costs.l2_bytes
    if chunk_bytes * schedule.ring_chunks > target.l2 // 2:
        total += touched / costs.shared_cache_bytes
    # Threads that share the strips each fill the overlap again, and end up to a task apart.
    shared_rows = max(block.window.span[0] - block.window.stride[0], 0) if strips > 1 else 0
    return total + (fill * (shared_rows / in_height) / 2 + total / schedule.tasks / 2)


def spectral_gemm_cycles(schedule: SpectralSchedule, target: Target) -> float:
    """The cycles of the GEMMs between a spectral layer's transforms."""
    conv, vectors, format = schedule.conv, schedule.vectors, schedule.format
    whole, rest = divmod(schedule.cells, schedule.task_cells)
    return schedule.positions * sum(
        count * gemm_cycles(rows, conv.outputs, conv.inputs, vectors, format, target)
        for count, rows in ((whole, schedule.task_cells), (1 if rest else 0, rest or 1))
    )


def _spectral(schedule: SpectralSchedule, target: Target) -> float:
    conv, format, costs = schedule.conv, schedule.format, target.costs
    total, spectra = spectral_gemm_cycles(schedule, target), schedule.spectra_bytes
    if spectra + schedule.task_panels * schedule.product_bytes > target.l2 * 3 // 4:
        reread = schedule.cell_splits * (schedule.panel_splits + 1) * spectra
        total += costs.unhidden * reread / costs.shared_cache_bytes
    total = _with_weights(total, schedule.weight_bytes, schedule.cell_splits, target)
    if schedule.algorithm == "fft":
        transform = costs.fft_pixel * schedule.size**2
    else:
        transform = costs.winograd_cell[schedule.size]
    if schedule.compact:
        weights = conv.inputs * format.vectors(conv.outputs)
        total += schedule.cell_splits * weights * costs.winograd_weights[schedule.size]
    vectors = format.vectors(conv.inputs) + format.vectors(conv.outputs)
    total += _scaling(schedule.cells * schedule.positions, conv.inputs, format, target)
    return total + schedule.cells * transform * vectors


def _chain(schedule: ChainSchedule, target: Target) -> float:
    """Rows before a pooling are computed by each strip that sees them, and cells always whole."""
    total = 0.0
    for index, member in enumerate(schedule.members):
        unit = member.cell[0] if isinstance(member, SpectralSchedule) else 1
        height = schedule.chain.members[index].node.output.shape[1]
        strips = schedule.chain.rows(index, schedule.strip) if schedule.strip else [range(height)]
        computed = sum(ceil_div(len(rows), unit) for rows in strips)
        total += compute_cycles(member, target) * computed / ceil_div(height, unit)
    return total


def _product(schedule: ProductSchedule, target: Target) -> float:
    """The cycles for one matrix. The softmax is left out, as it is the same in every schedule."""
    product, format, rows = schedule.product, schedule.format, schedule.task_rows
    sides = [(product.depth, product.columns)]
    if product.mixed:
        sides.append((product.columns, product.mixed))
    total = 0.0
    for depth, columns in sides:
        total += best_panel(rows, columns, depth, format, target)[0] * product.rows / rows
        total += format.vectors(columns) * format.words(depth) * target.costs.packed_vector
        total += _scaling(product.rows + columns, depth, format, target)
    if rows * product.columns * 4 > target.l1 // 2:
        total *= target.costs.rows_beyond_l1
    return total
