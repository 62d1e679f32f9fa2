"""Small seeded checkpoints in the hub's form, with the outputs that PyTorch gives for them.

`against_pytorch.py` loads each into timm or transformers, and checks `LOGITS`.
"""

import json

import numpy as np
from safetensors.numpy import load_file, save_file

NAMES = ("ant", "bee", "wasp")
WIDTH = 24  # of the transformers
X = np.random.RandomState(0).uniform(-1, 1, (1, 3, 64, 64)).astype(np.float32)
# Of a model without a head, the start of its embedding.
LOGITS = {
    "timm": [-0.3115071, 0.7649437, 0.5845386],
    "resnet": [0.338265, -0.8728409, 0.4235309],
    "mobilenet_v1": [-1.7467358, -0.5169393, 0.7196374],
    "mobilenet_v2": [0.2009471, -0.0286925, -0.655937],
    "vit": [-0.4976391, 0.5175009, -1.0582752],
    "deit": [0.9232764, 0.3390093, 0.7210996],
    "dinov2": [-0.0985212, -0.0836866, -0.7902567],
    "dinov2_headless": [0.3714103, -1.0971001, -0.6834995],
    "timm_vit": [1.274002, -0.0228532, -0.0962279],
    "timm_deit": [1.0425605, 2.1874244, -0.4849095],
    "timm_efficientnet": [1.1144854, 23.4141693, -19.6431942],
    "timm_mobilenet": [0.4424164, 9.1367884, 4.6144071],
}


class Tensors(dict):
    gain = 1.0

    def __init__(self):
        self.random = np.random.RandomState(1)  # the generator whose stream NumPy has frozen

    def conv(self, name, inputs, outputs, kernel, norm=None):
        conv, norm = (name, norm) if norm else (f"{name}.convolution", f"{name}.normalization")
        weights = self.random.normal(0, inputs**-0.5 / kernel, (outputs, inputs, kernel, kernel))
        self[f"{conv}.weight"] = weights * self.gain
        for part in ("weight", "running_var"):
            self[f"{norm}.{part}"] = self.random.uniform(0.9, 1.5, outputs)
        for part in ("bias", "running_mean"):
            self[f"{norm}.{part}"] = self.random.normal(0, 0.1, outputs)

    def linear(self, name, inputs, outputs=3, kernel=()):
        deviation = (inputs * np.prod(kernel)) ** -0.5
        self[f"{name}.weight"] = self.random.normal(0, deviation, (outputs, inputs, *kernel))
        self[f"{name}.bias"] = self.random.normal(0, 0.1, outputs)

    def norm(self, name):
        self[f"{name}.weight"] = self.random.uniform(0.9, 1.5, WIDTH)
        self[f"{name}.bias"] = self.random.normal(0, 0.1, WIDTH)

    def rows(self, name, count=1):
        self[name] = self.random.normal(0, 1, (1, count, WIDTH))


def _timm(t):
    t.conv("conv1", 3, 64, 7, "bn1")
    widths = [64, 16, 16, 24, 32]
    for i in range(1, 5):
        block, before, width = f"layer{i}.0", widths[i - 1], widths[i]
        t.conv(f"{block}.conv1", before, width, 3, f"{block}.bn1")
        t.conv(f"{block}.conv2", width, width, 3, f"{block}.bn2")
        t.conv(f"{block}.downsample.0", before, width, 1, f"{block}.downsample.1")
    t.linear("fc", 32)
    photo = {"input_size": [3, 64, 64], "crop_pct": 0.95, "mean": [0.5] * 3, "std": [0.25] * 3}
    return {
        "architecture": "resnet18",
        "num_classes": 3,
        "label_names": NAMES,
        "model_args": {"layers": [1, 1, 1, 1], "channels": widths[1:]},
        "pretrained_cfg": {"tag": "a1_in1k", "interpolation": "bicubic", **photo},
    }


