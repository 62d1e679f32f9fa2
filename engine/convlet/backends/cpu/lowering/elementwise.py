"""Steps for activations, arithmetic, conversions and copies."""

import math
from collections.abc import Sequence

import numpy as np

from convlet.backends.cpu.assembler import Assembler, Fields, activation_fields
from convlet.backends.cpu.cost import ceil_div
from convlet.backends.cpu.memory import View
from convlet.graph import Node, Shape, Tensor, reference
from convlet.graph import operators as ops
from convlet.system.native import lib

TASK_ELEMENTS = 16_384
_AXES = 6


def lower_arithmetic(asm: Assembler, node: Node, operands: Sequence[Tensor]) -> None:
    """For Unary, Convert and Binary. Three operands make a * b + c of an addition."""
    op, y = node.op, node.output
    fields: Fields = {}
    if isinstance(op, ops.Binary):
        kind = "mul" if len(operands) == 3 else op.kind
        fields["op"] = getattr(lib, f"CONVLET_{kind.upper()}")
        fields["activation"] = activation_fields(op.activation)
    elif (x := operands[0].quant) and y.quant:
        every_byte = np.arange(x.limits[0], x.limits[1] + 1).astype(x.dtype)
        each = Node("", op, (Tensor((256,), x),), Tensor((256,), y.quant))
        table = reference.evaluate_node(each, [every_byte]).astype(int) - y.quant.limits[0]
        fields = {"has_table": True, "table": asm.constant(table.astype(np.uint8))}
    elif isinstance(op, ops.Unary):
        fields["activation"] = activation_fields(op)
    layer = asm.layer(node, "table" if "table" in fields else "direct")
    out = asm.view(y)
    _emit(asm, layer, operands, out, out.strides(y.shape), y.shape, fields)


def lower_concat(asm: Assembler, node: Node, axis: int) -> None:
    """Copies the parts that their producers could not write in place."""
    out, layer, offset = asm.view(node.output), None, 0
    strides = out.strides(node.output.shape)
    for part in node.inputs:
        if not asm.placement.is_inside(part, node.output, offset):
            layer = asm.layer(node, "copy") if layer is None else layer
            _emit(asm, layer, [part], out.shifted(offset), strides, part.shape, {})
        offset += part.shape[axis] * strides[axis]


def _emit(
    asm: Assembler,
    layer: int,
    operands: Sequence[Tensor],
    out: View,
    out_strides: list[int],
    shape: Shape,
    fields: Fields,
) -> None:
    views = [asm.view(tensor) for tensor in operands]
    strides = [
        [stride if n > 1 else 0 for stride, n in zip(view.strides(t.shape), t.shape, strict=True)]
        for view, t in zip(views, operands, strict=True)
    ]
    strides += [[0] * len(shape)] * (3 - len(views)) + [out_strides]
    elements = [view.element for view in views] + [0] * (3 - len(views)) + [out.element]
    axes = _merged(list(zip(shape, zip(*strides, strict=True), strict=True)), elements)
    sizes = [size for size, _ in axes]
    columns = min(sizes[-1], TASK_ELEMENTS)
    rows = TASK_ELEMENTS // columns
    fields = {
        "activation": activation_fields(ops.IDENTITY),
        **fields,
        **dict(zip("abc", views, strict=False)),
        "out": out,
        "shape": sizes,
        "strides": [[steps[operand] for _, steps in axes] for operand in range(4)],
        "task_rows": rows,
        "task_columns": columns,
    }
    tasks = math.prod(sizes[:-2]) * ceil_div(sizes[-2], rows) * ceil_div(sizes[-1], columns)
    asm.step("elementwise", tasks, [layer], elementwise=fields)


def _merged(axes: list[tuple[int, Shape]], elements: list[int]) -> list[tuple[int, Shape]]:
    """Joins axes that every operand walks as one. Along the last, each is dense or repeats."""
    merged: list[tuple[int, Shape]] = []
    for size, steps in (axis for axis in axes if axis[0] > 1):
        if merged and merged[-1][1] == tuple(step * size for step in steps):
            size *= merged.pop()[0]
        merged.append((size, steps))
    if not merged or any(s not in (0, e) for s, e in zip(merged[-1][1], elements, strict=True)):
        merged.append((1, tuple(elements)))
    nothing: tuple[int, Shape] = (1, (0, 0, 0, 0))
    return [nothing] * (_AXES - len(merged)) + merged
