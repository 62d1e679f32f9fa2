"""Compiles a Graph to a GPU plan. That needs neither wgpu nor an adapter."""

import math
from typing import Any, BinaryIO, get_args

import numpy as np

from convlet.backends.gpu.assembler import Assembler, Dispatch, channels, quads, rows
from convlet.backends.gpu.convolution import convolution, per_channel
from convlet.backends.gpu.expansion import expand
from convlet.errors import ConvletError
from convlet.graph import Array, Graph, Node, Tensor
from convlet.graph import operators as ops
from convlet.graph.arithmetic import moved_offsets

_KEEP = -2  # in a gather's tables: leave the output as it is
_BINARY = {kind.upper(): index for index, kind in enumerate(get_args(ops.BinaryKind))}


class _NoShader(Exception):
    pass


@np.errstate(all="ignore")
def compile_plan(graph: Graph, file: BinaryIO, extra: dict[str, Any] | None = None) -> None:
    """Writes the plan of an optimised graph. `extra` is JSON that travels with it."""
    graph = expand(graph)
    asm, missing = Assembler(graph, file), {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Reshape) and channels(node.inputs[0]) == channels(node.output):
            asm.alias(node)
            continue
        try:
            asm.layer(node, *_lower(node))
        except _NoShader as reason:
            missing[f"{node.kind}{reason}"] = node.name
    if missing:
        listed = ", ".join(f"{kind} (as in {name!r})" for kind, name in missing.items())
        raise ConvletError(
            f"the GPU device has no shader for {listed}. Use the CPU for this model."
        )
    asm.finish(extra or {})


def _lower(node: Node) -> tuple[str, list[Dispatch]]:
    x, y = node.inputs[0], node.output
    match op := node.op:
        case ops.Conv(depthwise=False):
            algorithm, dispatch = convolution(node, op)
            return algorithm, [dispatch]
        case ops.Conv() | ops.Pool():
            return "direct", [per_channel(node, op)]
        case ops.Unary() | ops.Convert():
            activation = op if isinstance(op, ops.Unary) else ops.IDENTITY
            return "direct", [Dispatch(("unary",), _each_quad(y), {"x": x}, activation=activation)]
        case ops.Binary():
            return "direct", [_binary(node, op)]
        case ops.MatMul():
            return "direct", [_matmul(node, op)]
        case ops.Reduce():
            return "direct", [_reduce(x, y, op)]
        case ops.Softmax() | ops.LayerNorm():
            epsilon = op.epsilon if isinstance(op, ops.LayerNorm) else 0.0
            softmax = {"SOFTMAX": isinstance(op, ops.Softmax)}
            groups = _spread(rows(y))
            return "direct", [
                Dispatch(("row",), groups, {"x": x}, {}, softmax, {"epsilon": epsilon})
            ]
        case ops.Reshape():
            return "copy", [_gather(x, y, np.arange(rows(y)) * channels(y), np.arange(channels(y)))]
        case ops.Transpose() | ops.Take() | ops.Pad():
            fill = op.value if isinstance(op, ops.Pad) else 0.0
            return "copy", [_gather(x, y, *moved_offsets(op, _offsets(x)), fill)]
        case ops.Concat(axis):
            return "copy", _concat(node, axis)
    raise _NoShader("")


def _spread(groups: int) -> tuple[int, int]:
    """Spreads workgroups over two dimensions, since one dimension holds too few."""
    return min(groups, 1 << 15), -(-groups // (1 << 15))


def _each_quad(y: Tensor) -> tuple[int, int]:
    return _spread(-(-rows(y) * quads(y) // 64))


def _binary(node: Node, op: ops.Binary) -> Dispatch:
    """An operand's row is (output row / repeat) % its rows."""
    y, inputs = node.output, dict(zip("ab", node.inputs, strict=True))
    parameters: dict[str, int | float] = {}
    for name, operand in inputs.items():
        varying = [axis for axis, n in enumerate(operand.shape[:-1]) if n > 1] or [0, -1]
        inner = slice(varying[0], varying[-1] + 1)
        if operand.shape[inner] != y.shape[inner]:
            raise _NoShader(f" of {operand.shape} broadcast to {y.shape}")
        parameters[f"{name}_repeat"] = math.prod(y.shape[inner.stop : -1])
        parameters[f"{name}_rows"] = rows(operand)
        parameters[f"{name}_single"] = int(channels(operand) == 1)
    constants = {**_BINARY, "OPERATION": _BINARY[op.kind.upper()]}
    return Dispatch(("binary",), _each_quad(y), inputs, {}, constants, parameters, op.activation)


def _matmul(node: Node, op: ops.MatMul) -> Dispatch:
    (a, b), y = node.inputs, node.output
    firsts = (np.arange(0, rows(x), x.shape[-2]).reshape(x.shape[:-2]) for x in (a, b))
    starts = np.stack(np.broadcast_arrays(*firsts), -1).astype(np.int32)
    return Dispatch(
        ("matmul",),
        _each_quad(y),
        {"a": a, "b": b},
        {"starts": ("vec2i", starts)},
        {"TRANSPOSE_B": op.transpose_b},
        {"matrix_rows": y.shape[-2], "b_rows": b.shape[-2]},
    )


def _reduce(x: Tensor, y: Tensor, op: ops.Reduce) -> Dispatch:
    size, last = math.prod(x.shape[op.start : op.stop]), len(x.shape) - 1
    parameters = {
        "count": math.prod(x.shape[op.start : min(op.stop, last)]),
        "inner": math.prod(x.shape[op.stop : last]),
        "x_channels": channels(x),
        "factor": (x.quant.scale if x.quant else 1.0) / (size if op.kind == "mean" else 1),
    }
    constants = {"MAXIMUM": op.kind == "max", "ACROSS": op.stop > last}
    return Dispatch(("reduce",), _each_quad(y), {"x": x}, {}, constants, parameters)


def _offsets(x: Tensor) -> list[Array]:
    return [np.arange(n) * math.prod(x.shape[axis + 1 :]) for axis, n in enumerate(x.shape)]


def _concat(node: Node, axis: int) -> list[Dispatch]:
    """Each part is a gather that leaves the rest of the output alone."""
    y, dispatches, start = node.output, [], 0
    for part in node.inputs:
        widths = [(0, 0)] * len(y.shape)
        widths[axis] = (start, y.shape[axis] - start - part.shape[axis])
        tables = moved_offsets(ops.Pad(tuple(widths)), _offsets(part))
        row_table, column_table = (np.where(table < 0, _KEEP, table) for table in tables)
        dispatches.append(_gather(part, y, row_table, column_table))
        start += part.shape[axis]
    return dispatches


def _gather(x: Tensor, y: Tensor, row_table: Array, columns: Array, fill: float = 0.0) -> Dispatch:
    """The tables count the input's elements as if its rows had no spare lanes."""
    used = np.flatnonzero(columns != _KEEP)
    first, count = int(used[0]) // 4, int(used[-1]) // 4 - int(used[0]) // 4 + 1
    columns = np.pad(columns, (0, -len(columns) % 4), constant_values=-1)
    return Dispatch(
        ("gather",),
        _spread(-(-rows(y) * count // 64)),
        {"x": x},
        {
            "row_table": ("i32", row_table.astype(np.int32)),
            "columns": ("vec4i", columns.astype(np.int32)),
        },
        {"KEEP": _KEEP},
        {"first": first, "count": count, "x_channels": channels(x), "fill": fill},
    )
