"""Vision transformers: one encoder, under the names that timm and transformers give its parts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from convlet.errors import ConvletError
from convlet.formats.hub import positions
from convlet.formats.hub.config import Config, UnknownArchitecture, pair
from convlet.formats.hub.network import Network
from convlet.graph import Array, Value
from convlet.graph.operators import Pair


@dataclass(frozen=True)
class Names:
    """The modules of a block. Of each pair, the first is the attention's."""

    norms: tuple[str, str]
    attention: str
    qkv: tuple[str, ...]  # one layer or three
    projection: str
    mlp: tuple[str, str]
    scales: tuple[str, str] | None = None  # a block may lack them
    gated: bool = False  # half of the hidden layer is activated, and multiplies the other half


TIMM = Names(
    norms=("norm1", "norm2"),
    attention="attn",
    qkv=("attn.qkv",),
    projection="attn.proj",
    mlp=("mlp.fc1", "mlp.fc2"),
    scales=("ls1.gamma", "ls2.gamma"),
)
VIT = Names(
    norms=("layernorm_before", "layernorm_after"),
    attention="attention",
    qkv=tuple(f"attention.attention.{part}" for part in ("query", "key", "value")),
    projection="attention.output.dense",
    mlp=("intermediate.dense", "output.dense"),
)
DINOV2 = replace(
    VIT, norms=TIMM.norms, mlp=TIMM.mlp, scales=("layer_scale1.lambda1", "layer_scale2.lambda1")
)
DINOV2_GATED = replace(DINOV2, mlp=("mlp.weights_in", "mlp.weights_out"), gated=True)


@dataclass(frozen=True)
class Encoder:
    net: Network
    names: Names
    heads: int
    epsilon: float
    activation: str
    qkv_bias: bool

    def __call__(self, module: str, depth: int, x: Value) -> Value:
        net, names = self.net, self.names
        for block in (f"{module}.{i}" for i in range(depth)):
            for i, branch in enumerate((self._attention, self._mlp)):
                y = branch(block, net.norm(f"{block}.{names.norms[i]}", x, self.epsilon))
                if names.scales and net.has(scale := f"{block}.{names.scales[i]}"):
                    y = net.binary("mul", y, net.weights.read(scale, 1))
                x = net.add(block, y, x)
            net.mark(block, x)
        return x

    def _attention(self, block: str, x: Value) -> Value:
        net, module = self.net, f"{block}.{self.names.attention}"
        parts = [f"{block}.{name}" for name in self.names.qkv]
        q, k, v = _split(net, net.linear(f"{module}.qkv", x, parts, self.qkv_bias), 3)
        net.layer = module
        return net.linear(f"{block}.{self.names.projection}", net.attention(q, k, v, self.heads))

    def _mlp(self, block: str, x: Value) -> Value:
        net, (first, second) = self.net, (f"{block}.{name}" for name in self.names.mlp)
        x = net.linear(first, x)
        if self.names.gated:
            gate, x = _split(net, x, 2)
            x = net.binary("mul", net.activation(f"{block}.mlp.act", gate, "silu"), x)
        else:
            x = net.activation(f"{block}.mlp.act", x, self.activation)
        return net.linear(second, x)


def transformers(net: Network, config: Config, x: Value) -> Value:
    """ViT, DeiT and DINOv2."""
    root, dinov2 = net.backbone(config["model_type"]), config["model_type"] == "dinov2"
    names = (DINOV2_GATED if config.get("use_swiglu_ffn") else DINOV2) if dinov2 else VIT
    if net.has(f"{root}layers") or net.has(f"{root}encoder.layer.0.attention.q_proj"):
        raise UnknownArchitecture("these weights were saved with save_original_format=False")
    embeddings, epsilon = f"{root}embeddings", config["layer_norm_eps"]
    net.weights.skip(f"{embeddings}.mask_token")
    x, patch = net.patches(f"{embeddings}.patch_embeddings.projection", x)
    tokens = _tokens(net, [f"{embeddings}.{name}" for name in config["tokens"]])
    table = net.weights.read(f"{embeddings}.position_embeddings", 3)[0]
    tokens, table = tokens + table[: len(tokens)], table[len(tokens) :]
    grid = _grid(table, config["image_size"], patch)
    x = _sequence(net, embeddings, x, tokens, table, grid, antialias=False)

    heads, activation = config["num_attention_heads"], config["hidden_act"]
    encoder = Encoder(net, names, heads, epsilon, activation, config["qkv_bias"])
    x = encoder(f"{root}encoder.layer", config["num_hidden_layers"], x)
    x = net.norm(f"{root}layernorm", x, epsilon)

    if net.has("distillation_classifier"):
        return net.head(_first(net, x, 2), "cls_classifier", "distillation_classifier")
    features = _first(net, x)
    if net.has("classifier"):
        net.weights.skip(f"{root}pooler")
        if dinov2:
            features = net.concat([features, _mean(net, x, len(tokens))], 1)
    elif net.has(f"{root}pooler"):
        features = net.linear(f"{root}pooler.dense", features)
        features = net.activation(f"{root}pooler", features, config["pooler_act"])
    return net.head(features, "classifier")


