"""The bytes that a schedule moves between a busy core's share of the cache and memory.

A cache keeps what was used last. So a value is still there when it is next needed if everything
that was touched in between fits, and each estimate here is the size of some data, times how often
it is needed, times the chance that it has gone by then.
"""

from convlet.backends.cpu.fusion import Convolution
from convlet.backends.cpu.scheduling.schedules import (
    BlockSchedule,
    ChainSchedule,
    ConvSchedule,
    GemmSchedule,
    ProductSchedule,
    Schedule,
    SpectralSchedule,
    Staging,
    ceil_div,
    natural_staging,
)
from convlet.backends.cpu.target import Target

# Working sets, as shares of the cache, at which nothing and everything is evicted. The change is
# gradual because a real cache does not always drop its oldest line, and also prefetches.
_ALL_KEPT, _ALL_EVICTED = 0.75, 1.1
_LINE = 64


def bytes_moved(schedule: Schedule, target: Target) -> float:
    match schedule:
        case GemmSchedule():
            return _tensors(schedule, target) + _gemm(schedule, target)
        case SpectralSchedule():
            return _tensors(schedule, target) + _spectral(schedule, target)
        case BlockSchedule():
            return _block(schedule, target)
        case ChainSchedule() if schedule.strip:
            return _chain(schedule, target)
        case ChainSchedule():
            return sum(bytes_moved(member, target) for member in schedule.members)
        case ProductSchedule():
            return 0


def evicted(touched: float, target: Target) -> float:
    """The share of some data that is evicted once `touched` bytes, itself included, were used."""
    return min(max((touched / target.cache - _ALL_KEPT) / (_ALL_EVICTED - _ALL_KEPT), 0), 1)


def _between_layers(size: float, touched: float, target: Target) -> float:
    """What it costs to take tensors over from the layer before, and to leave them for the next.

    There is no sharp limit: other tensors stay in the cache too, and so do lines that are no longer
    needed but must still be written back.
    """
    return size * min(touched / target.cache, 1) ** 2


def _residual_bytes(conv: Convolution) -> int:
    return conv.residual.nbytes if conv.residual else 0


def _tensors(schedule: ConvSchedule, target: Target) -> float:
    size = schedule.tensor_bytes + _residual_bytes(schedule.conv)
    touched = schedule.tensor_bytes + schedule.weight_bytes + scratch_bytes(schedule)
    return _between_layers(size, touched, target)


def patch_bytes(schedule: GemmSchedule) -> float:
    """The size of the input that a task multiplies, or of one part of it."""
    conv, pixels = schedule.conv, schedule.task_pixels
    window = conv.op.window
    if schedule.staging == Staging.IM2COL or window.kernel == (1, 1):
        return pixels * schedule.pixel_bytes
    _, height, width, _ = conv.node.output.shape
    rows = min((pixels - 1) / width + (pixels % width > 0), height - 1)
    row = window.padded_size(*conv.node.inputs[0].shape[1:3])[1] * conv.inputs / schedule.parts
    return (rows * window.stride[0] + window.span[0]) * row * schedule.format.input.bytes


def _gemm(schedule: GemmSchedule, target: Target) -> float:
    """Each panel passes all of a task's pixels, a tile at a time."""
    conv, format, parts = schedule.conv, schedule.format, schedule.parts
    weights, patches = schedule.weight_bytes / conv.op.groups, patch_bytes(schedule)
    source = conv.source.nbytes / conv.images / conv.op.groups / schedule.pixel_splits
    out = conv.node.output.nbytes / conv.images / conv.op.groups / schedule.pixel_splits
    copied = source / parts if schedule.staging != Staging.DIRECT else 0
    panel = weights / schedule.panels / parts
    tile_rows = min(format.tile_rows[schedule.vectors - 1], schedule.task_pixels)
    tile = tile_rows * conv.depth / parts * format.input.bytes

    # What a task's pixels fetch again: a panel for each tile, the patches for each panel, and with
    # parts the sums for each part and the input for each task.
    tiles = ceil_div(schedule.task_pixels, tile_rows)
    again = weights * (tiles - 1) * evicted(panel + tile, target)
    touched = patches + panel + 2 * out / schedule.panels
    again += patches * parts * schedule.panels * evicted(touched, target)
    if parts > 1:
        sums, task_weights = out / schedule.panel_splits, weights / schedule.panel_splits
        touched = sums + patches + copied + task_weights / parts
        again += 2 * out * (parts - 1) * evicted(touched, target)
        again += (
            source * (schedule.panel_splits - 1) * evicted(source + sums + task_weights, target)
        )
    passes = (schedule.pixel_splits - 1) * evicted(weights + patches + copied + out, target)
    return conv.op.groups * (weights * (1 + passes) + schedule.pixel_splits * again)


