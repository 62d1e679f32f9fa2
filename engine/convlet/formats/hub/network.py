"""PyTorch's modules, as Graph nodes with their weights from a checkpoint."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import ml_dtypes  # noqa: F401 - teaches NumPy bfloat16
import numpy as np

from convlet.errors import ConvletError
from convlet.graph import Array, Builder, Graph, Metadata, Shape, Value
from convlet.graph.operators import Window, same_padding


class Network(Builder):
    """Values are NHWC here, and are NCHW to whoever runs the model or extracts from it."""

    def __init__(self, tensors: Any) -> None:
        super().__init__()
        self._tensors = tensors
        self._names = frozenset(tensors.keys())
        self._unused = {name for name in self._names if not name.endswith("num_batches_tracked")}
        self._named: dict[str, Value] = {}

    def image(self, shape: Shape) -> Value:
        return self.to_nhwc(self.input("pixel_values", shape))

    def graph(self, name: str, output: Value, metadata: Metadata) -> Graph:
        # Weights that are left over belong to a variant, whose answers would be silently wrong.
        if self._unused:
            raise ConvletError(
                f"{len(self._unused)} tensor(s) such as {min(self._unused)!r} have no place in "
                "the architecture that config.json names. Export the model to ONNX instead."
            )
        if metadata.labels == "imagenet" and output.shape[-1] != 1000:
            metadata = replace(metadata, labels=None)  # a new head keeps its base's tag
        return self.finish({name: output}, self._named, metadata)

    def has(self, module: str) -> bool:
        return any(name.startswith(f"{module}.") for name in self._names)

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
        self.layer = module
        weights = self._tensor(f"{module}.weight", 4)
        _, inputs, kh, kw = weights.shape
        window = Window((kh, kw), (stride, stride), (dilation, dilation))
        rows, columns = (span // 2 for span in window.span)
        padding = same_padding((x.shape[1], x.shape[2]), window) if same else (rows, columns) * 2
        weights = np.ascontiguousarray(weights.transpose(0, 2, 3, 1))
        groups = x.shape[3] // inputs
        y = self.conv(x, weights, None, window.stride, padding, window.dilation, groups)
        return self.mark(module, y)

    def batch_norm(self, module: str, x: Value, epsilon: float = 1e-5) -> Value:
        self.layer = module
        weight, bias, mean, variance = (
            self._tensor(f"{module}.{part}", 1).astype(np.float64)
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = weight / np.sqrt(variance + epsilon)
        y = self.binary("add", self.binary("mul", x, scale), bias - mean * scale)
        return self.mark(module, y)

    def activation(self, module: str, x: Value, kind: str = "relu") -> Value:
        self.layer = module
        match kind:
            case "relu" | "relu6":
                y = self.clamp(x, 0, 6 if kind == "relu6" else np.inf)
            case "silu" | "swish":
                y = self.unary(x, "silu")
            case "gelu":
                y = self.unary(x, "gelu")
            case "hardswish":
                y = self.unary(x, "hard_swish")
            case _:
                raise ConvletError(f"the activation {kind!r} is not known. Export to ONNX instead.")
        return self.mark(module, y)

    def add(self, module: str, a: Value, b: Value) -> Value:
        self.layer = module
        return self.binary("add", a, b)

    def max_pool(self, module: str, x: Value) -> Value:
        self.layer = module
        return self.mark(module, self.pool(x, "max", Window((3, 3), (2, 2), padding=(1, 1, 1, 1))))

    def head(self, pool: str, linear: str, x: Value) -> Value:
        """The average over the image, then the classifier."""
        if not self.has(linear):
            raise ConvletError(
                f"there is no classifier {linear!r}. Save a model for image classification, "
                "not its backbone alone."
            )
        self.layer = pool
        features = self.mark(pool, self.reduce(x, "mean", (1, 2), keep=False))
        self.layer = linear
        weights, bias = self._tensor(f"{linear}.weight", 2), self._tensor(f"{linear}.bias", 1)
        return self.mark(linear, self.dense(features, weights, bias))

    def _tensor(self, name: str, rank: int) -> Array:
        if name not in self._names:
            raise ConvletError(f"there is no tensor {name!r}, which config.json's model needs")
        stored = self._tensors.get_slice(name)
        if (
            stored.get_dtype() not in ("F16", "BF16", "F32", "F64")
            or len(stored.get_shape()) != rank
        ):
            raise ConvletError(
                f"{name!r} is {stored.get_dtype()} of shape {stored.get_shape()}, "
                f"where floats on {rank} axes are expected"
            )
        self._unused.discard(name)
        return np.asarray(self._tensors.get_tensor(name), np.float32)
