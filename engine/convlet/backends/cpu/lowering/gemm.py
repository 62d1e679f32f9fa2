"""Convolution as one GEMM: indirect, im2col, pointwise and fully connected."""

from dataclasses import replace

import numpy as np

from convlet.backends.cpu import steps
from convlet.backends.cpu.assembler import Assembler, Scratch
from convlet.backends.cpu.fusion import Convolution
from convlet.backends.cpu.lowering.packing import pack_panels, pad_axis
from convlet.backends.cpu.lowering.scaling import balancing_factors, scaled_weights
from convlet.backends.cpu.memory import Buffer, View, row_stride
from convlet.backends.cpu.number_formats import I8, SCALED_I16, NumberFormat
from convlet.backends.cpu.scheduling.schedules import GemmSchedule, Staging, ceil_div
from convlet.graph import Array, Element
from convlet.graph import operators as ops
from convlet.graph.arithmetic import as_int8, requantization
from convlet.system.native import lib

OVERREAD = 8  # bytes that a GEMM may read past the last element of a row


def lower_gemm(asm: Assembler, schedule: GemmSchedule) -> None:
    conv, scratch = schedule.conv, Scratch()
    source, out = asm.view(conv.source), asm.view(conv.node.output)
    arguments = conv_arguments(asm, schedule, scratch, source, out)
    layer = asm.layer(conv.node, schedule.algorithm, str(schedule), format=schedule.format)
    for image in range(conv.images):
        before = image * conv.pixels
        moved = replace(
            arguments,
            window=arguments.window.of_image(image),
            out=out.below(before),
            residual=arguments.residual.below(before) if arguments.residual else None,
        )
        asm.step("conv", schedule.tasks, [layer], moved, scratch, schedule.format.real)


