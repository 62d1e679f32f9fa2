"""The architectures that are built here, and which of their options are followed.

A configuration that asks for anything else is refused. Channel counts, kernel sizes and optional
modules are not listed, since they show in the weights.
"""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from convlet.formats.hub import mobilenet, resnet, vit
from convlet.formats.hub.config import Config, UnknownArchitecture, input_shape, is_timm
from convlet.formats.hub.efficientnet import Stages
from convlet.formats.hub.network import ACTIVATIONS, Network
from convlet.graph import Value


@dataclass(frozen=True)
class Family:
    build: Callable[[Network, Config, Value], Value]
    defaults: Config = field(default_factory=dict)
    choices: Mapping[str, Collection[object]] = field(default_factory=dict)  # all that is built
    free: str = ""  # a pattern of timm's arguments that may have any value

    def with_settings(self, **defaults: object) -> "Family":
        return replace(self, defaults=self.defaults | defaults)


# Arguments that show in the weights' shapes, or make no difference to inference.
_ALWAYS_FREE = r"num_classes|in_chans|(\w+_)?drop_\w+|bn_momentum|exportable|scriptable|no_jit"

_RESNET = Family(
    resnet.timm,
    {"global_pool": "avg", "output_stride": 32},
    free="layers|channels|base_width|cardinality|zero_init_last",
)
_VIT = Family(
    vit.timm,
    {
        "global_pool": "token",
        "act_layer": "gelu",
        "epsilon": 1e-6,
        "no_embed_class": False,
        "pos_embed": "learn",
        "proj_bias": True,
        "final_norm": True,
        "qk_norm": False,
        "dynamic_img_pad": False,
        "pool_include_prefix": False,
    },
    {"global_pool": ("token", "avg"), "act_layer": ACTIVATIONS},
    "img_size|dynamic_img_size|patch_size|embed_dim|depth|num_heads|mlp_ratio|qkv_bias|init_values"
    "|class_token|reg_tokens|no_embed_class|pre_norm|fc_norm|weight_init|fix_init",
)
_HEADS = {"tiny": 3, "xsmall": 4, "wee": 4, "little": 5, "small": 6, "medium": 8, "mediumd": 8}
_HEADS |= {"betwixt": 10, "base": 12, "large": 16, "huge": 16}
_SIZE = f"(?P<size>{'|'.join(_HEADS)})"


def _mobile(names: str, stages: Stages, bn_eps: float = 1e-5) -> dict[str, Family]:
    """A family, and its form that was ported from TensorFlow."""
    defaults = {"global_pool": "avg", "pad_type": "", "bn_eps": bn_eps}
    family = Family(stages, defaults, {"pad_type": ("", "same")}, "bn_eps")
    return {names: family, f"tf_{names}": family.with_settings(pad_type="same", bn_eps=1e-3)}


_V3 = Stages("hard_swish", relu_stages=3, squeeze="relu", gate="hard_sigmoid", pools_first=True)
_V3_SMALL = replace(_V3, strides=(2, 2, 2, 1, 2, 1), relu_stages=2)

