"""The operator set. Images are NHWC, and padding is always explicit.

A model sees one photo at a time, so N is one unless it has cut the photo into windows.

Every operator is defined on real numbers: it decodes quantised inputs, computes, and encodes the
result as its output tensor says. `reference.py` has the arithmetic.
"""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from convlet.errors import ConvletError
from convlet.graph.tensor import Array, Quant, Shape

Pair: TypeAlias = tuple[int, int]
Padding: TypeAlias = tuple[int, int, int, int]  # top, left, bottom, right
NO_PADDING: Padding = (0, 0, 0, 0)

UnaryKind: TypeAlias = Literal[
    "clamp",  # to [alpha, beta]
    "leaky_relu",  # slope alpha below zero
    "hard_sigmoid",  # alpha * x + beta, clamped to [0, 1]
    "hard_swish",
    "sigmoid",
    "silu",
    "tanh",
    "gelu",
    "gelu_tanh",
    "erf",
    "elu",  # alpha * (exp(x) - 1) below zero
    "softplus",
    "exp",
    "log",
    "sqrt",
    "abs",
]
BinaryKind: TypeAlias = Literal["add", "sub", "mul", "div", "max", "min", "pow", "prelu"]


@dataclass(frozen=True)
class Window:
    """How a kernel slides over an image."""

    kernel: Pair = (1, 1)
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: Padding = NO_PADDING

    @property
    def span(self) -> Pair:
        """The rows and columns that the dilated kernel covers."""
        (kh, kw), (dh, dw) = self.kernel, self.dilation
        return (kh - 1) * dh + 1, (kw - 1) * dw + 1

    def padded_size(self, height: int, width: int) -> Pair:
        top, left, bottom, right = self.padding
        return height + top + bottom, width + left + right

    def output_size(self, height: int, width: int) -> Pair:
        if min(*self.kernel, *self.stride, *self.dilation) < 1 or min(self.padding) < 0:
            raise ConvletError(
                f"kernel {self.kernel}, stride {self.stride} and dilation {self.dilation} must be "
                f"positive, and padding {self.padding} cannot be negative"
            )
        (rows, columns), (span_h, span_w) = self.padded_size(height, width), self.span
        if rows < span_h or columns < span_w:
            raise ConvletError(
                f"a {span_h} x {span_w} window does not fit the padded {rows} x {columns} input"
            )
        return (rows - span_h) // self.stride[0] + 1, (columns - span_w) // self.stride[1] + 1


