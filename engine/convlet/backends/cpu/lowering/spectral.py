"""Convolution on transformed cells of the image: Winograd and FFT."""

from dataclasses import replace

import numpy as np

from convlet.backends.cpu import steps
from convlet.backends.cpu.assembler import Assembler, Scratch
from convlet.backends.cpu.lowering.packing import pack_panels, pad_axis
from convlet.backends.cpu.lowering.scaling import scaled_weights
from convlet.backends.cpu.lowering.transforms import fft_twiddles, fft_weights, winograd_weights
from convlet.backends.cpu.memory import Buffer, View, row_stride, staggered
from convlet.backends.cpu.number_formats import SCALED_I16
from convlet.backends.cpu.scheduling.schedules import SpectralSchedule
from convlet.graph import Array
from convlet.graph.arithmetic import requantization
from convlet.system.native import lib


def lower_spectral(asm: Assembler, schedule: SpectralSchedule) -> None:
    real, scratch = schedule.format.real, Scratch()
    whole = spectral_arguments(asm, schedule, scratch)
    layers = [spectral_layer(asm, schedule, str(schedule))]
    inner = replace(whole, out=None, residual=None)
    if schedule.shared:
        asm.step("spectra", schedule.cells, layers, replace(inner, products=None), scratch, real)
    if not schedule.by_position:
        asm.step("spectral", schedule.tasks, layers, whole, scratch, real)
        return
    # A later step names no buffer that it has finished with, so that others can take its place.
    unread = replace(whole.window, in_=scratch.view(0, 0, whole.window.in_.element))
    asm.step(
        "spectral_products", schedule.tasks, layers, replace(inner, window=unread), scratch, real
    )
    last = replace(whole, window=unread, spectra=None)
    asm.step("spectral_outputs", schedule.cells, layers, last, scratch, real)


def spectral_layer(asm: Assembler, schedule: SpectralSchedule, text: str) -> int:
    conv = schedule.conv
    multiplies = schedule.cells * schedule.positions * conv.inputs * conv.outputs
    return asm.layer(conv.node, schedule.algorithm, text, multiplies, schedule.format)


def spectral_arguments(
    asm: Assembler, schedule: SpectralSchedule, scratch: Scratch
) -> steps.Spectral:
    conv, format, vector = schedule.conv, schedule.format, asm.target.vector_bytes
    fft, size, positions = schedule.algorithm == "fft", schedule.size, schedule.positions
    _, height, width, _ = conv.source.shape
    stride = row_stride(format.vectors(conv.inputs) * format.lanes * format.input.bytes)
    rows = schedule.cells if schedule.shared else schedule.task_cells
    spectra_step = staggered(rows * (stride + (4 if format.code == SCALED_I16 else 0)))
    product_row = schedule.task_panels * schedule.vectors * vector
    product_row = row_stride(product_row) if schedule.by_position else product_row
    products_step = staggered(schedule.task_cells * product_row)
    if schedule.by_position:
        products = View(Buffer(positions * products_step), product_row, format.real)
    else:
        products = scratch.view(positions * products_step, product_row, format.real)
    if schedule.shared:
        spectra = View(Buffer(positions * spectra_step), stride, format.input)
    else:
        spectra = scratch.view(positions * spectra_step, stride, format.input)
    weights_step = staggered(schedule.task_panels * schedule.vectors * schedule.vector_bytes)
    biases, scales = _biases_and_scales(schedule)
    return steps.Spectral(
        window=steps.Window.of(conv.op.window, asm.view(conv.source), (height, width, conv.inputs)),
        panels=_panels(asm, schedule),
        out=asm.view(conv.node.output),
        residual=asm.view(conv.residual) if conv.residual else None,
        spectra=spectra,
        products=products,
        activation=asm.activation(conv.node),
        biases=asm.constant(biases),
        scales=asm.constant(scales),
        twiddles=asm.constant(fft_twiddles(size)) if fft else 0,
        transform=lib.CONVLET_FFT if fft else lib.CONVLET_WINOGRAD,
        size=size,
        cell_h=schedule.cell[0],
        cell_w=schedule.cell[1],
        positions=positions,
        task_cells=schedule.task_cells,
        task_panels=schedule.task_panels,
        spectra_step=spectra_step,
        products_step=products_step,
        cell_scales=rows * stride,
        compact=schedule.compact,
        weights_step=weights_step,
        weights_at=scratch.take(positions * weights_step if schedule.compact else 0),
        rows_at=scratch.take(4 * schedule.task_cells),
        outs_at=scratch.take(4 * schedule.task_cells),
        blank_at=scratch.take(4 * conv.inputs),
        work_at=scratch.take(_work_vectors(schedule) * vector),
    )


def _work_vectors(schedule: SpectralSchedule) -> int:
    """The FFT's columns, or a cell's spectrum before it is scaled."""
    if schedule.algorithm == "fft":
        return schedule.size * (schedule.size + 4)
    scaled = schedule.format.code == SCALED_I16
    return schedule.positions * (schedule.format.vectors(schedule.conv.inputs) | 1) if scaled else 0


def _biases_and_scales(schedule: SpectralSchedule) -> tuple[Array, Array]:
    conv, format = schedule.conv, schedule.format
    bias, scale = conv.op.bias.astype(format.real), np.ones(conv.outputs, format.real)
    if conv.integer:
        bias, scale = requantization(conv.node, conv.op)
        bias = bias.astype(np.int32)
    padded = format.vectors(conv.outputs) * format.lanes
    return pad_axis(bias, 0, padded), pad_axis(scale, 0, padded)


def _panels(asm: Assembler, schedule: SpectralSchedule) -> steps.Panels:
    """Transforms one task's weights at a time, since all of them can be large."""
    conv, format = schedule.conv, schedule.format
    depth, width = format.padded_depth(conv.inputs), schedule.task_panels * schedule.vectors
    values = conv.op.weights.centred() if conv.integer else conv.op.weights.values
    start = asm.constant(np.empty(0))
    for first in range(0, conv.outputs, width * format.lanes):
        part = values[first : first + width * format.lanes]
        if schedule.algorithm == "fft":
            matrices = fft_weights(part, schedule.size, conv.op.window.dilation)
        else:
            matrices = winograd_weights(part, schedule.size, format.real, schedule.compact)
        header = None
        if format.code == SCALED_I16:
            matrices, step = scaled_weights(matrices)
            header = step[:, None]
        packed = pack_panels(pad_axis(matrices, 2, depth), header, format, schedule.vectors)
        if schedule.compact:  # each vector's nine values lie side by side
            packed = packed.reshape(len(packed), -1, asm.target.vector_bytes).transpose(1, 0, 2)
        asm.append(packed)
    return steps.Panels(
        weights=start,
        format=format.code,
        columns=conv.outputs,
        vectors=schedule.vectors,
        depth=depth * format.input.bytes,
        vector_bytes=schedule.vector_bytes + (4 * format.lanes if format.code == SCALED_I16 else 0),
    )
