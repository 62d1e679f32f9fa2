"""Steps that work row by row: moving data, reducing and normalising."""

import math
from dataclasses import asdict

import numpy as np

from convlet.backends.cpu.assembler import Assembler, Fields, Scratch
from convlet.backends.cpu.cost import ceil_div
from convlet.backends.cpu.lowering.elementwise import TASK_ELEMENTS
from convlet.backends.cpu.memory import View, aligned
from convlet.graph import Node, Tensor
from convlet.graph import operators as ops
from convlet.graph.arithmetic import moved_offsets
from convlet.system.native import lib


def _rows(asm: Assembler, node: Node) -> tuple[int, Fields]:
    """The number of tasks, and the fields that split the output's rows among them."""
    columns = node.output.shape[-1]
    rows, task_rows = node.output.size // columns, ceil_div(TASK_ELEMENTS, columns)
    views = {"in": asm.view(node.inputs[0]), "out": asm.view(node.output)}
    return ceil_div(rows, task_rows), views | {
        "rows": rows,
        "columns": columns,
        "task_rows": task_rows,
    }


def lower_gather(asm: Assembler, node: Node, op: ops.Transpose | ops.Take | ops.Pad) -> None:
    x, source = node.inputs[0], asm.view(node.inputs[0])
    offsets = [
        np.arange(n) * step for n, step in zip(x.shape, source.strides(x.shape), strict=True)
    ]
    rows, columns = moved_offsets(op, offsets)
    tasks, fields = _rows(asm, node)
    fields |= {
        "row_table": asm.constant(rows),
        "column_table": asm.constant(columns),
        "contiguous": bool(columns[0] >= 0 and np.all(np.diff(columns) == source.element)),
        "fill": _stored_bits(op.value, x) if isinstance(op, ops.Pad) else 0,
    }
    asm.step("gather", tasks, [asm.layer(node, "copy")], gather=fields)


def _stored_bits(value: float, tensor: Tensor) -> int:
    with np.errstate(all="ignore"):
        if tensor.quant:
            return int(tensor.quant.encode(np.array(value))) - tensor.quant.limits[0]
        return int(np.float32(value).view(np.uint32))


def lower_reduce(asm: Assembler, node: Node, op: ops.Reduce) -> None:
    x = node.inputs[0]
    count, columns = math.prod(x.shape[op.start : op.stop]), math.prod(x.shape[op.stop :])
    factor = (x.quant.scale if x.quant else 1) / (count if op.kind == "mean" else 1)
    source, out = asm.view(x), asm.view(node.output)
    if op == ops.Reduce("mean", 1, 3) and x in asm.strip_sums:
        source, count = asm.strip_sums[x]
    elif op.stop != len(x.shape) - 1:  # these are dense, and their rows are everything after
        source, out = (
            View(v.buffer, columns * v.element, v.quant, v.offset) for v in (source, out)
        )
    task_columns = ceil_div(ceil_div(TASK_ELEMENTS, count), 64) * 64
    fields = {
        "in": source,
        "out": out,
        "op": lib.CONVLET_MAX if op.kind == "max" else lib.CONVLET_ADD,
        "count": count,
        "columns": columns,
        "task_columns": task_columns,
        "factor": factor,
    }
    tasks = node.output.size // columns * ceil_div(columns, task_columns)
    asm.step("reduce", tasks, [asm.layer(node, "direct")], reduce=fields)


def lower_normalization(
    asm: Assembler, node: Node, op: ops.Softmax | ops.LayerNorm | ops.LocalResponseNorm
) -> None:
    tasks, fields = _rows(asm, node)
    fields |= {"bias": op.epsilon} if isinstance(op, ops.LayerNorm) else asdict(op)
    room = 2 * aligned(4 * fields["columns"])
    scratch = Scratch()
    fields["row_at"] = scratch.take(room + 4 * (fields.get("before", 0) + fields.get("after", 0)))
    asm.step(node.kind, tasks, [asm.layer(node, "direct")], scratch, rowwise=fields)
