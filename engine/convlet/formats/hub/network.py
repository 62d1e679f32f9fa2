"""PyTorch's modules, as Graph nodes with their weights from a checkpoint."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from convlet.errors import ConvletError
from convlet.formats.hub.config import UnknownArchitecture
from convlet.formats.hub.weights import Weights
from convlet.graph import Array, Builder, Graph, Metadata, Shape, Value
from convlet.graph.operators import Pair, Unary, Window, same_padding

# By transformers' names and by timm's.
ACTIVATIONS = {
    "gelu": Unary("gelu"),
    **dict.fromkeys(("gelu_new", "gelu_pytorch_tanh", "gelu_tanh"), Unary("gelu_tanh")),
    "hard_sigmoid": Unary("hard_sigmoid", 1 / 6, 1 / 2),
    **dict.fromkeys(("hard_swish", "hardswish"), Unary("hard_swish")),
    "quick_gelu": Unary("silu"),  # of a stretched input
    "relu": Unary("clamp", 0, np.inf),
    "relu6": Unary("clamp", 0, 6),
    "sigmoid": Unary("sigmoid"),
    **dict.fromkeys(("silu", "swish"), Unary("silu")),
    "tanh": Unary("tanh"),
}
_QUICK_GELU = 1.702  # it is x * sigmoid(1.702 x)


class Network(Builder):
    """Values are NHWC here, and are NCHW to whoever runs the model or extracts from it."""

    def __init__(self, weights: Weights, needs_head: bool) -> None:
        super().__init__()
        self.weights, self.has = weights, weights.has
        self.has_head = False
        self._needs_head = needs_head
        self._named: dict[str, Value] = {}

    def image(self, shape: Shape) -> Value:
        return self.to_nhwc(self.input("pixel_values", shape))

    def graph(self, name: str, output: Value, metadata: Metadata) -> Graph:
        # Weights that are left over belong to a variant, whose answers would be silently wrong.
        if unused := self.weights.unused:
            raise UnknownArchitecture(
                f"{len(unused)} tensor(s) such as {min(unused)!r} have no place in the "
                "architecture that config.json names"
            )
        return self.finish({name: output}, self._named, metadata)

    def backbone(self, module: str) -> str:
        """What the backbone's names begin with. transformers drops it when there is no head."""
        return f"{module}." if self.has(module) else ""

    def children(self, module: str) -> Iterator[str]:
        """The names of the members of a `Sequential`."""
        return itertools.takewhile(self.has, (f"{module}.{i}" for i in itertools.count()))

    def mark(self, module: str, x: Value) -> Value:
        """Lets `extract` ask for `x` as the output of this module."""
        self._named[module] = self.to_nchw(x) if x.rank == 4 else x
        return x

    def conv2d(
        self, module: str, x: Value, stride: int = 1, dilation: int = 1, same: bool = False
    ) -> Value:
        """Pads by half the kernel or, with `same`, as TensorFlow does."""
        weights, bias = self._filters(module)
        _, kh, kw, inputs = weights.shape
        window = Window((kh, kw), (stride, stride), (dilation, dilation))
        rows, columns = (span // 2 for span in window.span)
        padding = same_padding((x.shape[1], x.shape[2]), window) if same else (rows, columns) * 2
        groups = x.shape[3] // inputs
        y = self.conv(x, weights, bias, window.stride, padding, window.dilation, groups)
        return self.mark(module, y)

    def patches(self, module: str, x: Value) -> tuple[Value, Pair]:
        """A convolution whose windows neither overlap nor leave gaps, and their size."""
        weights, bias = self._filters(module)
        patch = weights.shape[1], weights.shape[2]
        return self.mark(module, self.conv(x, weights, bias, patch)), patch

    def linear(self, module: str, x: Value, parts: Sequence[str] = (), bias: bool = True) -> Value:
        """With `parts`, those layers run as one, and their outputs lie side by side."""
        self.layer, names = module, parts or [module]
        weights = np.concatenate([self.weights.read(f"{name}.weight", 2) for name in names])
        biases = [self.weights.read(f"{name}.bias", 1) for name in names if bias]
        return self.mark(module, self.dense(x, weights, np.concatenate(biases) if bias else None))

    def batch_norm(self, module: str, x: Value, epsilon: float = 1e-5) -> Value:
        self.layer = module
        weight, bias, mean, variance = (
            self.weights.read(f"{module}.{part}", 1).astype(np.float64)
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = weight / np.sqrt(variance + epsilon)
        y = self.binary("add", self.binary("mul", x, scale), bias - mean * scale)
        return self.mark(module, y)

    def norm(self, module: str, x: Value, epsilon: float) -> Value:
        self.layer = module
        scale, bias = (self.weights.read(f"{module}.{part}", 1) for part in ("weight", "bias"))
        return self.mark(module, self.layer_norm(x, epsilon, scale=scale, bias=bias))

    def activation(self, module: str, x: Value, kind: str = "relu") -> Value:
        self.layer, op = module, ACTIVATIONS[kind]
        if kind == "quick_gelu":  # both factors fold into the layers around it
            y = self.unary(self.binary("mul", x, _QUICK_GELU), op.kind)
            return self.mark(module, self.binary("div", y, _QUICK_GELU))
        return self.mark(module, self.unary(x, op.kind, op.alpha, op.beta))

    def add(self, module: str, a: Value, b: Value) -> Value:
        self.layer = module
        return self.binary("add", a, b)

    def max_pool(self, module: str, x: Value) -> Value:
        self.layer = module
        return self.mark(module, self.pool(x, "max", Window((3, 3), (2, 2), padding=(1, 1, 1, 1))))

    def average(self, module: str, x: Value, keep: bool = False) -> Value:
        """Over the whole image."""
        self.layer = module
        return self.mark(module, self.reduce(x, "mean", (1, 2), keep))

    def head(self, features: Value, *modules: str) -> Value:
        """The classifier, or the features of a model without one.

        Several classifiers each take their share of the features, and their logits are averaged.
        """
        if not self.has(modules[0]):
            if self._needs_head:
                raise ConvletError(f"there is no classifier {modules[0]!r}, as config.json says")
            return features
        self.layer, self.has_head = modules[0], True
        weights = np.hstack([self.weights.read(f"{module}.weight", 2) for module in modules])
        bias = np.mean([self.weights.read(f"{module}.bias", 1) for module in modules], axis=0)
        return self.mark(modules[0], self.dense(features, weights / len(modules), bias))

    def _filters(self, module: str) -> tuple[Array, Array | None]:
        self.layer = module
        weights = self.weights.read(f"{module}.weight", 4).transpose(0, 2, 3, 1)
        bias = self.weights.read(f"{module}.bias", 1) if self.has(f"{module}.bias") else None
        return np.ascontiguousarray(weights), bias
