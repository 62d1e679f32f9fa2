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
    conv, format, vector, scratch = (
        schedule.conv,
        schedule.format,
        asm.target.vector_bytes,
        Scratch(),
    )
    fft, size, positions = schedule.algorithm == "fft", schedule.size, schedule.positions
    _, height, width, _ = conv.source.shape
    stride = row_stride(format.vectors(conv.inputs) * format.lanes * format.input.bytes)
    rows = schedule.cells if schedule.shared else schedule.task_cells
    spectra_step = staggered(rows * (stride + (4 if format.code == SCALED_I16 else 0)))
    products_step = staggered(
        schedule.task_cells * schedule.task_panels * schedule.vectors * vector
    )
    if schedule.shared:
        spectra = View(Buffer(positions * spectra_step), stride, format.input)
    else:
        spectra = scratch.view(positions * spectra_step, stride, format.input)
    biases, scales = _biases_and_scales(schedule)
    forward = steps.Spectral(
        window=steps.Window.of(conv.op.window, asm.view(conv.source), (height, width, conv.inputs)),
        panels=_panels(asm, schedule),
        out=None,
        residual=None,
        spectra=spectra,
        products=scratch.view(
            positions * products_step, schedule.task_panels * schedule.vectors * vector, format.real
        ),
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
        rows_at=scratch.take(4 * schedule.task_cells),
        outs_at=scratch.take(4 * schedule.task_cells),
        blank_at=scratch.take(4 * conv.inputs),
        work_at=scratch.take(_work_vectors(schedule) * vector),
    )
    multiplies = schedule.cells * positions * conv.inputs * conv.outputs
    layers = [asm.layer(conv.node, schedule.algorithm, str(schedule), multiplies, format)]
    if schedule.shared:
        asm.step("spectra", schedule.cells, layers, forward, scratch, format.real)
    residual = asm.view(conv.residual) if conv.residual else None
    whole = replace(forward, out=asm.view(conv.node.output), residual=residual)
    asm.step(
        "spectral",
        schedule.cell_splits * schedule.panel_splits,
        layers,
        whole,
        scratch,
        format.real,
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
            matrices = winograd_weights(part, schedule.size, format.real)
        header = None
        if format.code == SCALED_I16:
            matrices, step = scaled_weights(matrices)
            header = step[:, None]
        asm.append(pack_panels(pad_axis(matrices, 2, depth), header, format, schedule.vectors))
    return steps.Panels(
        weights=start,
        format=format.code,
        columns=conv.outputs,
        vectors=schedule.vectors,
        depth=depth * format.input.bytes,
        vector_bytes=(depth * format.weights.bytes + (0 if header is None else 4)) * format.lanes,
    )
