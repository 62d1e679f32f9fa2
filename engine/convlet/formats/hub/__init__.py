"""Checkpoints in the hub's form: config.json and safetensors, built into a Graph without PyTorch.

Such a checkpoint has no graph, so each architecture is written out here, and `families` lists
them. Layers have the checkpoint's own names.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from convlet.errors import ConvletError
from convlet.formats.hub import config as configs
from convlet.formats.hub import families
from convlet.formats.hub.config import UnknownArchitecture
from convlet.formats.hub.metadata import read_metadata
from convlet.formats.hub.network import Network
from convlet.formats.hub.weights import Weights
from convlet.formats.limits import check_limits
from convlet.graph import Graph

__all__ = ["UnknownArchitecture", "check", "read", "read_metadata"]


def check(config_path: Path) -> None:
    """Raises `UnknownArchitecture` if the configuration alone shows that `read` would."""
    config = configs.read_json(config_path)
    with _errors_naming(config_path):
        families.find(config)


def read(weights: Path, config_path: Path, size: tuple[int, int] | None = None) -> Graph:
    """`weights` is a safetensors file, or the index of several.

    The output is named "logits", or "scores" if it has a sigmoid, or "embedding" with no head.
    """
    config = configs.read_json(config_path)
    with _errors_naming(config_path):
        family, settings = families.find(config)
    metadata = read_metadata(config_path.parent, size)
    with _errors_naming(weights):
        channels, *own_size = configs.input_shape(config)
        network = Network(Weights(weights), configs.has_head(config))
        image = network.image((1, channels, *(size or metadata.size or own_size)))
        name, output = "logits", family.build(network, settings, image)
        if not network.has_head:
            name, metadata = "embedding", replace(metadata, labels=None, output=None)
        elif metadata.output == "sigmoid":
            name, output = "scores", network.activation("sigmoid", output, "sigmoid")
        if metadata.labels == "imagenet" and output.shape[-1] != 1000:
            metadata = replace(metadata, labels=None)  # fine-tuning keeps the base's ImageNet tag
        graph = network.graph(name, output, metadata)
        check_limits(graph)
        return graph


@contextmanager
def _errors_naming(path: Path) -> Iterator[None]:
    try:
        yield
    except configs.BAD_VALUE_ERRORS as error:
        raise configs.invalid_config(path.parent, error) from error
    except ConvletError as error:
        raise type(error)(f"{path}: {error}") from None
