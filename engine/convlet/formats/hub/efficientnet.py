"""timm's stacks of inverted residual blocks: EfficientNet, and MobileNet V2 and V3."""

from dataclasses import dataclass

from convlet.formats.hub.config import Config
from convlet.formats.hub.network import Network
from convlet.graph import Value


@dataclass(frozen=True)
class Stages:
    """The settings that the weights do not reveal, unlike block counts, kinds and widths."""

    activation: str
    strides: tuple[int, ...] = (1, 2, 2, 2, 1, 2, 1)  # of each stage's first block
    relu_stages: int = 0  # this many come first, and take ReLU in place of `activation`
    squeeze: str | None = None  # the activation inside squeeze-and-excite, if not the block's
    gate: str = "sigmoid"
    first_shortcut: bool = True
    pools_first: bool = False  # before the last convolution

    def __call__(self, net: Network, config: Config, x: Value) -> Value:
        x = _layer(net, config, "conv_stem", "bn1", x, self.activation, 2)
        for s, first_stride in enumerate(self.strides):
            activation = "relu" if s < self.relu_stages else self.activation
            for i, block in enumerate(net.children(f"blocks.{s}")):
                stride = 1 if i else first_stride
                if net.has(f"{block}.conv"):
                    y = _layer(net, config, f"{block}.conv", f"{block}.bn1", x, activation, stride)
                else:
                    y = self._block(net, config, block, x, activation, stride)
                    if stride == 1 and y.shape == x.shape and (s > 0 or self.first_shortcut):
                        y = net.add(block, y, x)
                x = net.mark(block, y)
            net.mark(f"blocks.{s}", x)
        if self.pools_first:
            x = net.conv2d("conv_head", net.average("global_pool", x, keep=True))
            x = net.activation("act2", x, self.activation)
            return net.head(net.mark("flatten", net.reshape(x, (1, x.shape[3]))), "classifier")
        x = _layer(net, config, "conv_head", "bn2", x, self.activation)
        return net.head(net.average("global_pool", x), "classifier")

    def _block(
        self, net: Network, config: Config, block: str, x: Value, activation: str, stride: int
    ) -> Value:
        norms = (f"{block}.bn{i}" for i in (1, 2, 3))
        if expands := net.has(f"{block}.conv_pwl"):
            x = _layer(net, config, f"{block}.conv_pw", next(norms), x, activation)
        x = _layer(net, config, f"{block}.conv_dw", next(norms), x, activation, stride)
        if net.has(f"{block}.se"):
            x = self._excite(net, f"{block}.se", x, self.squeeze or activation)
        projection = f"{block}.conv_pwl" if expands else f"{block}.conv_pw"
        return _layer(net, config, projection, next(norms), x, None)

    def _excite(self, net: Network, module: str, x: Value, activation: str) -> Value:
        y = net.conv2d(f"{module}.conv_reduce", net.average(f"{module}.mean", x, keep=True))
        y = net.conv2d(f"{module}.conv_expand", net.activation(f"{module}.act1", y, activation))
        y = net.activation(f"{module}.gate", y, self.gate)
        net.layer = module
        return net.mark(module, net.binary("mul", x, y))


def _layer(
    net: Network,
    config: Config,
    conv: str,
    norm: str,
    x: Value,
    activation: str | None,
    stride: int = 1,
) -> Value:
    """timm counts the activation as part of the normalisation."""
    x = net.conv2d(conv, x, stride, same=config["pad_type"] == "same")
    x = net.batch_norm(norm, x, config["bn_eps"])
    return net.activation(norm, x, activation) if activation else x
