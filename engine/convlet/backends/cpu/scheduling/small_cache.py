"""Extra schedules for a board, which move fewer bytes at some cost in arithmetic.

Compact Winograd      The plan keeps nine values of each filter, and a task expands its own in the
                      cache. That reads two to four times fewer bytes of weights, and costs a few
                      operations for each.
Winograd by position  Each of the three stages is a step. Weights are not read again for each group
                      of cells, but the spectra and the products go through memory.
A sum in parts        A task adds up a few channels at a time. Weights are not read again for each
                      group of pixels, but the sums are loaded and stored for each part.
"""

from collections.abc import Iterator
from dataclasses import replace

from convlet.backends.cpu.number_formats import SCALED_I16
from convlet.backends.cpu.scheduling import traffic
from convlet.backends.cpu.scheduling.schedules import (
    BlockSchedule,
    GemmSchedule,
    SpectralSchedule,
    ceil_div,
    even_split,
)
from convlet.backends.cpu.target import Target

CORES = 4  # a small number of tasks must be a multiple of this, so that threads finish together
_CACHE_FILL = 3 / 4  # the share of the cache that one task plans to fill
_PARTS = (2, 4, 8, 16, 32)
_MIN_PART_DEPTH = 64  # products in a sum. With fewer, storing the sums would dominate


def gemms(sized: GemmSchedule, target: Target) -> Iterator[GemmSchedule]:
    """Weights that outgrow the cache are read again for each task's pixels, so take more pixels."""
    conv, room = sized.conv, _CACHE_FILL * target.cache
    if conv.pixels == 1 or sized.weight_bytes / conv.op.groups < room / 2:
        return
    for parts in _possible_parts(sized):
        fewest = _fewest_pixel_splits(replace(sized, parts=parts), room)
        for splits in dict.fromkeys((fewest, fewest + 1, 2 * fewest, 4 * fewest)):
            pixels = ceil_div(conv.pixels, splits)
            form = replace(sized, task_pixels=pixels, parts=parts)
            if parts == 1:  # its staged pixels serve task after task, so these can be small
                yield replace(form, task_panels=even_split(form.panels, sized.task_panels))
            elif fitting := _with_sums_in_cache(form, room):
                yield fitting


def _possible_parts(schedule: GemmSchedule) -> list[int]:
    """A part's result is a real number in the output, and the next part adds to it."""
    conv = schedule.conv
    reals = not (conv.integer or conv.node.output.quant or schedule.format.code == SCALED_I16)
    if not (reals and conv.plain and conv.op.groups == 1):
        return [1]
    return [1, *(n for n in _PARTS if conv.inputs % n == 0 and conv.depth // n >= _MIN_PART_DEPTH)]


def _fewest_pixel_splits(form: GemmSchedule, room: float) -> int:
    """The fewest splits of the pixels with which a task's patches leave room for a panel."""
    room -= min(form.weight_bytes / form.conv.op.groups / form.panels / form.parts, room / 2)
    whole = traffic.patch_bytes(replace(form, task_pixels=form.conv.pixels))
    return ceil_div(int(whole), int(room))


def _with_sums_in_cache(form: GemmSchedule, room: float) -> GemmSchedule | None:
    """As many panels as fit, since each task reads all of its pixels' channels anew."""
    sums = form.conv.node.output.nbytes / form.conv.images / form.pixel_splits
    panel = (sums + form.weight_bytes / form.parts) / form.panels
    most = int((room - traffic.patch_bytes(form)) / panel)
    if most < 1:
        return None
    splits = ceil_div(form.panels, most)
    while splits * form.pixel_splits % CORES and splits * form.pixel_splits < 2 * CORES:
        splits += 1
    return replace(form, task_panels=ceil_div(form.panels, splits))


def blocks(sized: BlockSchedule, target: Target) -> Iterator[BlockSchedule]:
    """With fewer channels in a task, their weights and their ring stay in the cache."""
    if not sized.fuses_project and sized.strips > 1:
        for groups in (2, 4, 8):
            if (chunks := ceil_div(sized.chunks, groups)) < sized.task_chunks:
                yield replace(sized, task_chunks=chunks)


def with_compact_weights(sized: SpectralSchedule) -> Iterator[SpectralSchedule]:
    """Expanding the weights again for each image can be quicker than reading two or four times as
    many bytes. Only for weights that are real numbers, and cells up to F(4,3)."""
    real = sized.format.weights == sized.format.real
    if real and sized.algorithm == "winograd" and sized.size <= 6:
        yield replace(sized, compact=True)


def by_position(form: SpectralSchedule) -> SpectralSchedule:
    """It reads each weight once, but all the spectra and products go through memory."""
    return replace(
        form, task_cells=form.cells, task_panels=form.panels, shared=True, by_position=True
    )