def _spectral(schedule: SpectralSchedule, target: Target) -> float:
    """What is written to scratch space and then evicted has to go out to memory, and come back."""
    weights, spectra, splits = schedule.weight_bytes, schedule.spectra_bytes, schedule.cell_splits
    products = schedule.task_bytes
    if schedule.by_position:
        rows, panel = spectra / schedule.positions, weights / schedule.positions / schedule.panels
        again = spectra * (schedule.panels - 1) * evicted(rows + panel, target)
        again += 2 * (spectra + products) * evicted(spectra + products + weights, target)
        return weights + again
    tensors, tasks = schedule.tensor_bytes / splits, schedule.panel_splits
    touched = spectra + products + weights / tasks + tensors / tasks
    again = (spectra * (1 + tasks) + 2 * products * tasks) * evicted(touched, target)
    # The spectra also leave between two groups of cells, if reading the image pushes them out.
    again += spectra * evicted(spectra + products + weights / tasks + tensors, target) / 2
    if schedule.shared and splits > 1:
        again += 2 * spectra * evicted(splits * spectra + weights, target)
    passes = (splits - 1) * evicted(weights + spectra + products + tensors, target)
    return weights * (1 + passes) + splits * again


def _chunk_bytes(schedule: BlockSchedule) -> int:
    """The size of one chunk's part of the ring."""
    block = schedule.block
    _, width = block.window.padded_size(*block.node.inputs[0].shape[1:3])
    vector = schedule.lanes * block.node.output.real.bytes
    return schedule.chunk * (schedule.ring_rows + 1) * width * vector


def _block(schedule: BlockSchedule, target: Target) -> float:
    """One group of chunks goes through all the strips, and then the next."""
    block, project, strips = schedule.block, schedule.project, schedule.strips
    wide, groups = block.node.output, ceil_div(schedule.chunks, schedule.task_chunks)
    source = (block.expand.source if block.expand else block.node.inputs[0]).nbytes
    vector, taps = schedule.lanes * wide.real.bytes, block.window.kernel[0] * block.window.kernel[1]
    weights = schedule.weight_bytes + (taps + 2) * schedule.vectors * vector
    chunk = _chunk_bytes(schedule)
    written = chunk * schedule.ring_chunks + wide.nbytes / strips / groups
    read = source / strips / (1 if block.expand else groups)
    if block.expand and (format := schedule.expand_format):
        read *= 1 if natural_staging(block.expand, format) == Staging.DIRECT else 2

    if project and schedule.fuses_project:
        out, after = project.conv.node.output.nbytes, 0.0
    else:
        weights -= project.weight_bytes if project else 0
        out, after = wide.nbytes, bytes_moved(project, target) if project else 0
    touched = weights / groups + written + read + (out / strips if schedule.fuses_project else 0)
    # Each strip needs the weights again. The ring is written back, and about half of it fetched.
    again = (strips - 1) * (weights + 1.5 * written * groups) * evicted(touched, target)
    if project and schedule.fuses_project:  # the projection's panels each read the whole strip
        again += wide.nbytes * evicted(touched, target) / 2
        panel = project.weight_bytes / project.panels
        again += wide.nbytes * project.panels * evicted(wide.nbytes / strips + panel, target)
    if block.expand:  # each chunk reads the strip's input, and each group all of it
        again += source * schedule.chunks * evicted(read + 2 * chunk, target)
        again += (
            source * (groups - 1) * evicted(source + (out + weights) / groups + written, target)
        )
    else:  # a chunk's copy in the ring may not last until it is used
        again += source * evicted(2 * chunk, target) * 2
    # Two groups write each cache line that they share.
    width = schedule.task_chunks * schedule.chunk * schedule.lanes * wide.element.bytes
    if groups > 1 and width % _LINE:
        split = out + (0 if block.expand else source)
        again += split * min(_LINE / width, 3) * evicted(source + split / groups + written, target)
    return weights + again + after + _between_layers(source + out, source + out + weights, target)


def _chain(schedule: ChainSchedule, target: Target) -> float:
    weights, strips = schedule.weight_bytes, schedule.tasks
    tensors, written = _chain_bytes(schedule)
    again = (strips - 1) * weights + 2 * strips * written + tensors
    again *= evicted(strip_bytes(schedule), target)
    convs = [member for member in schedule.chain.members if isinstance(member, Convolution)]
    residuals = {conv.residual for conv in convs} - {conv.node.output for conv in convs}
    size = tensors + sum(tensor.nbytes for tensor in residuals if tensor)
    touched = tensors + weights + written
    return weights + again + _between_layers(size, touched, target)


def strip_bytes(schedule: ChainSchedule) -> float:
    """The bytes that one strip touches."""
    tensors, written = _chain_bytes(schedule)
    return schedule.weight_bytes + written + tensors / schedule.tasks


def _chain_bytes(schedule: ChainSchedule) -> tuple[int, float]:
    """The size of the whole tensors that a chain reads and writes, and of its scratch space."""
    chain, local = schedule.chain, 0.0
    outputs = {member.node.output for member in chain.members}
    sources = {member.source for member in chain.members if isinstance(member, Convolution)}
    for index, member in enumerate(chain.members):
        if (out := member.node.output) in chain.local:
            local += out.nbytes / out.shape[1] * max(map(len, chain.rows(index, schedule.strip)))
    tensors = sum(tensor.nbytes for tensor in (sources | outputs) - chain.local)
    return tensors, local + max(map(scratch_bytes, schedule.members))


def scratch_bytes(schedule: ConvSchedule | BlockSchedule) -> float:
    """The bytes that a task writes for its own use."""
    if isinstance(schedule, SpectralSchedule):
        return schedule.spectra_bytes + schedule.task_bytes
    if isinstance(schedule, BlockSchedule):
        return _chunk_bytes(schedule) * schedule.ring_chunks
    return 0 if schedule.staging == Staging.DIRECT else patch_bytes(schedule)
