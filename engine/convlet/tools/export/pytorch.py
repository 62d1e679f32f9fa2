"""A checkpoint as timm or transformers builds it. Only the export imports PyTorch.

Neither library is given the checkpoint's folder, where it would also find pickles and code. Each
gets the configuration's values and the tensors.
"""

import inspect
import json
import logging
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch  # type: ignore[import-not-found, unused-ignore]
from PIL.Image import Image
from safetensors.torch import load_file

from convlet.errors import ConvletError
from convlet.formats.checkpoint_files import CONFIG, PREPROCESSOR, is_checkpoint, shards
from convlet.formats.hub import config as configs
from convlet.formats.hub import transforms
from convlet.formats.hub.config import Config
from convlet.formats.hub.weights import WRAPPER
from convlet.graph import Array, Shape
from convlet.system.text import read_text
from convlet.tools.export import state_dicts

# Arguments of timm's factory, as opposed to the model's. Some name other files to load.
_FACTORY_ARGUMENTS = re.compile(r"pretrained.*|checkpoint_path|cache_dir|features_only")


@dataclass(frozen=True)
class Original:
    module: Any  # from a batch to one tensor
    shape: Shape
    has_head: bool
    preprocess: Callable[[Image], Array]

    def run(self, x: Array) -> Array:
        with quietly("run the model"), torch.no_grad():
            return np.asarray(self.module(torch.from_numpy(x)))

    def export(self, path: Path) -> None:
        with quietly("export the model"), torch.no_grad():
            torch.onnx.export(
                self.module,
                (torch.zeros(self.shape),),
                path,
                input_names=["pixel_values"],
                output_names=["output" if self.has_head else "embedding"],
                dynamo=True,
                verbose=False,
            )


class _OneOutput(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, model: Any, output: Callable[[Any, Any], Any]) -> None:
        super().__init__()
        self.model, self.output = model.float(), output
        self.eval()

    def forward(self, x: Any) -> Any:
        return self.output(self.model, x).flatten(1)


def load(weights: Path, shape: Shape) -> Original:
    """For inputs of that shape."""
    config = configs.read_json(weights.with_name(CONFIG))
    for key in filter(config.get, ("auto_map", "quantization_config")):
        raise ConvletError(
            f"{weights.with_name(CONFIG)} has {key}, so the model needs code from outside timm and "
            "transformers, which Convlet never runs. Export it to ONNX yourself, and add that file."
        )
    with quietly(f"load {weights}"):
        if is_checkpoint(weights):
            tensors = {key: t for shard in shards(weights) for key, t in load_file(shard).items()}
        else:
            tensors = state_dicts.load(weights)
        if configs.is_timm(config):
            return _timm(config, tensors, shape)
        return _transformers(weights.parent, tensors, shape)


def _timm(config: Config, tensors: dict[str, Any], shape: Shape) -> Original:
    import timm  # type: ignore[import-not-found, unused-ignore]

    name, keys = config["architecture"], configs.timm_keys(config)
    if ":" in name or not timm.is_model(name):  # with a colon, it would be another repository
        raise ConvletError(f"timm {timm.__version__} has no architecture {name!r}. Upgrade timm.")
    arguments: Config = {key: keys[key] for key in ("num_classes", "global_pool") if key in keys}
    arguments |= config.get("model_args", {})
    if "num_classes" in keys and not configs.has_head(config):
        arguments["num_classes"] = 0
    for key in filter(_FACTORY_ARGUMENTS.fullmatch, arguments):
        raise ConvletError(
            f"{CONFIG} has {key} among its model_args, which Convlet does not follow"
        )
    if "img_size" in arguments:
        arguments["img_size"] = shape[2:]
    source = {
        "state_dict": {key.removeprefix(WRAPPER): tensor for key, tensor in tensors.items()},
        "input_size": shape[1:],
        "num_classes": arguments.get("num_classes", 1000),
        "label_offset": 0,
    }
    model = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=source, **arguments)
    return with_timms_transform(model, config, shape, model.num_classes > 0)


def with_timms_transform(model: Any, config: Config, shape: Shape, has_head: bool) -> Original:
    import timm

    keys, multi_label = configs.timm_keys(config), has_head and configs.output(config) == "sigmoid"

    def preprocess(picture: Image) -> Array:
        settings = timm.data.resolve_data_config(pretrained_cfg=keys | {"input_size": shape[1:]})
        return np.asarray(timm.data.create_transform(**settings)(picture)[None])

    module = _OneOutput(model, lambda m, x: m(x).sigmoid() if multi_label else m(x))
    return Original(module, shape, has_head, preprocess)


def _transformers(folder: Path, tensors: dict[str, Any], shape: Shape) -> Original:
    import transformers  # type: ignore[import-not-found, unused-ignore]

    given = json.loads(read_text(folder / CONFIG))  # here, a null may mean something
    kind = given.pop("model_type", None)
    if kind not in transformers.CONFIG_MAPPING:
        raise ConvletError(
            f"transformers {transformers.__version__} has no model type {kind!r}. "
            "Upgrade transformers."
        )
    config = transformers.AutoConfig.for_model(kind, **given)
    model_class, has_head = _model_class(transformers, config)
    transformers.logging.disable_progress_bar()
    model, loading = model_class.from_pretrained(
        None,
        config=config,
        state_dict=tensors,
        attn_implementation="eager",  # the configuration could name a kernel on the hub
        dtype=torch.float32,
        output_loading_info=True,
    )
    if missing := loading["missing_keys"]:
        raise ConvletError(f"there is no tensor {min(missing)!r}, which {CONFIG}'s model needs")
    resized = shape[1:] != configs.input_shape(config.to_dict())
    resizes = resized and "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
    extra = {"interpolate_pos_encoding": True} if resizes else {}

    def output(model: Any, x: Any) -> Any:
        result = model(pixel_values=x, return_dict=True, **extra)
        if not has_head:
            return result.pooler_output
        multi_label = config.problem_type == "multi_label_classification"
        return result.logits.sigmoid() if multi_label else result.logits

    def preprocess(picture: Image) -> Array:
        settings = configs.read_json(folder / PREPROCESSOR)
        processor = getattr(
            transformers, f"{transforms.processor_kind(settings, kind)}ImageProcessor"
        )
        return np.asarray(processor.from_dict(settings)(picture, return_tensors="pt").pixel_values)

    return Original(_OneOutput(model, output), shape, has_head, preprocess)


def _model_class(transformers: Any, config: Any) -> tuple[Any, bool]:
    """One of the library's own classifiers or their backbones, and whether it has a head."""
    found = transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING.get(type(config), ())
    classifiers = list(found) if isinstance(found, tuple | list) else [found]
    backbones = [transformers.MODEL_MAPPING[type(config)]] if classifiers else []
    for model_class in classifiers + backbones:
        if not config.architectures or model_class.__name__ in config.architectures:
            return model_class, model_class in classifiers
    names = ", ".join(config.architectures or [config.model_type])
    raise ConvletError(f"{CONFIG} describes {names}, which is not an image classifier")


@contextmanager
def quietly(task: str) -> Iterator[None]:
    """Silences the libraries' warnings, and turns any exception into a short ConvletError."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except ConvletError:
        raise
    except Exception as error:
        cause = " ".join(str(error.__cause__ or error).split())
        raise ConvletError(f"PyTorch cannot {task}: {cause:.400}") from error
    finally:
        logging.disable(disabled)