def timm(net: Network, config: Config, x: Value) -> Value:
    """timm's VisionTransformer, and its distilled form. Most options show in the weights."""
    epsilon = config["epsilon"]
    x, patch = net.patches("patch_embed.proj", x)
    tokens = _tokens(net, [*filter(net.has, ("cls_token", "dist_token", "reg_token"))])
    table = net.weights.read("pos_embed", 3)[0]
    if len(tokens) and not config["no_embed_class"]:
        tokens, table = tokens + table[: len(tokens)], table[len(tokens) :]
    grid = _grid(table, config["img_size"], patch)
    x = _sequence(net, "pos_drop", x, tokens, table, grid, antialias=True)
    if net.has("norm_pre"):
        x = net.norm("norm_pre", x, epsilon)

    biased, depth = net.has("blocks.0.attn.qkv.bias"), len([*net.children("blocks")])
    encoder = Encoder(net, TIMM, config["num_heads"], epsilon, config["act_layer"], biased)
    x = net.mark("blocks", encoder("blocks", depth, x))
    if not net.has("fc_norm"):
        x = net.norm("norm", x, epsilon)

    if net.has("head_dist"):
        return net.head(_first(net, x, 2), "head", "head_dist")
    if net.has("dist_token"):
        features = _mean(net, net.take(x, 1, [0, 1]), 0)
    else:
        features = _mean(net, x, len(tokens)) if config["global_pool"] == "avg" else _first(net, x)
    if net.has("fc_norm"):
        features = net.norm("fc_norm", features, epsilon)
    return net.head(features, "head")


def _tokens(net: Network, names: Sequence[str]) -> Array:
    """The learned rows that stand before the patches."""
    return np.vstack([net.weights.read(name, 3)[0] for name in names]) if names else np.empty(0)


def _grid(table: Array, image: object, patch: Pair) -> Pair:
    """The rows and columns of patches that the table was learned for."""
    rows, columns = (side // step for side, step in zip(pair(image), patch, strict=True))
    if rows * columns == len(table):
        return rows, columns
    if (side := math.isqrt(len(table))) ** 2 == len(table):
        return side, side
    raise ConvletError(f"{len(table)} positions do not fit a grid of {rows} x {columns} patches")


def _sequence(
    net: Network, module: str, x: Value, tokens: Array, table: Array, grid: Pair, antialias: bool
) -> Value:
    """The tokens, and then each patch plus its position."""
    net.layer, (_, rows, columns, width) = module, x.shape
    table = positions.resized(table, grid, (rows, columns), antialias)
    x = net.reshape(net.binary("add", x, table.reshape(x.shape)), (1, rows * columns, width))
    return net.mark(module, net.concat([net.constant(tokens[None]), x], 1) if len(tokens) else x)


def _split(net: Network, x: Value, parts: int) -> list[Value]:
    width = x.shape[2] // parts
    return [net.take(x, 2, range(i * width, (i + 1) * width)) for i in range(parts)]


def _first(net: Network, x: Value, count: int = 1) -> Value:
    """The first tokens, side by side."""
    net.layer = "pool"
    return net.reshape(net.take(x, 1, range(count)), (1, count * x.shape[2]))


def _mean(net: Network, x: Value, start: int) -> Value:
    net.layer = "pool"
    return net.reduce(net.take(x, 1, range(start, x.shape[1])), "mean", [1], keep=False)
