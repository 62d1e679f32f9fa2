"""Depthwise and pooling layers in strips, fused with the convolutions around them."""

from dataclasses import replace

from convlet.backends.cpu import steps
from convlet.backends.cpu.assembler import Assembler, Scratch
from convlet.backends.cpu.lowering.gemm import OVERREAD, conv_arguments, lower_gemm
from convlet.backends.cpu.lowering.packing import pad_axis
from convlet.backends.cpu.memory import Buffer, View, row_stride, staggered
from convlet.backends.cpu.scheduling import cost
from convlet.backends.cpu.scheduling.schedules import (
    BlockSchedule,
    GemmSchedule,
    Staging,
    ceil_div,
    natural_staging,
)
from convlet.graph import Element, Quant
from convlet.graph.arithmetic import channel_constants, pixel_factors
from convlet.system.native import lib

_ACTIVATED_TOGETHER = 4  # vectors, as TOGETHER in native/kernels/activation.h


def lower_block(asm: Assembler, schedule: BlockSchedule) -> None:
    scratch, (images, height, width, _) = Scratch(), schedule.block.node.output.shape
    arguments, layers = block_arguments(asm, schedule, scratch, str(schedule))
    for image in range(images):
        window, out = arguments.window.of_image(image), arguments.out.below(image * height * width)
        moved = replace(arguments, window=window, out=out)
        asm.step("block", schedule.tasks, layers, moved, scratch, schedule.block.node.output.real)
    if schedule.project and not schedule.fuses_project:
        lower_gemm(asm, schedule.project)


def block_arguments(
    asm: Assembler, schedule: BlockSchedule, scratch: Scratch, text: str
) -> tuple[steps.Block, list[int]]:
    """The arguments for the first image, and the layers that were registered for them.

    `text` describes the layers' schedule.
    """
    block, node = schedule.block, schedule.block.node
    x, (_, _, width, channels) = node.inputs[0], node.output.shape
    expand = project = sums = None
    layers = []

    if block.expand and (format := schedule.expand_format):
        pixels, staging = schedule.ring_rows * x.shape[2], natural_staging(block.expand, format)
        gemm = GemmSchedule(block.expand, format, staging, schedule.chunk, pixels)
        expand = conv_arguments(asm, gemm, scratch, asm.view(block.expand.source), None)
        layers.append(asm.layer(block.expand.node, gemm.algorithm, text, format=gemm.format))
    source = scratch.view(0, 0, x.element, x.quant) if expand else asm.view(x)
    layers.append(asm.layer(node, "direct", text))
    if schedule.project and schedule.fuses_project:
        gemm = _on_strips(schedule.project, schedule.strip * width, asm)
        out = _projection_input(gemm, scratch)
        project = conv_arguments(asm, gemm, scratch, out, asm.view(gemm.conv.node.output))
        layers.append(asm.layer(gemm.conv.node, gemm.algorithm, text, format=gemm.format))
    else:
        out = asm.view(node.output)
    if block.sums:
        row = channels * Element.FLOAT32.bytes
        sums = View(Buffer(schedule.strips * row), row, Element.FLOAT32)
        asm.strip_sums[node.output] = sums, schedule.strips

    abreast, vector = _abreast(width), asm.target.vector_bytes
    window = steps.Window.of(block.window, source, (x.shape[1], x.shape[2], channels))
    # The kernel always computes `abreast` outputs at once, so it reads past a row's last window.
    reach = (ceil_div(width, abreast) * abreast - 1) * window.stride_w + block.window.span[1]
    window = replace(window, padded_width=max(window.padded_width, reach))
    plane = staggered((schedule.ring_rows + 1) * window.padded_width * vector)
    constants = pad_axis(channel_constants(node), 1, schedule.vectors * schedule.lanes)
    constants = constants.reshape(len(constants), -1, schedule.lanes).transpose(1, 0, 2)
    factors = pixel_factors(node)
    arguments = steps.Block(
        expand=expand,
        project=project,
        window=window,
        out=out,
        sums=sums,
        activation=asm.activation(node),
        weights=asm.constant(constants.astype(node.output.real)),
        factors=0 if factors is None else asm.constant(factors),
        combine=lib.CONVLET_LARGEST if node.kind == "max_pool" else lib.CONVLET_WEIGHTED,
        has_factors=factors is not None,
        strip=schedule.strip,
        chunk=schedule.chunk,
        task_chunks=schedule.task_chunks,
        abreast=abreast,
        ring_rows=schedule.ring_rows,
        ring_chunks=schedule.ring_chunks,
        ring_plane=plane,
        ring_at=scratch.take(schedule.ring_chunks * schedule.chunk * plane),
        buffer_at=scratch.take(schedule.chunk * (width + _ACTIVATED_TOGETHER) * vector),
        rows_at=scratch.take(4 * schedule.strip_inputs),
        totals_at=scratch.take(schedule.chunk * schedule.lanes * Element.FLOAT32.bytes),
    )
    return arguments, layers


def _on_strips(project: GemmSchedule, pixels: int, asm: Assembler) -> GemmSchedule:
    conv, format = project.conv, project.format
    _, vectors = cost.best_panel(pixels, conv.outputs, conv.depth, format, asm.target)
    return GemmSchedule(conv, format, Staging.DIRECT, vectors, pixels)


def _projection_input(project: GemmSchedule, scratch: Scratch) -> View:
    """The strip between the depthwise layer and the projection, in the GEMM's own format."""
    x, format = project.conv.source, project.format
    element = format.staged
    stride = row_stride(format.vectors(x.shape[3]) * format.lanes * element.bytes)
    quant = x.quant and Quant(x.quant.scale, x.quant.unsigned_zero - format.input_offset)
    return scratch.view(project.task_pixels * stride + OVERREAD, stride, element, quant)


def _abreast(width: int) -> int:
    """How many outputs of a row to compute at once: seven or eight, whichever wastes fewer."""
    return min((8, 7), key=lambda abreast: -width % abreast)
