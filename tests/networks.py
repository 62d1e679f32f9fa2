"""Well-known architectures as ONNX files with seeded weights, for where there is no test data.

Their answers mean nothing, but they depend on the input, and every layer keeps its usual range.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# What makes up for each activation. A layer without one feeds a sum.
GAINS = {"Relu": 2, "Relu6": 2, "HardSwish": 2.5, None: 0.5}


@dataclass(frozen=True)
class Value:
    name: str
    channels: int


class Network:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._random = np.random.default_rng(0)

    def apply(self, operator: str, x: Value, *others: str, **attributes: Any) -> Value:
        name = f"{operator.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, [x.name, *others], [name], name, **attributes))
        return Value(name, x.channels)

    def constant(self, array: object) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(array, np.float32), name))
        return name

    def weights(self, gain: float, *shape: int) -> tuple[str, str]:
        """With their bias. They multiply the input's mean square by `gain`."""
        values = self._random.standard_normal(shape, np.float32)
        bias = self._random.normal(0, 0.05, shape[0])
        return self.constant(values * (gain / values[0].size) ** 0.5), self.constant(bias)

    def conv(
        self,
        x: Value,
        channels: int,
        kernel: int = 1,
        stride: int = 1,
        activation: str | None = "Relu",
        depthwise: bool = False,
        gain: float | None = None,
    ) -> Value:
        groups = channels if depthwise else 1
        gain = gain or GAINS[activation]
        weights = self.weights(gain, channels, x.channels // groups, kernel, kernel)
        window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [kernel // 2] * 4}
        y = Value(self.apply("Conv", x, *weights, group=groups, **window).name, channels)
        if activation == "Relu6":
            return self.apply("Clip", y, self.constant(0), self.constant(6))
        return self.apply(activation, y) if activation else y

    def max_pool(self, x: Value) -> Value:
        return self.apply("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def squeeze_excite(self, x: Value) -> Value:
        squeezed = self.conv(self.apply("GlobalAveragePool", x), -(-x.channels // 32) * 8)
        gate = self.apply("HardSigmoid", self.conv(squeezed, x.channels, 1, 1, None), alpha=1 / 6)
        return self.apply("Mul", x, gate.name)

    def inverted_residual(
        self,
        x: Value,
        inner: int,
        channels: int,
        stride: int,
        kernel: int = 3,
        activation: str = "Relu6",
        excite: bool = False,
    ) -> Value:
        y = x if inner == x.channels else self.conv(x, inner, activation=activation)
        y = self.conv(y, inner, kernel, stride, activation, depthwise=True)
        residual = (stride, channels) == (1, x.channels)
        gain = (0.25 if residual else 1) * (3 if excite else 1)
        y = self.conv(self.squeeze_excite(y) if excite else y, channels, 1, 1, None, gain=gain)
        return self.apply("Add", y, x.name) if residual else y

    def features(self, x: Value) -> Value:
        return self.apply("Flatten", self.apply("GlobalAveragePool", x))

    def dense(self, x: Value, channels: int) -> Value:
        product = self.apply("Gemm", x, *self.weights(1, channels, x.channels), transB=1)
        return Value(product.name, channels)


def resnet(net: Network, x: Value, depths: tuple[int, ...], bottleneck: bool) -> Value:
    x = net.max_pool(net.conv(x, 64, 7, 2))
    for stage, depth in enumerate(depths):
        for index in range(depth):
            width, stride = 64 << stage, 2 if stage and not index else 1
            if bottleneck:
                y = net.conv(net.conv(net.conv(x, width), width, 3, stride), 4 * width, 1, 1, None)
            else:
                y = net.conv(net.conv(x, width, 3, stride), width, 3, 1, None)
            if y.channels != x.channels:
                x = net.conv(x, y.channels, 1, stride, None)
            x = net.apply("Relu", net.apply("Add", y, x.name))
    return net.dense(net.features(x), 1000)


def mobilenet_v1(net: Network, x: Value) -> Value:
    x = net.conv(x, 32, 3, 2, "Relu6")
    for channels in (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024):
        stride = 2 if 64 < channels != x.channels else 1
        x = net.conv(x, x.channels, 3, stride, "Relu6", depthwise=True)
        x = net.conv(x, channels, activation="Relu6")
    return net.dense(net.features(x), 1000)


def mobilenet_v2(net: Network, x: Value) -> Value:
    x = net.inverted_residual(net.conv(x, 32, 3, 2, "Relu6"), 32, 16, 1)
    stages = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
    for channels, depth, stride in stages:
        for index in range(depth):
            x = net.inverted_residual(x, 6 * x.channels, channels, 1 if index else stride)
    return net.dense(net.features(net.conv(x, 1280, activation="Relu6")), 1000)


def mobilenet_v3_small(net: Network, x: Value) -> Value:
    x = net.conv(x, 16, 3, 2, "HardSwish")
    for inner, channels, stride in ((16, 16, 2), (72, 24, 2), (88, 24, 1)):
        x = net.inverted_residual(x, inner, channels, stride, 3, "Relu", excite=inner == 16)
    later = ((96, 40, 2), (240, 40, 1), (240, 40, 1), (120, 48, 1), (144, 48, 1), (288, 96, 2))
    for inner, channels, stride in (*later, (576, 96, 1), (576, 96, 1)):
        x = net.inverted_residual(x, inner, channels, stride, 5, "HardSwish", excite=True)
    x = net.features(net.conv(x, 576, activation="HardSwish"))
    return net.dense(net.apply("HardSwish", net.dense(x, 1024)), 1000)


def squeezenet1_1(net: Network, x: Value) -> Value:
    x = net.conv(x, 64, 3, 2)
    for stage in ((16, 16), (32, 32), (48, 48, 64, 64)):
        x = net.max_pool(x)
        for width in stage:
            squeezed = net.conv(x, width)
            left, right = (net.conv(squeezed, 4 * width, kernel) for kernel in (1, 3))
            x = Value(net.apply("Concat", left, right.name, axis=1).name, 8 * width)
    return net.features(net.conv(x, 1000))


ARCHITECTURES: dict[str, Callable[[Network, Value], Value]] = {
    "mobilenet_v1": mobilenet_v1,
    "mobilenet_v2": mobilenet_v2,
    "mobilenet_v3_small": mobilenet_v3_small,
    "squeezenet1_1": squeezenet1_1,
    "resnet18": lambda net, x: resnet(net, x, (2, 2, 2, 2), bottleneck=False),
    "resnet50": lambda net, x: resnet(net, x, (3, 4, 6, 3), bottleneck=True),
}


def write(architecture: str, path: Path, size: int = 224) -> Path:
    """It takes one image, channels first, and gives 1000 logits."""
    net = Network()
    logits = ARCHITECTURES[architecture](net, Value("image", 3))
    source = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, size, size])
    result = helper.make_tensor_value_info(logits.name, TensorProto.FLOAT, [1, logits.channels])
    graph = helper.make_graph(net.nodes, architecture, [source], [result], net.constants)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def quantize(source: Path, target: Path) -> Path:
    """With ONNX Runtime's own quantiser, in the form that is fastest for it."""
    import onnxruntime
    from onnxruntime import quantization

    port = onnxruntime.InferenceSession(source).get_inputs()[0]
    shape, random = (1, *port.shape[1:]), np.random.default_rng(0)
    feeds = iter([{port.name: random.standard_normal(shape, np.float32)} for _ in range(4)])

    class Reader:
        def get_next(self) -> object:
            return next(feeds, None)

    prepared = target.with_suffix(".prepared.onnx")
    quantization.quant_pre_process(source, prepared, skip_symbolic_shape=True)
    types = {"activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(prepared, target, Reader(), per_channel=True, **types)
    prepared.unlink()
    return target
