"""ResNet, as timm and as transformers lay it out."""

from convlet.formats.hub.config import Config
from convlet.formats.hub.network import Network
from convlet.graph import Value


def timm(net: Network, config: Config, x: Value) -> Value:
    x = net.activation("act1", net.batch_norm("bn1", net.conv2d("conv1", x, 2)))
    x = net.max_pool("maxpool", x)
    for stage in ("layer1", "layer2", "layer3", "layer4"):
        for i, block in enumerate(net.children(stage)):
            x = _timm_block(net, block, x, 2 if i == 0 and stage != "layer1" else 1)
        net.mark(stage, x)
    return net.head(net.average("global_pool", x), "fc")


def _timm_block(net: Network, block: str, x: Value, stride: int) -> Value:
    strides = (1, stride, 1) if net.has(f"{block}.conv3") else (stride, 1)
    shortcut = x
    if net.has(f"{block}.downsample"):
        shortcut = net.conv2d(f"{block}.downsample.0", x, stride)
        shortcut = net.batch_norm(f"{block}.downsample.1", shortcut)
    for i, step in enumerate(strides, 1):
        x = net.batch_norm(f"{block}.bn{i}", net.conv2d(f"{block}.conv{i}", x, step))
        if i == len(strides):
            x = net.add(block, x, shortcut)
        x = net.activation(f"{block}.act{i}", x)
    return net.mark(block, x)


def transformers(net: Network, config: Config, x: Value) -> Value:
    activation, root = config.get("hidden_act", "relu"), net.backbone("resnet")
    stem = f"{root}embedder.embedder"
    x = net.activation(f"{stem}.activation", _normalised(net, stem, x, 2), activation)
    x = net.max_pool(f"{root}embedder.pooler", x)
    for s, stage in enumerate(net.children(f"{root}encoder.stages")):
        for i, block in enumerate(net.children(f"{stage}.layers")):
            stride = 2 if i == 0 and (s > 0 or config.get("downsample_in_first_stage")) else 1
            x = _transformers_block(net, config, block, x, stride)
            x = net.mark(block, net.activation(f"{block}.activation", x, activation))
        net.mark(stage, x)
    return net.head(net.average(f"{root}pooler", x), "classifier.1")


def _transformers_block(net: Network, config: Config, block: str, x: Value, stride: int) -> Value:
    """Up to its last activation. The inner ones are ReLU, whatever the configuration says."""
    shortcut = f"{block}.shortcut"
    residual = _normalised(net, shortcut, x, stride) if net.has(shortcut) else x
    layers = list(net.children(f"{block}.layer"))
    strided = 1 if len(layers) == 3 and not config.get("downsample_in_bottleneck") else 0
    for i, layer in enumerate(layers):
        x = _normalised(net, layer, x, stride if i == strided else 1)
        if layer != layers[-1]:
            x = net.activation(f"{layer}.activation", x)
    return net.add(block, x, residual)


def _normalised(net: Network, module: str, x: Value, stride: int) -> Value:
    return net.batch_norm(f"{module}.normalization", net.conv2d(f"{module}.convolution", x, stride))
