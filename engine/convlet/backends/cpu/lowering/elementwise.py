"""Steps for activations, arithmetic, conversions and copies."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convlet.backends.cpu import steps
from convlet.backends.cpu.assembler import Assembler
from convlet.backends.cpu.memory import View
from convlet.backends.cpu.scheduling.schedules import ceil_div
from convlet.graph import Element, Node, Quant, Shape, Tensor, reference
from convlet.graph import operators as ops
from convlet.system.native import lib

TASK_ELEMENTS = 16_384
_AXES = 6


class _Function(NamedTuple):
    """The function that is applied to each element. The default is a copy."""

    op: int = lib.CONVLET_COPY
    activation: ops.Unary = ops.IDENTITY
    table: int | None = None


def lower_arithmetic(asm: Assembler, node: Node, operands: Sequence[Tensor]) -> None:
    """Lowers Unary, Convert and Binary. An addition with three operands computes a * b + c."""
    op, y = node.op, node.output
    function = _Function()
    if isinstance(op, ops.Binary):
        kind = "mul" if len(operands) == 3 else op.kind
        function = _Function(getattr(lib, f"CONVLET_{kind.upper()}"), op.activation)
    elif (x := operands[0].quant) and y.quant:
        function = _byte_to_byte_function(asm, op, x, y.quant)
    elif isinstance(op, ops.Unary):
        function = _Function(activation=op)
    layer = asm.layer(node, "direct" if function.table is None else "table")
    out = asm.view(y)
    _emit(asm, layer, operands, out, out.strides(y.shape), y.shape, function)


def _byte_to_byte_function(asm: Assembler, op: ops.Operator, x: Quant, y: Quant) -> _Function:
    """A lookup table, or a copy if uint8 only becomes the same values in int8 (or back)."""
    if isinstance(op, ops.Convert) and (x.scale, x.unsigned_zero) == (y.scale, y.unsigned_zero):
        return _Function()
    every_byte = np.arange(x.limits[0], x.limits[1] + 1).astype(x.dtype)
    each = Node("", op, (Tensor((256,), x),), Tensor((256,), y))
    table = reference.evaluate_node(each, [every_byte]).astype(int) - y.limits[0]
    return _Function(table=asm.constant(table.astype(np.uint8)))


def lower_concat(asm: Assembler, node: Node, axis: int) -> None:
    """Copies the parts that their producers could not write in place."""
    out, layer, offset = asm.view(node.output), None, 0
    strides = out.strides(node.output.shape)
    for part in node.inputs:
        if not asm.placement.is_inside(part, node.output, offset):
            layer = asm.layer(node, "copy") if layer is None else layer
            _emit(asm, layer, [part], out.shifted(offset), strides, part.shape, _Function())
        offset += part.shape[axis] * strides[axis]


def _emit(
    asm: Assembler,
    layer: int,
    operands: Sequence[Tensor],
    out: View,
    out_strides: list[int],
    shape: Shape,
    function: _Function,
) -> None:
    views = [asm.view(tensor) for tensor in operands]
    strides = [
        [stride if n > 1 else 0 for stride, n in zip(view.strides(t.shape), t.shape, strict=True)]
        for view, t in zip(views, operands, strict=True)
    ]
    strides += [[0] * len(shape)] * (3 - len(views)) + [out_strides]
    elements = [view.element.bytes for view in views] + [0] * (3 - len(views)) + [out.element.bytes]
    axes = _merged(list(zip(shape, zip(*strides, strict=True), strict=True)), elements)
    sizes = [size for size, _ in axes]
    columns = min(sizes[-1], TASK_ELEMENTS)
    rows = TASK_ELEMENTS // columns
    arguments = steps.Elementwise(
        a=views[0],
        b=views[1] if len(views) > 1 else None,
        c=views[2] if len(views) > 2 else None,
        out=out,
        activation=steps.Activation.of(function.activation),
        table=function.table or 0,
        op=function.op,
        has_table=function.table is not None,
        task_rows=rows,
        task_columns=columns,
        shape=sizes,
        strides=[[each[operand] for _, each in axes] for operand in range(4)],
    )
    tasks = math.prod(sizes[:-2]) * ceil_div(sizes[-2], rows) * ceil_div(sizes[-1], columns)
    halves = all(view.element == Element.FLOAT16 for view in (*views, out))
    real = Element.FLOAT16 if halves else Element.FLOAT32
    asm.step("elementwise", tasks, [layer], arguments, real=real)


def _merged(axes: list[tuple[int, Shape]], elements: list[int]) -> list[tuple[int, Shape]]:
    """Merges axes that are contiguous in every operand.

    Along the last axis of the result, each operand is either dense or broadcast.
    """
    merged: list[tuple[int, Shape]] = []
    for size, strides in (axis for axis in axes if axis[0] > 1):
        if merged and merged[-1][1] == tuple(stride * size for stride in strides):
            size *= merged.pop()[0]
        merged.append((size, strides))
    if not merged or any(s not in (0, e) for s, e in zip(merged[-1][1], elements, strict=True)):
        merged.append((1, tuple(elements)))
    nothing: tuple[int, Shape] = (1, (0, 0, 0, 0))
    return [nothing] * (_AXES - len(merged)) + merged