def conv_arguments(
    asm: Assembler, schedule: GemmSchedule, scratch: Scratch, source: View, out: View | None
) -> steps.Conv:
    """The arguments of one convolution. `out` is None if it fills a block's ring."""
    conv, op, format, pixels = (
        schedule.conv,
        schedule.conv.op,
        schedule.format,
        schedule.task_pixels,
    )
    window = replace(_window(conv, source), channels=conv.inputs // schedule.parts)
    pixel = window.channels * format.staged.bytes
    match schedule.staging:
        case Staging.IM2COL:
            pitch = pixel * window.kernel_h * window.kernel_w
            taps, staged = np.zeros(1, np.int32), pixels * pitch
        case Staging.STAGED:
            pitch, taps = pixel, _taps(op.window, window.padded_width, pixel, pixel)
            rows = min(ceil_div(pixels - 1, window.out_width), window.out_height - 1)
            staged = (rows * window.stride_h + op.window.span[0]) * window.padded_width * pitch
        case Staging.DIRECT:
            pitch, taps, staged = 0, _taps(op.window, window.width, source.stride, pixel), 0

    # Scaling works on two whole vectors at a time.
    staged_at = scaled_at = scratch.take(staged + 2 * asm.target.vector_bytes)
    scaled_pitch = 0
    if format.code == SCALED_I16 and schedule.staging == Staging.STAGED:
        taps //= 2  # the copy is scaled in place, and its offsets halve with its elements
    elif format.code == SCALED_I16:
        scaled_pitch = row_stride(format.vectors(conv.depth) * format.lanes * format.input.bytes)
        scaled_at = scratch.take(pixels * scaled_pitch)

    gate = asm.view(conv.gate) if conv.gate else None
    if (
        format.code == SCALED_I16
        and conv.plain
        and window.kernel_h * window.kernel_w * op.groups == 1
    ):
        conv, gate = _balanced(asm, conv)
    if schedule.parts > 1:
        conv = _as_groups(conv, schedule.parts)
    matrix, header, row_sums = _matrix(conv, format, len(taps))
    packed = pack_panels(
        matrix.reshape(conv.op.groups, conv.columns, -1),
        header.reshape(len(header), conv.op.groups, -1).transpose(1, 0, 2),
        format,
        schedule.vectors,
    )
    return steps.Conv(
        window=window,
        taps=asm.constant(taps),
        picks=asm.constant(np.array(conv.picks, np.int32) * source.element.bytes),
        panels=steps.Panels(
            weights=asm.constant(packed),
            format=format.code,
            columns=conv.columns,
            vectors=schedule.vectors,
            depth=matrix.shape[1] // len(taps) * format.input.bytes,
            vector_bytes=packed.shape[1] // format.vectors(conv.columns),
        ),
        out=out,
        residual=asm.view(conv.residual) if conv.residual else None,
        gate=gate,
        activation=asm.activation(conv.node),
        staging=schedule.staging,
        tap_count=len(taps),
        groups=op.groups,
        parts=schedule.parts,
        picked=bool(conv.picks),
        pitch=pitch,
        row_sums=row_sums,
        task_pixels=pixels,
        task_panels=schedule.task_panels,
        scaled_pitch=scaled_pitch,
        one_scale=out is None,
        staged_at=staged_at,
        scaled_at=scaled_at,
        rows_at=scratch.take(4 * pixels),
        outs_at=scratch.take(4 * pixels),
        row_facts_at=scratch.take(4 * pixels),
    )


def _as_groups(conv: Convolution, parts: int) -> Convolution:
    """A grouped layer whose groups' outputs add up to this layer's. Group 0 has the biases."""
    weights = np.concatenate(np.split(conv.op.weights.values, parts, axis=3))
    bias = pad_axis(conv.op.bias, 0, len(weights))
    return replace(conv, op=replace(conv.op, weights=ops.Weights(weights), bias=bias, groups=parts))


def _balanced(asm: Assembler, conv: Convolution) -> tuple[Convolution, View | None]:
    """The same layer, with a constant gate if its inputs' weights differ widely."""
    weights = conv.op.weights.values
    factors = balancing_factors(weights.reshape(conv.outputs, -1))
    if factors is None:
        return conv, None
    gate = View(
        Buffer(factors.nbytes, lib.CONVLET_CONSTANTS, asm.constant(factors)), 0, Element.FLOAT32
    )
    return replace(conv, op=replace(conv.op, weights=ops.Weights(weights / factors))), gate


def _window(conv: Convolution, source: View) -> steps.Window:
    """A pointwise layer sees its pixels as one long row."""
    flat = conv.op.window == ops.Window()
    height, width = (1, conv.pixels) if flat else conv.node.inputs[0].shape[1:3]
    window = steps.Window.of(conv.op.window, source, (height, width, conv.inputs))
    if conv.planar:
        size = source.element.bytes
        return replace(window, in_=replace(source, stride=size), plane=height * width * size)
    return window


def _taps(window: ops.Window, width: int, pitch: int, pixel: int) -> Array:
    """The byte offset of each tap in a patch. Pixels that are adjacent in memory make one tap."""
    (kh, kw), (dh, dw) = window.kernel, window.dilation
    columns = np.arange(1 if pitch == pixel and dw == 1 else kw) * dw
    return ((np.arange(kh)[:, None] * dh * width + columns) * pitch).astype(np.int32).reshape(-1)


def _matrix(conv: Convolution, format: NumberFormat, taps: int) -> tuple[Array, Array, bool]:
    """A row of weights for each output, the rows of the header, and whether to sum the inputs."""
    op, x = conv.op, conv.source.quant
    runs = (op.weights.centred() if x else op.weights.values).reshape(conv.outputs, taps, -1)
    matrix = pad_axis(runs, 2, format.padded_depth(runs.shape[2])).reshape(conv.outputs, -1)
    if format.code == SCALED_I16:
        matrix, step = scaled_weights(matrix)
        return matrix, np.stack([step, op.bias.astype(np.float32)]), False
    if not x:
        return matrix.astype(format.weights, copy=False), op.bias.astype(format.real)[None], False
    bias, scale = requantization(conv.node, op)
    zero = np.zeros(conv.outputs, np.int16)
    if format.code == I8:
        bias -= (x.unsigned_zero - format.input_offset) * matrix.sum(1, dtype=np.int64)
        # The kernel corrects for the weights' zero points with the sum of each input row.
        matrix, zero = as_int8(matrix, format.lowest_weight)
    header = np.stack([bias.astype(np.int32), scale.view(np.int32), zero.astype(np.int32)])
    return matrix, header, bool(zero.any())
