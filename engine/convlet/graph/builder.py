"""What importers call to make a Graph. It checks every shape, so that back ends need not."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from convlet.errors import ConvletError
from convlet.graph import constants
from convlet.graph import operators as ops
from convlet.graph.core import Graph, Metadata, Port, Value
from convlet.graph.layout import LayoutBuilder, check_shape, inverse
from convlet.graph.tensor import Array, Quant, Shape, Tensor


class Builder(LayoutBuilder):
    """Axes and shapes are the source model's. Arithmetic gives float32, and `convert` after it
    makes a quantised layer. Operators that only move data keep their input's encoding."""

    _input: Port

    def input(
        self, name: str, shape: Sequence[int], dtype: str = "float32", quant: Quant | None = None
    ) -> Value:
        """The model's one input, for a batch of one."""
        if dtype in ("uint8", "int8"):
            quant = _checked(quant or Quant(1.0, 0, dtype))
        elif dtype not in ("float16", "float32", "float64"):
            raise ConvletError(f"input {name!r} is {dtype}; images are float, uint8 or int8")
        self._input = Port(name, Tensor(check_shape(shape), quant), dtype)
        return Value.of(self._input.tensor)

    def finish(
        self,
        outputs: Mapping[str, Value],
        named: Mapping[str, Value] | None = None,
        metadata: Metadata | None = None,
        float_type: str = "float32",
    ) -> Graph:
        """`named` has the tensors that `extract` may ask for; `float_type` is the outputs'."""
        if not outputs:
            raise ConvletError("the model has no output")
        ports = []
        for name, value in outputs.items():
            self.layer = name
            tensor = self.store(value)
            ports.append(Port(name, tensor, tensor.dtype if tensor.quant else float_type))
        known = {self._input.name: Value.of(self._input.tensor), **(named or {}), **outputs}
        return Graph(self._input, tuple(ports), self.nodes, known, metadata or Metadata())

    def constant(self, data: Array | float) -> Value:
        array = np.asarray(data, np.float32)
        return Value.of(Tensor(check_shape(array.shape), data=array))

    def fold(self, values: Sequence[Value], first_node: int) -> list[Array]:
        """Computes `values` from constants by the nodes from `first_node` on, and removes them."""
        nodes = self.nodes[first_node:]
        del self.nodes[first_node:]
        return constants.fold(nodes, values)

    def conv(
        self,
        x: Value,
        weights: ops.Weights | Array,
        bias: Array | None = None,
        stride: ops.Pair = (1, 1),
        padding: ops.Padding = ops.NO_PADDING,
        dilation: ops.Pair = (1, 1),
        groups: int = 1,
    ) -> Value:
        """`x` is NHWC and the weights are OHWI."""
        weights = _checked_weights(weights)
        outputs, kh, kw, inputs = weights.values.shape
        window = ops.Window((kh, kw), stride, dilation, padding)
        size = _output_size(x, window)
        if groups < 1 or inputs * groups != x.shape[3] or outputs % groups:
            raise ConvletError(
                f"weights of shape {weights.values.shape} (OHWI) in {groups} group(s) "
                f"do not fit an input of {x.shape[3]} channels"
            )
        op = ops.Conv(weights, _checked_bias(bias, outputs), window, groups)
        return Value.of(self.emit(op, [self.store(x)], (x.shape[0], *size, outputs)))

    def dense(self, x: Value, weights: ops.Weights | Array, bias: Array | None = None) -> Value:
        """Multiplies the last axis of `x` by weights of shape (outputs, inputs)."""
        weights = weights if isinstance(weights, ops.Weights) else ops.Weights(weights)
        if weights.values.ndim != 2 or x.shape[-1:] != weights.values.shape[1:]:
            raise ConvletError(f"{x.shape} cannot be multiplied by {weights.values.shape}")
        kernel = _checked_weights(replace(weights, values=weights.values[:, None, None, :]))
        op = ops.Conv(kernel, _checked_bias(bias, len(kernel.values)), ops.Window())
        return self._along(op, x, -1, len(kernel.values))

    def matmul(self, a: Value, b: Value, transpose_b: bool = False) -> Value:
        """As NumPy's, on matrices or stacks of them. `transpose_b` swaps the last axes of `b`."""
        if min(a.rank, b.rank) < 2 or a.shape[-1] != b.shape[-1 if transpose_b else -2]:
            raise ConvletError(f"shapes {a.shape} and {b.shape} cannot be multiplied")
        stack = _broadcast(a.shape[:-2], b.shape[:-2])
        a, b = (self.convert(self._with_rank(x, len(stack) + 2), None) for x in (a, b))
        if _is_swapped(b):
            b, transpose_b = self.swap_last(b), not transpose_b
        if _is_swapped(a) and transpose_b:  # a b^T is (b a^T)^T, which needs neither moved
            return self.swap_last(self.matmul(b, self.swap_last(a)))
        shape = (*stack, a.shape[-2], b.shape[-2 if transpose_b else -1])
        return Value.of(self.emit(ops.MatMul(transpose_b), [self.store(a), self.store(b)], shape))

    def attention(
        self,
        q: Value,
        k: Value,
        v: Value,
        heads: int,
        scale: float | None = None,
        bias: Value | Array | None = None,
    ) -> Value:
        """See `operators.Attention`. The scale defaults to one over the root of a head's width,
        and the bias is anything that broadcasts to (batch, heads, queries, keys)."""
        shapes = [x.shape for x in (q, k, v)]
        if (
            any(len(shape) != 3 or heads < 1 or shape[2] % heads for shape in shapes)
            or q.shape[::2] != k.shape[::2]
            or k.shape[:2] != v.shape[:2]
        ):
            raise ConvletError(f"queries, keys and values {shapes} do not fit {heads} head(s)")
        inputs, (batch, queries, width), keys = [q, k, v], q.shape, k.shape[1]
        if bias is not None:
            bias = bias if isinstance(bias, Value) else self.constant(bias)
            if _broadcast(scores := (batch, heads, queries, keys), bias.shape) != scores:
                raise ConvletError(f"a bias of shape {bias.shape} does not fit scores of {scores}")
            bias = self._with_rank(bias, 4)
            inputs.append(bias if bias.shape[3] == keys else self.take(bias, 3, [0] * keys))
        op = ops.Attention(heads, (width // heads) ** -0.5 if scale is None else float(scale))
        stored = [self.store(self.convert(x, None)) for x in inputs]
        return Value.of(self.emit(op, stored, (batch, queries, v.shape[2])))

    def pool(
        self,
        x: Value,
        kind: Literal["max", "average"],
        window: ops.Window,
        counted: ops.Padding = ops.NO_PADDING,
    ) -> Value:
        """`x` is NHWC. See `operators.Pool` for `counted`."""
        size = _output_size(x, window)
        if window.kernel == x.shape[1:3] and window.padding == ops.NO_PADDING:
            return self.reduce(x, "mean" if kind == "average" else "max", (1, 2))
        op = ops.Pool(kind, window, counted)
        return Value.of(self.emit(op, [self.store(x)], (x.shape[0], *size, x.shape[3])))

    def reduce(
        self, x: Value, kind: Literal["mean", "sum", "max"], axes: Sequence[int], keep: bool = True
    ) -> Value:
        """With `keep`, the reduced axes stay, with a size of one."""
        reduced = {self.axis(x, axis) for axis in axes}
        if not reduced:
            return x
        order = list(inverse(x.axes))
        start = min(x.axes[axis] for axis in reduced)
        order[start:] = sorted(order[start:], key=lambda axis: axis not in reduced)
        source = self.store(self.transpose(x, order))
        shape = tuple(1 if axis in reduced else x.shape[axis] for axis in order)
        op = ops.Reduce(kind, start, start + len(reduced))
        y = Value(self.emit(op, [source], shape), inverse(order))
        rest = [n for axis, n in enumerate(x.shape) if axis not in reduced]
        return y if keep else self.reshape(y, rest)

    def unary(self, x: Value, kind: ops.UnaryKind, alpha: float = 0.0, beta: float = 0.0) -> Value:
        if math.isnan(alpha) or math.isnan(beta):
            raise ConvletError(f"a parameter of {kind} is not a number")
        op = ops.Unary(kind, float(alpha), float(beta))
        return Value(self.emit(op, [x.tensor], x.tensor.shape), x.axes)

    def clamp(self, x: Value, low: float = -math.inf, high: float = math.inf) -> Value:
        return self.unary(x, "clamp", min(low, high), high)

    def binary(
        self, kind: ops.BinaryKind, a: Value | Array | float, b: Value | Array | float
    ) -> Value:
        """Broadcasts as NumPy does."""
        pair = [v if isinstance(v, Value) else self.constant(v) for v in (a, b)]
        shape = _broadcast(pair[0].shape, pair[1].shape)
        pair = [self._with_rank(v, len(shape)) for v in pair]
        # For equal sizes, the later operand keeps its layout, so that its layer can fuse this.
        axes = max(pair, key=lambda v: (v.tensor.size, self.position(v))).axes
        stored = tuple(shape[axis] for axis in inverse(axes))
        inputs = [self.store_like(v, axes) for v in pair]
        return Value(self.emit(ops.Binary(kind), inputs, stored), axes)

    def softmax(self, x: Value, axis: int = -1) -> Value:
        return self._along(ops.Softmax(), x, axis)

    def layer_norm(
        self,
        x: Value,
        epsilon: float,
        axis: int = -1,
        scale: Array | None = None,
        bias: Array | None = None,
    ) -> Value:
        """`scale` and `bias` have a value for each position along the axis. They become nodes of
        their own, for the passes to fold wherever they cost least."""
        axis = self.axis(x, axis)
        y = self._along(ops.LayerNorm(float(epsilon)), x, axis)
        steps: dict[ops.BinaryKind, Array | None] = {"mul": scale, "add": bias}
        for kind, values in steps.items():
            if values is None:
                continue
            if values.size != x.shape[axis]:
                raise ConvletError(f"{values.size} values do not fit {x.shape[axis]} channels")
            y = self.binary(kind, y, values.reshape(-1, *[1] * (x.rank - 1 - axis)))
        return y

    def local_response_norm(self, x: Value, op: ops.LocalResponseNorm, axis: int = -1) -> Value:
        if not 0 <= min(op.before, op.after) <= max(op.before, op.after) < 1 << 16:
            raise ConvletError(f"cannot normalise over {op.before + op.after + 1} channels")
        return self._along(op, x, axis)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        if not parts:
            raise ConvletError("there is nothing to concatenate")
        axis, axes = self.axis(parts[0], axis), parts[0].axes
        if len({(p.rank, p.shape[:axis], p.shape[axis + 1 :]) for p in parts}) > 1:
            raise ConvletError(f"shapes {[p.shape for p in parts]} do not join on axis {axis}")
        shape = list(parts[0].tensor.shape)
        shape[axes[axis]] = sum(p.shape[axis] for p in parts)
        inputs = [self.store_like(p, axes) for p in parts]
        return Value(self.emit(ops.Concat(axes[axis]), inputs, tuple(shape)), axes)

    def take(self, x: Value, axis: int, indices: Sequence[int]) -> Value:
        """Picks the given positions (negative ones count from the end) along one axis."""
        axis = x.axes[self.axis(x, axis)]
        shape, size = list(x.tensor.shape), x.tensor.shape[axis]
        shape[axis] = len(indices)
        if len(indices) > 1 << 20 or any(not -size <= i < size for i in indices):
            raise ConvletError(f"too many indices, or one outside an axis of {size} elements")
        op = ops.Take(axis, tuple(int(i) % size for i in indices))
        if len(indices) == size and op.indices == tuple(range(size)):
            return x
        return Value(self.emit(op, [x.tensor], tuple(shape), x.tensor.quant), x.axes)

    def pad(self, x: Value, widths: Sequence[ops.Pair], value: float = 0.0) -> Value:
        """Pads with a real constant: one (before, after) for each axis."""
        if len(widths) != x.rank or any(min(pair) < 0 for pair in widths):
            raise ConvletError(f"padding {list(widths)} does not fit shape {x.shape}")
        if not any(map(any, widths)):
            return x
        stored = tuple((int(widths[a][0]), int(widths[a][1])) for a in inverse(x.axes))
        shape = tuple(n + sum(pair) for n, pair in zip(x.tensor.shape, stored, strict=True))
        op = ops.Pad(stored, float(value))
        return Value(self.emit(op, [x.tensor], shape, x.tensor.quant), x.axes)

    def convert(self, x: Value, quant: Quant | None) -> Value:
        """Quantises or requantises `x`, or with `None` dequantises it."""
        quant = _checked(quant) if quant else None
        if quant == x.tensor.quant:
            return x
        return Value(self.emit(ops.Convert(), [x.tensor], x.tensor.shape, quant), x.axes)

    def _with_rank(self, x: Value, rank: int) -> Value:
        return self.reshape(x, (1,) * (rank - x.rank) + x.shape)

    def _along(self, op: ops.Operator, x: Value, axis: int, size: int | None = None) -> Value:
        """Applies an operator that works on the last axis to any axis, which it may resize."""
        axis = self.axis(x, axis)
        order = [a for a in inverse(x.axes) if a != axis] + [axis]
        source = self.store(self.transpose(x, order))
        shape = (*source.shape[:-1], size or source.shape[-1])
        return Value(self.emit(op, [source], shape), inverse(order))


def _is_swapped(x: Value) -> bool:
    """Whether its matrices lie in memory column by column."""
    return x.axes[-2] > x.axes[-1]


def _broadcast(a: Shape, b: Shape) -> Shape:
    try:
        return np.broadcast_shapes(a, b)
    except ValueError:
        raise ConvletError(f"shapes {a} and {b} do not broadcast") from None


def _output_size(x: Value, window: ops.Window) -> ops.Pair:
    if x.rank != 4:
        raise ConvletError(f"expected images with rows, columns and channels, not {x.shape}")
    size = window.output_size(x.shape[1], x.shape[2])
    check_shape((x.shape[0], *window.padded_size(x.shape[1], x.shape[2]), x.shape[3]))
    if max(*window.stride, *window.span) > 1 << 14:
        raise ConvletError(f"stride {window.stride} or window {window.span} is too large")
    return size


def _checked(quant: Quant) -> Quant:
    low, high = quant.limits
    if not (1e-30 < quant.scale < 1e30 and low <= quant.zero <= high):
        raise ConvletError(
            f"scale {quant.scale} and zero point {quant.zero} are not a valid {quant.dtype} range"
        )
    return Quant(float(np.float32(quant.scale)), int(quant.zero), quant.dtype)


def _checked_bias(bias: Array | None, outputs: int) -> Array:
    bias = np.zeros(outputs, np.float32) if bias is None else np.asarray(bias, np.float32)
    if bias.size != outputs:
        raise ConvletError(f"a bias of {bias.size} values does not fit {outputs} outputs")
    return bias.reshape(-1)


def _checked_weights(weights: ops.Weights | Array) -> ops.Weights:
    """Gives float32 weights, or 8-bit ones with one scale and zero point per output."""
    weights = weights if isinstance(weights, ops.Weights) else ops.Weights(weights)
    values = weights.values
    if len(check_shape(values.shape)) != 4:
        raise ConvletError(f"convolution weights have four axes, not shape {values.shape}")
    if weights.scale is None:
        return ops.Weights(np.asarray(values, np.float32))
    scale = np.asarray(weights.scale, np.float32).reshape(-1)
    zero = np.asarray(0 if weights.zero is None else weights.zero, np.int64).reshape(-1)
    if values.dtype not in (np.uint8, np.int8) or {scale.size, zero.size} - {1, len(values)}:
        raise ConvletError("quantised weights must be 8-bit, with one scale or one per output")
    if not np.all(np.isfinite(scale) & (scale >= 0)) or np.any(zero != zero.astype(values.dtype)):
        raise ConvletError("the weights have an invalid scale or zero point")
    return ops.Weights(values, np.resize(scale, len(values)), np.resize(zero, len(values)))
