"""What ONNX Runtime's optimiser writes, taken apart again for our own passes to fuse."""

from convlet.errors import ConvletError
from convlet.formats.onnx.builder import Floats, OnnxBuilder, Operand
from convlet.formats.onnx.operators import elementwise, layers, normalization, quantized
from convlet.formats.onnx.registry import OPERATORS, Sliding, operator
from convlet.graph import Array, Value

_PARAMETERS = {
    "Clip": ("min", "max"),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "LeakyRelu": ("alpha",),
    "Selu": ("alpha", "gamma"),
    **dict.fromkeys(("HardSwish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
}


def _activate(graph: OnnxBuilder, x: Value, name: str, given: dict[str, float | None]) -> Value:
    if not name:
        return x
    if name not in _PARAMETERS:
        raise ConvletError(f"the activation {name!r} is not supported")
    attributes = {key: given[key] for key in _PARAMETERS[name] if given.get(key) is not None}
    return graph.value(OPERATORS[name].apply(graph, [x], attributes)[0])


@operator("com.microsoft.FusedConv")
def fused_conv(
    graph: OnnxBuilder,
    x: Value,
    w: layers.Kernel,
    bias: Array | None = None,
    residual: Operand | None = None,
    *,
    activation: str = "",
    activation_params: Floats = (),
    group: int = 1,
    sliding: Sliding,
) -> Value:
    y = layers.conv(graph, x, w, bias, group=group, sliding=sliding)
    y = y if residual is None else graph.combine("add", y, residual)
    named = zip(_PARAMETERS.get(activation, ()), activation_params, strict=False)
    return _activate(graph, y, activation, dict(named))


@operator("com.microsoft.FusedGemm")
def fused_gemm(
    graph: OnnxBuilder,
    a: Value, b: layers.Kernel, c: Operand | None = None,
    *, alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Value:  # fmt: skip
    y = layers.gemm(graph, a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _activate(graph, y, activation, given)


@operator("com.microsoft.FusedMatMul")
def fused_matmul(
    graph: OnnxBuilder,
    a: Operand, b: Operand,
    *, alpha: float = 1.0, transA: int = 0, transB: int = 0,
    transBatchA: int = 0, transBatchB: int = 0,
) -> Value:  # fmt: skip
    def arranged(x: Operand, batch: int, matrix: int) -> Operand:
        axes = list(range(len(x.shape)))
        if batch:  # the first axis is the matrix's rows
            axes.insert(-1, axes.pop(0))
        if matrix:
            axes[-2:] = axes[-2:][::-1]
        if not isinstance(x, Value):
            return x.transpose(axes)
        return graph.transpose(x, [*axes[:1], *(graph.across(x, axis) for axis in axes[1:])])

    y = layers.matmul(graph, arranged(a, transBatchA, transA), arranged(b, transBatchB, transB))
    return y if alpha == 1 else graph.binary("mul", y, alpha)


@operator("com.microsoft.BiasGelu")
def bias_gelu(graph: OnnxBuilder, x: Value, bias: Operand) -> Value:
    return graph.unary(graph.combine("add", x, bias), "gelu")


@operator("com.microsoft.FastGelu")
def fast_gelu(graph: OnnxBuilder, x: Value, bias: Operand | None = None) -> Value:
    return graph.unary(x if bias is None else graph.combine("add", x, bias), "gelu_tanh")


@operator("com.microsoft.QuickGelu")
def quick_gelu(graph: OnnxBuilder, x: Value, *, alpha: float = 1.702) -> Value:
    return elementwise.swish(graph, x, alpha=alpha)


@operator("com.microsoft.SkipLayerNormalization")
def skip_layer_normalization(
    graph: OnnxBuilder,
    x: Value, skip: Operand, scale: Array, shift: Array | None = None, bias: Array | None = None,
    *, epsilon: float = 1e-12,
) -> list[Value]:  # fmt: skip
    """The outputs are those of a LayerNormalization, and then the sum that entered it."""
    total = graph.combine("add", x if bias is None else graph.combine("add", x, bias), skip)
    return [*normalization.layer_normalization(graph, total, scale, shift, epsilon=epsilon), total]


@operator("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    graph: OnnxBuilder,
    a: Operand, b: Array, a_scale: Operand, b_scale: Operand,
    a_zero: Operand | None = None, b_zero: Array | None = None, bias: Array | None = None,
) -> Value:  # fmt: skip
    y = quantized.matmul_integer(graph, a, b, a_zero, b_zero)
    y = graph.combine("mul", graph.combine("mul", y, b_scale), a_scale)
    return y if bias is None else graph.combine("add", y, bias)


@operator("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    graph: OnnxBuilder,
    a: Value, b: Array, b_scale: Array, b_zero: Array | None = None, bias: Array | None = None,
) -> Value:  # fmt: skip
    steps, scale, zero = quantized.dynamic_quantize_linear(graph, a)
    return matmul_integer_to_float(graph, steps, b, scale, b_scale, zero, b_zero, bias)
