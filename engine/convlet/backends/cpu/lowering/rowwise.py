"""Steps that work row by row: moving data, reducing and normalising."""

import math
from dataclasses import replace

import numpy as np

from convlet.backends.cpu import steps
from convlet.backends.cpu.assembler import Assembler, Scratch
from convlet.backends.cpu.lowering.elementwise import TASK_ELEMENTS
from convlet.backends.cpu.lowering.packing import pad_axis
from convlet.backends.cpu.memory import aligned
from convlet.backends.cpu.scheduling.schedules import ceil_div
from convlet.graph import Node, Tensor
from convlet.graph import operators as ops
from convlet.graph.arithmetic import moved_offsets
from convlet.system.native import lib


def _rows(tensor: Tensor) -> tuple[int, int, int]:
    """Its rows, its columns, and how many rows make a task."""
    columns = tensor.shape[-1]
    return tensor.size // columns, columns, ceil_div(TASK_ELEMENTS, columns)


def lower_gather(asm: Assembler, node: Node, op: ops.Transpose | ops.Take | ops.Pad) -> None:
    x, source = node.inputs[0], asm.view(node.inputs[0])
    offsets = [
        np.arange(n) * step for n, step in zip(x.shape, source.strides(x.shape), strict=True)
    ]
    row_table, column_table = moved_offsets(op, offsets)
    rows, columns, task_rows = _rows(node.output)
    adjacent = np.all(np.diff(column_table) == source.element.bytes)
    arguments = steps.Gather(
        in_=source,
        out=asm.view(node.output),
        row_table=asm.constant(row_table),
        column_table=asm.constant(column_table),
        rows=rows,
        columns=columns,
        task_rows=task_rows,
        contiguous=bool(column_table[0] >= 0 and adjacent),
        fill=_stored_bits(op.value, x) if isinstance(op, ops.Pad) else 0,
    )
    asm.step("gather", ceil_div(rows, task_rows), [asm.layer(node, "copy")], arguments)


def _stored_bits(value: float, tensor: Tensor) -> int:
    with np.errstate(all="ignore"):
        if tensor.quant:
            return int(tensor.quant.encode(np.array(value))) - tensor.quant.limits[0]
        return int.from_bytes(np.array(value, tensor.element).tobytes(), "little")


def lower_reduce(asm: Assembler, node: Node, op: ops.Reduce) -> None:
    x = node.inputs[0]
    count, columns = math.prod(x.shape[op.start : op.stop]), math.prod(x.shape[op.stop :])
    factor = (x.quant.scale if x.quant else 1) / (count if op.kind == "mean" else 1)
    source, out = asm.view(x), asm.view(node.output)
    if op == ops.Reduce("mean", 1, 3) and x in asm.strip_sums:
        source, count = asm.strip_sums[x]
    elif op.stop != len(x.shape) - 1:  # both are dense, and a row spans all the later axes
        source, out = (replace(v, stride=columns * v.element.bytes) for v in (source, out))
    task_columns = ceil_div(ceil_div(TASK_ELEMENTS, count), 64) * 64
    arguments = steps.Reduce(
        in_=source,
        out=out,
        op=lib.CONVLET_MAX if op.kind == "max" else lib.CONVLET_ADD,
        count=count,
        columns=columns,
        task_columns=task_columns,
        factor=factor,
    )
    tasks = node.output.size // columns * ceil_div(columns, task_columns)
    asm.step("reduce", tasks, [asm.layer(node, "direct")], arguments)


def lower_normalization(
    asm: Assembler, node: Node, op: ops.Softmax | ops.LayerNorm | ops.LocalResponseNorm
) -> None:
    rows, columns, task_rows = _rows(node.output)
    epsilon = op.epsilon if isinstance(op, ops.LayerNorm) else 0
    local = (
        op if isinstance(op, ops.LocalResponseNorm) else ops.LocalResponseNorm(0, 0, 0, 0, epsilon)
    )
    affine = isinstance(op, ops.LayerNorm) and not (op.scale is None and op.bias is None)
    scales = biases = 0
    if isinstance(op, ops.LayerNorm) and affine:
        room = aligned(4 * columns) // 4
        scales, biases = (
            asm.constant(
                pad_axis(np.full(columns, default if given is None else given, np.float32), 0, room)
            )
            for given, default in ((op.scale, 1), (op.bias, 0))
        )
    scratch = Scratch()
    arguments = steps.Rowwise(
        in_=asm.view(node.inputs[0]),
        out=asm.view(node.output),
        rows=rows,
        columns=columns,
        task_rows=task_rows,
        before=local.before,
        after=local.after,
        alpha=local.alpha,
        beta=local.beta,
        bias=local.bias,
        affine=affine,
        scales=scales,
        biases=biases,
        row_at=scratch.take(2 * aligned(4 * columns) + 4 * (local.before + local.after)),
    )
    asm.step(node.kind, ceil_div(rows, task_rows), [asm.layer(node, "direct")], arguments, scratch)
