"""Quantised operators, each as a float operator between a decoding and an encoding."""

import numpy as np

from convlet.errors import ConvletError
from convlet.formats.onnx import file
from convlet.formats.onnx.builder import Encoded, OnnxBuilder, Operand
from convlet.formats.onnx.operators import layers
from convlet.formats.onnx.operators.normalization import softmax_in
from convlet.formats.onnx.registry import Sliding, operator
from convlet.graph import Array, Quant, Shape, Value
from convlet.graph import operators as ops

_ONE = np.ones((), np.float32)


def _quant(scale: Array, zero: Array | None, dtype: str = "uint8") -> Quant:
    zero = np.zeros((), dtype) if zero is None else zero
    if zero.dtype not in (np.uint8, np.int8) or scale.size != 1 or zero.size != 1:
        raise ConvletError(
            f"it takes one scale and one 8-bit zero point, not {scale.size} and {zero.dtype}"
        )
    quant = Quant(float(np.float32(scale.item())), int(zero.item()), zero.dtype.name)
    if not 1e-30 < quant.scale < 1e30:
        raise ConvletError(f"{quant.scale} is not a valid scale")
    return quant


def _broadcast_parameter(parameter: Array, shape: Shape, axis: int, block: int) -> Array:
    """Makes a scale or zero point per tensor, per axis or per block broadcast to `shape`."""
    if parameter.size == 1:
        return parameter.reshape((1,) * len(shape))
    if block:
        return np.take(parameter, np.arange(shape[axis]) // block, axis).reshape(shape)
    axis = range(len(shape))[axis]
    return parameter.reshape([n if a == axis else 1 for a, n in enumerate(shape)])


def _encoded(x: Array, scale: Array, zero: Array | None, axis: int, block: int = 0) -> Encoded:
    zero = np.zeros((), x.dtype) if zero is None else zero
    return Encoded(
        x,
        *(_broadcast_parameter(p, x.shape, axis, block) for p in (scale.astype(np.float32), zero)),
    )


def _decode(graph: OnnxBuilder, x: Operand, scale: Array, zero: Array | None) -> Operand:
    if isinstance(x, Value):
        return graph.convert(graph.decoded(x, _quant(scale, zero, x.tensor.dtype)), None)
    return _quant(scale, zero, x.dtype.name).decode(x)


def _real(graph: OnnxBuilder, x: Operand, scale: Array, zero: Array | None) -> Value:
    return graph.value(_decode(graph, x, scale, zero))


def _encode(graph: OnnxBuilder, y: Value, scale: Array, zero: Array | None, like: Operand) -> Value:
    """Without a zero point, the output has the type of the input `like`."""
    dtype = like.tensor.dtype if isinstance(like, Value) else like.dtype.name
    return graph.convert(y, _quant(scale, zero, dtype))


@operator("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize_linear(
    graph: OnnxBuilder,
    x: Operand,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Operand:
    if zero is None:
        zero = np.zeros((), file.dtype_of(output_dtype) if output_dtype else np.uint8)
    if isinstance(x, Value) and scale.size == 1 and zero.itemsize == 2:
        return _sixteen_bits(graph, graph.real(x), scale.item(), zero)
    if isinstance(x, Value) and scale.size == 1:
        return graph.convert(graph.real(x), _quant(scale, zero))
    graph.spend(graph.shape(x), 8 * bool(block_size))
    scale, zero = (_broadcast_parameter(p, graph.shape(x), axis, block_size) for p in (scale, zero))
    if isinstance(x, Value):
        unrounded = graph.combine("add", graph.combine("div", x, scale), zero)
        return graph.convert(unrounded, _quant(_ONE, None, zero.dtype.name))
    steps = np.rint(x / scale) + zero
    limits = np.iinfo(zero.dtype)
    return np.asarray(np.clip(steps, limits.min, limits.max), zero.dtype)


def _sixteen_bits(graph: OnnxBuilder, x: Value, scale: float, zero: Array) -> Value:
    """Saturates, which may stand for a ReLU, and stays in float without rounding."""
    limits, offset = np.iinfo(zero.dtype), zero.item()
    real = graph.clamp(x, (limits.min - offset) * scale, (limits.max - offset) * scale)
    steps = graph.binary("add", graph.binary("div", real, scale), offset)
    graph.unrounded[steps, scale, offset] = real
    return steps


@operator("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize_linear(
    graph: OnnxBuilder,
    x: Operand,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Operand | Encoded:
    if not isinstance(x, Value):
        return _encoded(x, scale, zero, axis, block_size)
    if scale.size == 1 and not x.tensor.quant:
        offset = 0 if zero is None else zero.item()
        known = graph.unrounded.get((x, scale.item(), offset))
        return known or graph.binary("mul", graph.binary("sub", x, offset), scale.item())
    if scale.size == 1:
        return _decode(graph, x, scale, zero)
    graph.spend(graph.shape(x), 8 * bool(block_size))
    pair = scale, np.zeros(()) if zero is None else zero
    scale, zero = (_broadcast_parameter(p, graph.shape(x), axis, block_size) for p in pair)
    return graph.combine("mul", graph.combine("sub", _real(graph, x, _ONE, None), zero), scale)


@operator("QLinearConv")
def qlinear_conv(
    graph: OnnxBuilder,
    x: Operand, x_scale: Array, x_zero: Array,
    w: Array, w_scale: Array, w_zero: Array,
    y_scale: Array, y_zero: Array,
    bias: Array | None = None,
    *, group: int = 1, sliding: Sliding,
) -> Value:  # fmt: skip
    real, weights = _real(graph, x, x_scale, x_zero), _encoded(w, w_scale, w_zero, 0)
    shift = None if bias is None else bias.ravel() * (w_scale.ravel() * float(x_scale.item()))
    y = layers.conv(graph, real, weights, shift, group=group, sliding=sliding)
    return _encode(graph, y, y_scale, y_zero, x)


@operator("QLinearMatMul")
def qlinear_matmul(
    graph: OnnxBuilder,
    a: Operand, a_scale: Array, a_zero: Array,
    b: Operand, b_scale: Array, b_zero: Array,
    y_scale: Array, y_zero: Array,
) -> Value:  # fmt: skip
    left = _decode(graph, a, a_scale, a_zero)
    right = dequantize_linear(graph, b, b_scale, b_zero, axis=-1)
    return _encode(graph, layers.matmul(graph, left, right), y_scale, y_zero, a)


@operator("com.microsoft.MatMulNBits")
def matmul_n_bits(
    graph: OnnxBuilder,
    a: Operand, b: Array, scales: Array,
    zeros: Array | None = None, groups: Array | None = None, bias: Array | None = None,
    *, K: int, N: int, block_size: int, bits: int = 4, accuracy_level: int = 0,
) -> Value:  # fmt: skip
    """In float. Each output's weights come in blocks, with a scale and a zero point for each."""
    if bits not in (2, 4, 8) or groups is not None:
        raise ConvletError("only 2, 4 and 8 bits are supported, and without g_idx")
    graph.spend(b.shape, 16 * 8 // bits)

    def unpacked(packed: Array) -> Array:
        shifts = np.arange(0, 8, bits, dtype=np.uint8)
        return np.asarray((packed[..., None] >> shifts) & (2**bits - 1), np.float32).reshape(N, -1)

    scales = scales.reshape(N, -1, 1)
    if zeros is None:
        zeros = np.full(scales.shape, 2 ** (bits - 1), np.float32)
    elif zeros.dtype == np.uint8:
        zeros = unpacked(zeros)[:, : scales.shape[1]]
    weights = (unpacked(b).reshape(N, -1, block_size) - zeros.reshape(scales.shape)) * scales
    y = layers.matmul(graph, a, weights.reshape(N, -1)[:, :K].T)
    return y if bias is None else graph.combine("add", y, bias)


@operator("com.microsoft.QGemm")
def qgemm(
    graph: OnnxBuilder,
    a: Operand, a_scale: Array, a_zero: Array,
    b: Array, b_scale: Array, b_zero: Array,
    c: Array | None = None,
    y_scale: Array | None = None, y_zero: Array | None = None,
    *, alpha: float = 1.0, transA: int = 0, transB: int = 0,
) -> Value:  # fmt: skip
    real = _real(graph, a, a_scale, a_zero)
    weights = _encoded(b, b_scale * alpha, b_zero, 0 if transB else 1)
    shift = None if c is None else c.ravel() * (weights.scale.ravel() * float(a_scale.item()))
    y = layers.gemm(graph, real, weights, shift, transA=transA, transB=transB)
    return y if y_scale is None else _encode(graph, y, y_scale, y_zero, a)


def _register_binary(name: str, kind: ops.BinaryKind) -> None:
    @operator(name)
    def apply(
        graph: OnnxBuilder,
        a: Operand, a_scale: Array, a_zero: Array | None,
        b: Operand, b_scale: Array, b_zero: Array | None,
        y_scale: Array, y_zero: Array | None = None,
    ) -> Value:  # fmt: skip
        pair = _decode(graph, a, a_scale, a_zero), _decode(graph, b, b_scale, b_zero)
        return _encode(graph, graph.combine(kind, *pair), y_scale, y_zero, a)


def _register_unary(name: str, kind: ops.UnaryKind) -> None:
    @operator(name)
    def apply(
        graph: OnnxBuilder,
        x: Operand, x_scale: Array, x_zero: Array | None,
        y_scale: Array, y_zero: Array | None = None,
        *, alpha: float = 0.01 if kind == "leaky_relu" else 0.0,
    ) -> Value:  # fmt: skip
        y = graph.unary(_real(graph, x, x_scale, x_zero), kind, alpha)
        return _encode(graph, y, y_scale, y_zero, x)


_register_binary("com.microsoft.QLinearAdd", "add")
_register_binary("com.microsoft.QLinearMul", "mul")
_register_unary("com.microsoft.QLinearLeakyRelu", "leaky_relu")
_register_unary("com.microsoft.QLinearSigmoid", "sigmoid")


@operator("com.microsoft.QLinearSoftmax")
def qlinear_softmax(
    graph: OnnxBuilder,
    x: Operand, x_scale: Array, x_zero: Array | None,
    y_scale: Array, y_zero: Array | None = None,
    *, axis: int = -1, opset: int = 13,
) -> Value:  # fmt: skip
    y = softmax_in(graph, _real(graph, x, x_scale, x_zero), axis, opset)
    return _encode(graph, y, y_scale, y_zero, x)


@operator("com.microsoft.QLinearConcat")
def qlinear_concat(
    graph: OnnxBuilder, y_scale: Array, y_zero: Array, *triples: Operand, axis: int
) -> Value:
    parts = [
        _real(graph, x, np.asarray(scale), np.asarray(zero))
        for x, scale, zero in zip(triples[::3], triples[1::3], triples[2::3], strict=True)
    ]
    y = graph.concat(parts, graph.across(parts[0], axis))
    return _encode(graph, y, y_scale, y_zero, triples[0])


@operator("com.microsoft.QLinearAveragePool")
def qlinear_average_pool(
    graph: OnnxBuilder,
    x: Operand, x_scale: Array, x_zero: Array | None,
    y_scale: Array, y_zero: Array | None = None,
    *, ceil_mode: int = 0, channels_last: int = 0, count_include_pad: int = 0, sliding: Sliding,
) -> Value:  # fmt: skip
    real = _real(graph, x, x_scale, x_zero)
    real = graph.to_nchw(real) if channels_last else real
    y = layers.average_pool(
        graph, real, ceil_mode=ceil_mode, count_include_pad=count_include_pad, sliding=sliding
    )
    return _encode(graph, graph.to_nhwc(y) if channels_last else y, y_scale, y_zero, x)


@operator("com.microsoft.QLinearGlobalAveragePool")
def qlinear_global_average_pool(
    graph: OnnxBuilder,
    x: Operand, x_scale: Array, x_zero: Array,
    y_scale: Array, y_zero: Array,
    *, channels_last: int = 0,
) -> Value:  # fmt: skip
    real = _real(graph, x, x_scale, x_zero)
    axes = range(1, real.rank - 1) if channels_last else range(2, real.rank)
    return _encode(graph, graph.reduce(real, "mean", axes), y_scale, y_zero, x)


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(graph: OnnxBuilder, x: Value) -> list[Value]:
    """The encoding depends on the image, so the layer that follows runs in float on its bytes."""
    axes, plain = [graph.across(x, axis) for axis in range(x.rank)], Quant(1.0, 0)
    below, above = (
        graph.clamp(graph.reduce(side, "max", axes, keep=False), 0)
        for side in (graph.binary("mul", x, -1.0), x)
    )
    scale = graph.binary("div", graph.binary("add", below, above), 255.0)
    scale = graph.binary("add", scale, graph.unary(scale, "hard_sigmoid", -1e37, 1))  # 0 becomes 1
    zero = graph.convert(graph.binary("div", below, scale), plain)
    return [
        graph.convert(graph.binary("add", graph.binary("div", x, scale), zero), plain),
        scale,
        zero,
    ]


def _centred(graph: OnnxBuilder, x: Operand, zero: Operand | None) -> Value:
    if isinstance(zero, Value):
        return graph.combine("sub", _real(graph, x, _ONE, None), _real(graph, zero, _ONE, None))
    return _real(graph, x, _ONE, zero)


@operator("ConvInteger")
def conv_integer(
    graph: OnnxBuilder,
    x: Operand, w: Array, x_zero: Operand | None = None, w_zero: Array | None = None,
    *, group: int = 1, sliding: Sliding,
) -> Value:  # fmt: skip
    weights = _encoded(w, _ONE, w_zero, 0).decode()
    return layers.conv(graph, _centred(graph, x, x_zero), weights, group=group, sliding=sliding)


@operator("MatMulInteger")
def matmul_integer(
    graph: OnnxBuilder,
    a: Operand,
    b: Array,
    a_zero: Operand | None = None,
    b_zero: Array | None = None,
) -> Value:
    return layers.matmul(graph, _centred(graph, a, a_zero), _encoded(b, _ONE, b_zero, -1).decode())