def same_padding(size: Pair, window: Window, extra_first: bool = False) -> Padding:
    """The padding that gives ceil(size / stride) outputs. An odd pixel goes last by default."""
    if min(window.stride) < 1:
        raise ConvletError(f"stride {window.stride} must be positive")
    rows, columns = (
        max((-(-n // stride) - 1) * stride + span - n, 0)
        for n, stride, span in zip(size, window.stride, window.span, strict=True)
    )
    top, left = (rows + extra_first) // 2, (columns + extra_first) // 2
    return top, left, rows - top, columns - left


@dataclass(frozen=True)
class Unary:
    """A function of each element. Also the fused activation of `Conv` and `Binary`."""

    kind: UnaryKind
    alpha: float = 0.0
    beta: float = 0.0


IDENTITY = Unary("clamp", -math.inf, math.inf)


@dataclass(frozen=True, eq=False)
class Weights:
    """OHWI weights: float32, or 8-bit with a scale and a zero point per output channel."""

    values: Array
    scale: Array | None = None
    zero: Array | None = None

    def centred(self) -> Array:
        """8-bit weights less their zero points."""
        assert self.zero is not None
        return self.values.astype(np.int16) - self.zero.astype(np.int16).reshape(-1, 1, 1, 1)

    def real(self) -> Array:
        if self.scale is None:
            return self.values
        return self.centred() * self.scale.astype(np.float32).reshape(-1, 1, 1, 1)


@dataclass(frozen=True, eq=False)
class Conv:
    """activation(convolution(x) + bias + residual), where a second input is the residual.

    A fully connected layer is a pointwise convolution, and those take any rank: (..., C). The
    residual has the output's shape. The bias is in real units, also in int8.
    """

    weights: Weights
    bias: Array
    window: Window
    groups: int = 1
    activation: Unary = IDENTITY

    @property
    def depthwise(self) -> bool:
        outputs, _, _, inputs = self.weights.values.shape
        return bool(self.groups > 1 and inputs == 1 and outputs == self.groups)

    @property
    def pointwise(self) -> bool:
        return self.groups == 1 and self.window == Window()

    def sum_scale(self, x: Quant) -> Array:
        """The real value of one unit of each output's integer sum, for an input encoded as `x`."""
        assert self.weights.scale is not None
        return x.scale * self.weights.scale.astype(np.float64)

    def integer_bias(self, x: Quant) -> Array:
        """The bias in those units: whole float64 numbers, and not finite where a scale is zero."""
        with np.errstate(all="ignore"):
            return np.where(self.bias == 0, 0, np.rint(self.bias / self.sum_scale(x)))


@dataclass(frozen=True)
class MatMul:
    """(..., M, K) times (..., K, N), or times (..., N, K) with `transpose_b`, in floats.

    The two have equal rank, and each leading axis is equal in both or has a size of one.
    """

    transpose_b: bool = False


@dataclass(frozen=True)
class Attention:
    """softmax(scale * q k^T + bias) v for each head, in floats. A wholly masked row gives zeros.

    Heads lie side by side in the last axis: q is (B, Tq, heads * d), k is (B, Tk, heads * d), v is
    (B, Tk, heads * dv) and the output is (B, Tq, heads * dv). A fourth input is the bias, of shape
    (B or 1, heads or 1, Tq or 1, Tk), with minus infinity where a key is masked.
    """

    heads: int
    scale: float


@dataclass(frozen=True)
class Pool:
    """Max or average pooling. A window with nothing to look at gives zero.

    Padding never wins a maximum. An average divides by the taps that fall on the image or on
    the `counted` part of the padding.
    """

    kind: Literal["max", "average"]
    window: Window
    counted: Padding = NO_PADDING


@dataclass(frozen=True)
class Reduce:
    """Reduces the adjacent axes `start` to `stop` (exclusive), which keep a size of one."""

    kind: Literal["mean", "sum", "max"]
    start: int
    stop: int


@dataclass(frozen=True)
class Binary:
    """activation(a op b) on two tensors of equal rank, broadcast. Either may be a constant."""

    kind: BinaryKind
    activation: Unary = IDENTITY


@dataclass(frozen=True)
class Softmax:
    """Along the last axis."""


@dataclass(frozen=True, eq=False)
class LayerNorm:
    """To zero mean and unit variance along the last axis, then times `scale` plus `bias`.

    Those have a value for each channel. They are here only if no layer after can take them.
    """

    epsilon: float
    scale: Array | None = None
    bias: Array | None = None


@dataclass(frozen=True)
class LocalResponseNorm:
    """x / (bias + alpha * sum of squares over channels c - before to c + after) ** beta."""

    before: int
    after: int
    alpha: float
    beta: float
    bias: float


@dataclass(frozen=True)
class Concat:
    axis: int


@dataclass(frozen=True)
class Take:
    """Picks positions along one axis: slices, splits, channel shuffles and mirrored padding."""

    axis: int
    indices: tuple[int, ...]


@dataclass(frozen=True)
class Pad:
    widths: tuple[Pair, ...]  # before and after, for each axis
    value: float = 0.0


@dataclass(frozen=True)
class Transpose:
    axes: Shape


@dataclass(frozen=True)
class Reshape:
    """To the shape of the output tensor."""


@dataclass(frozen=True)
class Convert:
    """To the encoding of the output tensor: quantises, dequantises or requantises."""


Operator: TypeAlias = (
    Conv
    | MatMul
    | Attention
    | Pool
    | Reduce
    | Unary
    | Binary
    | Softmax
    | LayerNorm
    | LocalResponseNorm
    | Concat
    | Take
    | Pad
    | Transpose
    | Reshape
    | Convert
)
