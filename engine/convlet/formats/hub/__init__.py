"""Checkpoints in the hub's form: config.json and safetensors, built into a Graph without PyTorch.

Such a checkpoint has no graph, so each architecture is written out here. Channel counts and
kernel sizes come from the weights, and layers have the checkpoint's own names.
"""

from collections.abc import Callable
from pathlib import Path

from safetensors import SafetensorError, safe_open

from convlet.errors import ConvletError
from convlet.formats.hub import mobilenet, resnet
from convlet.formats.hub.config import Config, describe, read_json
from convlet.formats.hub.network import Network
from convlet.formats.limits import check_limits
from convlet.graph import Graph, Value

Architecture = Callable[[Network, Config, Value], Value]

_TRANSFORMERS: dict[str, Architecture] = {
    "resnet": resnet.transformers,
    "mobilenet_v1": mobilenet.v1,
    "mobilenet_v2": mobilenet.v2,
}


def read(weights: Path, config_path: Path, size: tuple[int, int] | None = None) -> Graph:
    config, build = read_config(config_path)
    try:
        with safe_open(weights, framework="numpy") as tensors:
            network = Network(tensors)
            shape, metadata = describe(config, config_path, size)
            logits = build(network, config, network.image(shape))
            if config.get("problem_type") == "multi_label_classification":
                network.layer = "sigmoid"
                graph = network.graph("scores", network.unary(logits, "sigmoid"), metadata)
            else:
                graph = network.graph("logits", logits, metadata)
        check_limits(graph)
        return graph
    except (SafetensorError, OSError) as error:
        raise ConvletError(
            f"{weights} is not a whole safetensors file ({error}). Download it again or, if it "
            "is a Git LFS pointer, run `git lfs pull`."
        ) from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ConvletError(
            f"the configuration in {config_path.parent} has a value that makes no sense ({error})"
        ) from error
    except ConvletError as error:
        raise ConvletError(f"{weights}: {error}") from None


def read_config(path: Path) -> tuple[Config, Architecture]:
    """Refuses an architecture that is not known here."""
    config = read_json(path)
    name = str(config.get("architecture") or config.get("model_type"))
    if "architecture" in config and resnet.TIMM_NAMES.fullmatch(name):
        return config, resnet.timm
    if "architecture" not in config and name in _TRANSFORMERS:
        return config, _TRANSFORMERS[name]
    raise ConvletError(
        f"{path} describes the architecture {name!r}. From a checkpoint, Convlet builds timm's "
        f"plain ResNets, and {', '.join(_TRANSFORMERS)} of transformers. Export any other "
        "convolutional classifier to ONNX, and give that file."
    )