def _resnet(t):
    t.conv("resnet.embedder.embedder", 3, 8, 7)
    for stage, i, before, width in (0, 0, 8, 16), (1, 0, 16, 32), (1, 1, 32, 32):
        block = f"resnet.encoder.stages.{stage}.layers.{i}"
        t.conv(f"{block}.layer.0", before, width // 4, 1)
        t.conv(f"{block}.layer.1", width // 4, width // 4, 3)
        t.conv(f"{block}.layer.2", width // 4, width, 1)
        if before != width:
            t.conv(f"{block}.shortcut", before, width, 1)
    t.linear("classifier.1", 32)
    return {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 2]}


def _mobilenet_v1(t):
    t.gain = 1.5  # with no shortcuts, the input would fade before the end
    widths = [8, 16, 32, 32, 64, 64, *[128] * 6, 256, 256]
    t.conv("mobilenet_v1.conv_stem", 3, 8, 3)
    for i in range(13):
        t.conv(f"mobilenet_v1.layer.{2 * i}", 1, widths[i], 3)
        t.conv(f"mobilenet_v1.layer.{2 * i + 1}", widths[i], widths[i + 1], 1)
    t.linear("classifier", 256)
    return {"model_type": "mobilenet_v1", "depth_multiplier": 0.25}


def _mobilenet_v2(t):
    widths = [*[8] * 6, *[16] * 4, *[24] * 3, *[40] * 3, 80]
    t.conv("mobilenet_v2.conv_stem.first_conv", 3, 8, 3)
    t.conv("mobilenet_v2.conv_stem.conv_3x3", 1, 8, 3)
    t.conv("mobilenet_v2.conv_stem.reduce_1x1", 8, 8, 1)
    for i in range(16):
        t.conv(f"mobilenet_v2.layer.{i}.expand_1x1", widths[i], 6 * widths[i], 1)
        t.conv(f"mobilenet_v2.layer.{i}.conv_3x3", 1, 6 * widths[i], 3)
        t.conv(f"mobilenet_v2.layer.{i}.reduce_1x1", 6 * widths[i], widths[i + 1], 1)
    t.conv("mobilenet_v2.conv_1x1", 80, 1280, 1)
    t.linear("classifier", 1280)
    return {"model_type": "mobilenet_v2", "depth_multiplier": 0.25}


def _encoder(t, root, tokens, norms, mlp, scales=()):
    """Its table of positions is for 5 x 5 patches, and `X` has 4 x 4."""
    t.linear(f"{root}embeddings.patch_embeddings.projection", 3, WIDTH, (16, 16))
    for token in tokens:
        t.rows(f"{root}embeddings.{token}")
    t.rows(f"{root}embeddings.position_embeddings", 25 + len(tokens))
    for block in (f"{root}encoder.layer.{i}" for i in range(2)):
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            t.linear(f"{block}.attention.{name}", WIDTH, WIDTH)
        for name in norms:
            t.norm(f"{block}.{name}")
        for name, inputs, outputs in mlp:
            t.linear(f"{block}.{name}", inputs, outputs)
        for name in scales:
            t[f"{block}.{name}.lambda1"] = t.random.uniform(0.2, 1, WIDTH)
    t.norm(f"{root}layernorm")
    sizes = {"hidden_size": WIDTH, "image_size": 80, "patch_size": 16, "intermediate_size": 40}
    return sizes | {"num_hidden_layers": 2, "num_attention_heads": 3}


def _vit(t, kind="vit", tokens=("cls_token",), heads=("classifier",)):
    mlp = ("intermediate.dense", WIDTH, 40), ("output.dense", 40, WIDTH)
    config = _encoder(t, f"{kind}.", tokens, ("layernorm_before", "layernorm_after"), mlp)
    for head in heads:
        t.linear(head, WIDTH)
    return config | {"model_type": kind, "architectures": ["ViTForImageClassification"]}


def _deit(t):
    heads = "cls_classifier", "distillation_classifier"
    config = _vit(t, "deit", ("cls_token", "distillation_token"), heads)
    return config | {"architectures": ["DeiTForImageClassificationWithTeacher"]}


def _dinov2_headless(t, root="", mlp=(("mlp.fc1", WIDTH, 96), ("mlp.fc2", 96, WIDTH))):
    scales = "layer_scale1", "layer_scale2"
    config = _encoder(t, root, ("cls_token",), ("norm1", "norm2"), mlp, scales)
    t[f"{root}embeddings.mask_token"] = np.zeros((1, WIDTH))
    return config | {"model_type": "dinov2", "architectures": ["Dinov2Model"]}


def _dinov2(t):
    mlp = ("mlp.weights_in", WIDTH, 128), ("mlp.weights_out", 64, WIDTH)
    config = _dinov2_headless(t, "dinov2.", mlp)
    t.linear("classifier", 2 * WIDTH)
    return config | {"architectures": ["Dinov2ForImageClassification"], "use_swiglu_ffn": True}


def _timm_config(name, size=64, **arguments):
    photo = {"input_size": [3, size, size], "mean": [0.5] * 3, "std": [0.25] * 3}
    config = {"architecture": name, "num_classes": 3, "label_names": NAMES}
    return config | {"model_args": arguments, "pretrained_cfg": photo}


def _timm_encoder(t, name, tokens, positions, heads, scales=()):
    """As `_encoder`, but the configuration is for 80 pixels too."""
    t.linear("patch_embed.proj", 3, WIDTH, (16, 16))
    for token in tokens:
        t.rows(token)
    t.rows("pos_embed", positions)
    for block in ("blocks.0", "blocks.1"):
        t.linear(f"{block}.attn.qkv", WIDTH, 3 * WIDTH)
        t.linear(f"{block}.attn.proj", WIDTH, WIDTH)
        t.linear(f"{block}.mlp.fc1", WIDTH, 4 * WIDTH)
        t.linear(f"{block}.mlp.fc2", 4 * WIDTH, WIDTH)
        t.norm(f"{block}.norm1")
        t.norm(f"{block}.norm2")
        for scale in scales:
            t[f"{block}.{scale}.gamma"] = t.random.uniform(0.2, 1, WIDTH)
    t.norm("norm")
    for head in heads:
        t.linear(head, WIDTH)
    return _timm_config(name, 80, embed_dim=WIDTH, depth=2)


def _timm_vit(t):
    return _timm_encoder(t, "deit3_small_patch16_224", ["cls_token"], 25, ["head"], ("ls1", "ls2"))


def _timm_deit(t):
    tokens, heads = ("cls_token", "dist_token"), ("head", "head_dist")
    return _timm_encoder(t, "deit_tiny_distilled_patch16_224", tokens, 27, heads)


def _inverted_residuals(t, stem, stages):
    """Each block is (expanded width, kernel, squeezed width, output width)."""
    t.conv("conv_stem", 3, stem, 3, "bn1")
    before = stem
    for s, stage in enumerate(stages):
        for i, (wide, kernel, squeezed, after) in enumerate(stage):
            block, norms = f"blocks.{s}.{i}", (f"blocks.{s}.{i}.bn{n}" for n in (1, 2, 3))
            if s:
                t.conv(f"{block}.conv_pw", before, wide, 1, next(norms))
            t.conv(f"{block}.conv_dw", 1, wide, kernel, next(norms))
            if squeezed:
                t.linear(f"{block}.se.conv_reduce", wide, squeezed, (1, 1))
                t.linear(f"{block}.se.conv_expand", squeezed, wide, (1, 1))
            t.conv(f"{block}.conv_pw{'l' if s else ''}", wide, after, 1, next(norms))
            before = after


def _timm_efficientnet(t):
    t.gain, before, stages = 1.5, 32, []
    sizes = (1, 3, 16), (2, 3, 24), (2, 5, 40), (3, 3, 80), (3, 5, 112), (4, 5, 192), (1, 3, 320)
    for blocks, kernel, width in sizes:
        inputs = [before, *[width] * (blocks - 1)]
        stages.append([(n * (6 if stages else 1), kernel, n // 4, width) for n in inputs])
        before = width
    _inverted_residuals(t, 32, stages)
    t.conv("conv_head", 320, 1280, 1, "bn2")
    t.linear("classifier", 1280)
    return _timm_config("tf_efficientnet_b0")


def _timm_mobilenet(t):
    t.gain = 1.5
    stages = [
        [(16, 3, 8, 16)],
        [(72, 3, 0, 24), (88, 3, 0, 24)],
        [(96, 5, 24, 40), *[(240, 5, 64, 40)] * 2],
        [(120, 5, 32, 48), (144, 5, 40, 48)],
        [(288, 5, 72, 96), *[(576, 5, 144, 96)] * 2],
    ]
    _inverted_residuals(t, 16, stages)
    t.conv("blocks.5.0.conv", 96, 576, 1, "blocks.5.0.bn1")
    t.linear("conv_head", 576, 1024, (1, 1))
    t.linear("classifier", 1024)
    return _timm_config("mobilenetv3_small_100")


def write(folder, kind, dtype=np.float32, **changes):
    """`changes` replace keys of config.json."""
    folder.mkdir(parents=True, exist_ok=True)
    tensors = Tensors()
    config = globals()[f"_{kind}"](tensors)
    if "model_type" in config:
        config["id2label"] = dict(reversed(list(enumerate(NAMES))))
        size = {"size": 64} if kind in ("resnet", "vit") else {"size": 80, "crop_size": 64}
        (folder / "preprocessor_config.json").write_text(json.dumps(size))
    (folder / "config.json").write_text(json.dumps(config | changes))
    arrays = {name: array.astype(dtype) for name, array in tensors.items()}
    save_file(arrays, folder / "model.safetensors", {"format": "pt"})
    return folder


def shard(folder):
    """Deals the tensors out to two files, as transformers names them."""
    tensors = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    places = {name: f"model-0000{i % 2 + 1}-of-00002.safetensors" for i, name in enumerate(tensors)}
    for file in set(places.values()):
        save_file({k: v for k, v in tensors.items() if places[k] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return folder
