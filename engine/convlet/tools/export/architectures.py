"""Finds which of torchvision's and timm's classifiers a state dict is for, and builds it.

A name is `torchvision/resnet18` or `timm/resnet18`. Nothing is downloaded.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import timm  # type: ignore[import-not-found, unused-ignore]
import torch  # type: ignore[import-not-found, unused-ignore]
import torchvision  # type: ignore[import-not-found, import-untyped, unused-ignore]

from convlet.errors import ConvletError
from convlet.formats.hub.config import Config
from convlet.tools.export.state_dicts import Tensors

_TORCHVISION = torchvision.models.list_models(torchvision.models)
NAMES = [*(f"torchvision/{n}" for n in _TORCHVISION), *(f"timm/{n}" for n in timm.list_models())]
# As torchvision sets them up for its pretrained weights, less the heads that only training uses.
_INCEPTIONS = ("googlenet", "inception_v3")
_AS_PRETRAINED = {"aux_logits": False, "transform_input": True, "init_weights": False}
_THROWAWAY_SHAPES = 4  # some models make layers that they then replace


def named(name: str) -> list[str]:
    """The architectures that `--arch` may mean, torchvision's first."""
    library, _, short = name.rpartition("/")
    found = [f"torchvision/{short}"] * (short in _TORCHVISION)
    found += [f"timm/{short}"] * (
        ":" not in short and timm.is_model(short)
    )  # or it is a repository
    return [each for each in found if each.startswith(library)]


def fitting(tensors: Tensors) -> list[str]:
    """Every architecture that has these keys and shapes, torchvision's first."""
    shapes = {tensor.shape for tensor in tensors.values()}

    def fits(name: str) -> bool:
        try:
            with _aborting_on_mismatch(shapes, len(tensors)):
                return not mismatch(name, tensors)
        except Exception:  # it gave up, or that architecture cannot have so many classes
            return False

    return list(filter(fits, NAMES))


def mismatch(name: str, tensors: Tensors) -> str | None:
    """The first difference between an architecture and the tensors."""
    with _WithoutWeights():
        expected = _without_counters(_create(name, tensors).state_dict())
    given = _with_head_renamed(tensors, expected)
    for key in {**expected, **given}:
        if key not in given or key not in expected:
            return f"{name} {'needs' if key in expected else 'has no'} {key!r}"
        if given[key].shape != expected[key].shape:
            return f"{key!r} is {[*given[key].shape]}, where {name} has {[*expected[key].shape]}"
    return None


def build(name: str, tensors: Tensors) -> tuple[Any, Config]:
    """The model with its weights, and its library's preprocessing in the form of timm's."""
    model, (library, short) = _create(name, tensors), name.split("/")
    model.load_state_dict(
        _with_head_renamed(tensors, _without_counters(model.state_dict())), strict=False
    )
    if library == "timm":
        keys = dict(model.pretrained_cfg)
    else:
        steps = next(iter(torchvision.models.get_model_weights(short))).transforms()
        keys = {
            "input_size": [3, *steps.crop_size * 2],
            "crop_pct": steps.crop_size[0] / steps.resize_size[0],
            "interpolation": steps.interpolation.value,
            "mean": steps.mean,
            "std": steps.std,
        }
    wanted = ("input_size", "crop_pct", "crop_mode", "interpolation", "mean", "std")
    plain = {k: [*v] if isinstance(v := keys[k], tuple) else v for k in wanted if keys.get(k)}
    return model, {"architecture": short, "pretrained_cfg": plain}


def _create(name: str, tensors: Tensors) -> Any:
    (library, short), classes = name.split("/"), len(tensors[_head(tensors) + "weight"])
    if library == "timm":
        return timm.create_model(short, num_classes=classes)
    options = _AS_PRETRAINED if short in _INCEPTIONS else {}
    return torchvision.models.get_model(short, num_classes=classes, **options)


def _without_counters(tensors: Tensors) -> Tensors:
    return {key: t for key, t in tensors.items() if not key.endswith("num_batches_tracked")}


def _head(tensors: Tensors) -> str:
    """The prefix of the last layer's keys."""
    layers = [key for key, t in tensors.items() if key.endswith("weight") and t.ndim > 1]
    if not layers:
        raise ConvletError("the state dict has no layer with weights")
    return layers[-1].removesuffix("weight")


def _with_head_renamed(tensors: Tensors, expected: Tensors) -> Tensors:
    """Fine-tuning often moves the last layer within its module, by adding or dropping a Dropout."""
    old, new = _head(tensors), _head(expected)
    if old.partition(".")[0] != new.partition(".")[0] or f"{new}weight" in tensors:
        return tensors
    moved = {old + part: new + part for part in ("weight", "bias")}
    return {moved.get(key, key): tensor for key, tensor in tensors.items()}


class _WithoutWeights(torch.overrides.TorchFunctionMode):  # type: ignore[misc, unused-ignore]
    """Layers get shapes but no memory. `torch.device("meta")` would also stop RegNet's sums."""

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(function, "__module__", None) == "torch.nn.init":
            return kwargs["tensor"]
        placed = {"device": "meta"} if function in (torch.empty, torch.ones, torch.zeros) else {}
        return function(*args, **(kwargs or {}) | placed)


@contextmanager
def _aborting_on_mismatch(shapes: set[Any], most: int) -> Iterator[None]:
    """Aborts building a model once its shapes cannot match. Building all would take minutes."""
    made: list[Any] = []

    def check(module: Any, name: str, parameter: Any) -> None:
        made.extend([] if parameter is None else [parameter.shape])
        if len(set(made) - shapes) > _THROWAWAY_SHAPES or len(made) > 2 * most:
            raise LookupError

    with torch.nn.modules.module.register_module_parameter_registration_hook(check):
        yield
