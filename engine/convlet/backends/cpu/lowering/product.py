"""Products of two computed tensors, and attention."""

from collections.abc import Sequence

import numpy as np

from convlet.backends.cpu import steps
from convlet.backends.cpu.assembler import Assembler, Scratch
from convlet.backends.cpu.lowering.gemm import OVERREAD
from convlet.backends.cpu.memory import View
from convlet.backends.cpu.number_formats import SCALED_I16
from convlet.backends.cpu.scheduling import cost
from convlet.backends.cpu.scheduling.schedules import ProductSchedule
from convlet.graph import Array, Shape, Tensor
from convlet.graph import operators as ops


def lower_product(asm: Assembler, schedule: ProductSchedule) -> None:
    product, format, rows, scratch = (
        schedule.product,
        schedule.format,
        schedule.task_rows,
        Scratch(),
    )
    node, op = product.node, product.node.op
    left, right, *others = map(asm.view, node.inputs)
    values = bias = None
    if isinstance(op, ops.Attention):
        values = _factor(asm, schedule, others[0], product.columns, product.mixed, False, scratch)
        if len(others) > 1:
            bias = others[1] if node.inputs[3].shape[2] > 1 else others[1].repeated()
    transposed = not isinstance(op, ops.MatMul) or op.transpose_b

    def room(columns: int) -> int:
        """Reserves scratch space for a task's rows, each an odd number of whole vectors."""
        return scratch.take(
            rows * (format.vectors(columns) | 1) * asm.target.vector_bytes + OVERREAD
        )

    arguments = steps.Product(
        left=left,
        bias=bias,
        out=asm.view(node.output),
        right=_factor(asm, schedule, right, product.depth, product.columns, transposed, scratch),
        values=values,
        offsets=asm.constant(_offsets(asm, schedule)),
        rows=product.rows,
        task_rows=rows,
        scale=op.scale if isinstance(op, ops.Attention) else 1,
        products_at=room(product.columns),
        mixed_at=room(product.mixed),
        scaled_at=room(max(product.depth, product.columns)),
        rows_at=scratch.take(4 * rows),
        outs_at=scratch.take(4 * rows),
        scales_at=scratch.take(4 * rows),
        factors_at=scratch.take(4 * rows),
    )
    layer = asm.layer(node, schedule.algorithm, str(schedule), format=format)
    asm.step("product", schedule.tasks, [layer], arguments, scratch)


def _factor(
    asm: Assembler,
    schedule: ProductSchedule,
    source: View,
    depth: int,
    columns: int,
    transposed: bool,
    scratch: Scratch,
) -> steps.Factor:
    format, vector = schedule.format, asm.target.vector_bytes
    header_rows = 1 if format.code == SCALED_I16 else 0
    vector_bytes = (header_rows + format.words(depth)) * vector
    panels = steps.Panels(
        weights=scratch.take(format.vectors(columns) * vector_bytes),
        format=format.code,
        columns=columns,
        vectors=cost.best_panel(schedule.task_rows, columns, depth, format, asm.target)[1],
        depth=format.padded_depth(depth) * format.input.bytes,
        vector_bytes=vector_bytes,
    )
    work_at = scratch.take(format.lanes * format.vectors(depth) * vector)
    return steps.Factor(
        in_=source, panels=panels, depth=depth, transposed=transposed, work_at=work_at
    )


def _offsets(asm: Assembler, schedule: ProductSchedule) -> Array:
    """For each matrix, where it starts in the left, right, values, bias and output."""
    node, op = schedule.product.node, schedule.product.node.op

    def leading(tensor: Tensor, axes: int) -> list[int]:
        strides = asm.view(tensor).strides(tensor.shape)
        return [
            stride if n > 1 else 0 for stride, n in zip(strides, tensor.shape[:axes], strict=False)
        ]

    batch: Shape
    strides: Sequence[list[int]]
    if isinstance(op, ops.Attention):
        batch = (node.output.shape[0], op.heads)
        q, k, v, out = (
            [*leading(t, 1), t.shape[2] // op.heads * t.element.bytes]
            for t in (*node.inputs[:3], node.output)
        )
        strides = q, k, v, leading(node.inputs[3], 2) if len(node.inputs) > 3 else [0, 0], out
    else:
        batch = node.output.shape[:-2]
        a, b, out = (leading(t, len(batch)) for t in (*node.inputs, node.output))
        strides = a, b, [0] * len(batch), [0] * len(batch), out
    indices = np.array(list(np.ndindex(*batch)), np.int64)
    return np.asarray(indices @ np.array(strides, np.int64).T, np.int32)
