"""MobileNet V1 and V2, as transformers lays them out."""

from convlet.formats.hub.config import Config
from convlet.formats.hub.network import Network
from convlet.graph import Value

_V1_STRIDES = (1, 2, 1, 2, 1, 2, 1, 1, 1, 1, 1, 2, 1)
_V2_STRIDES = (2, 1, 2, 1, 1, 2, 1, 1, 1, 1, 1, 1, 2, 1, 1, 1)


def v1(net: Network, config: Config, x: Value) -> Value:
    root = net.backbone("mobilenet_v1")
    x = _layer(net, config, f"{root}conv_stem", x, 2)
    for i, stride in enumerate(_V1_STRIDES):
        x = _layer(net, config, f"{root}layer.{2 * i}", x, stride)
        x = _layer(net, config, f"{root}layer.{2 * i + 1}", x)
    return net.head(net.average(f"{root}pooler", x), "classifier")


def v2(net: Network, config: Config, x: Value) -> Value:
    root = net.backbone("mobilenet_v2")
    stem = f"{root}conv_stem"
    x = _layer(net, config, f"{stem}.first_conv", x, 2)
    x = net.mark(stem, _bottleneck(net, config, stem, x))
    reached, dilation = 2, 1
    for i, stride in enumerate(_V2_STRIDES):
        block = f"{root}layer.{i}"
        if reached == config.get("output_stride", 32):
            # No more shrinking: what would have been a stride dilates the blocks after it.
            y = _bottleneck(net, config, block, x, 1, dilation)
            stride, dilation = 1, dilation * stride
        else:
            y = _bottleneck(net, config, block, x, stride)
            reached *= stride
        x = net.mark(block, net.add(block, y, x) if stride == 1 and y.shape == x.shape else y)
    x = _layer(net, config, f"{root}conv_1x1", x)
    return net.head(net.average(f"{root}pooler", x), "classifier")


def _bottleneck(
    net: Network, config: Config, block: str, x: Value, stride: int = 1, dilation: int = 1
) -> Value:
    if net.has(f"{block}.expand_1x1"):
        x = _layer(net, config, f"{block}.expand_1x1", x)
    x = _layer(net, config, f"{block}.conv_3x3", x, stride, dilation)
    return _layer(net, config, f"{block}.reduce_1x1", x, linear=True)


def _layer(
    net: Network,
    config: Config,
    module: str,
    x: Value,
    stride: int = 1,
    dilation: int = 1,
    linear: bool = False,
) -> Value:
    x = net.conv2d(f"{module}.convolution", x, stride, dilation, config.get("tf_padding", True))
    x = net.batch_norm(f"{module}.normalization", x, config.get("layer_norm_eps", 1e-3))
    if not linear:
        x = net.activation(f"{module}.activation", x, config.get("hidden_act", "relu6"))
    return net.mark(module, x)