# By a pattern of the architecture's name.
TIMM: dict[str, Family] = {
    # They differ only in depth, width and groups. A suffix such as "d" is another stem.
    r"(tv_)?(resnet\d+|wide_resnet\d+_2|resnext\d+_\d+x\d+d)": _RESNET,
    **_mobile(r"efficientnet_b[0-8]", Stages("silu")),
    **_mobile(r"efficientnet_lite[0-4]", Stages("relu6")),
    **_mobile(r"mobilenetv2_\d+d?", Stages("relu6")),
    **_mobile(r"mobilenetv3_large_\d+d?", _V3),
    **_mobile(r"mobilenetv3_small_\d+", _V3_SMALL),
    **_mobile(r"mobilenetv3_large_minimal_\d+", replace(_V3, activation="relu")),
    **_mobile(r"mobilenetv3_small_minimal_\d+", replace(_V3_SMALL, activation="relu")),
    **_mobile(r"mobilenetv3_rw", replace(_V3, squeeze=None, first_shortcut=False), 1e-3),
    rf"(vit|deit)_{_SIZE}(_distilled)?_patch\d+_(\d+(_miil)?|dinov2)": _VIT,
    rf"deit3_{_SIZE}_patch\d+_\d+": _VIT.with_settings(no_embed_class=True),
    rf"vit_{_SIZE}_patch14_reg4_dinov2": _VIT.with_settings(no_embed_class=True),
    rf"vit_{_SIZE}_patch16_reg\d_gap_\d+": _VIT.with_settings(
        no_embed_class=True, global_pool="avg"
    ),
    rf"vit_{_SIZE}_patch\d+_clip_\d+": _VIT.with_settings(epsilon=1e-5),
    rf"vit_{_SIZE}_patch\d+_clip_quickgelu_\d+": _VIT.with_settings(
        epsilon=1e-5, act_layer="quick_gelu"
    ),
}

_ENCODER = Family(
    vit.transformers,
    {
        "tokens": ("cls_token",),
        "image_size": 224,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
        "hidden_act": "gelu",
        "pooler_act": "tanh",
        "layer_norm_eps": 1e-12,
        "qkv_bias": True,
    },
)
# By the model's type. transformers itself ignores a key that its model does not know.
TRANSFORMERS: dict[str, Family] = {
    "resnet": Family(resnet.transformers, choices={"layer_type": ("basic", "bottleneck")}),
    "mobilenet_v1": Family(mobilenet.v1),
    "mobilenet_v2": Family(mobilenet.v2),
    "vit": _ENCODER,
    "deit": _ENCODER.with_settings(tokens=("cls_token", "distillation_token")),
    "dinov2": _ENCODER.with_settings(layer_norm_eps=1e-6),
}
_EVERY_TYPE = {"hidden_act": ACTIVATIONS, "pooler_act": ACTIVATIONS}
_UNSUPPORTED_KEYS = ("auto_map", "is_causal", "pruned_heads", "quantization_config")
_OTHER_TASK = re.compile(r"For(?!ImageClassification)[A-Z]|Backbone$")


def find(config: Config) -> tuple[Family, Config]:
    """The family, and the settings to build it with."""
    return _timm(config) if is_timm(config) else _transformers(config)


def _timm(config: Config) -> tuple[Family, Config]:
    name = str(config["architecture"])
    for pattern, family in TIMM.items():
        if match := re.fullmatch(pattern, name):
            if size := match.groupdict().get("size"):
                family = family.with_settings(
                    num_heads=_HEADS[size], img_size=input_shape(config)[1:]
                )
            break
    else:
        raise _not_built(f"timm's architecture {name!r}")
    pool = config.get("global_pool", family.defaults["global_pool"])
    arguments = {"global_pool": pool, **config.get("model_args", {})}
    for key, value in arguments.items():
        free = re.fullmatch(f"{_ALWAYS_FREE}|{family.free}", key)
        if not free and value not in [*family.choices.get(key, [family.defaults.get(key)])]:
            raise _not_built(f"{name} with {key} = {value!r}")
    return family, family.defaults | arguments


def _transformers(config: Config) -> tuple[Family, Config]:
    name = str(config.get("model_type"))
    if not (family := TRANSFORMERS.get(name)):
        raise _not_built(f"the architecture {name!r}")
    choices = {**_EVERY_TYPE, **family.choices}
    for key, value in config.items():
        if value if key in _UNSUPPORTED_KEYS else value not in [*choices.get(key, [value])]:
            raise _not_built(f"{name} with {key} = {value!r:.60}")
    for architecture in filter(_OTHER_TASK.search, config.get("architectures", ())):
        raise _not_built(f"the architecture {architecture!r}")
    return family, family.defaults | config


def _not_built(what: str) -> UnknownArchitecture:
    return UnknownArchitecture(f"Convlet does not build {what} from a checkpoint")
