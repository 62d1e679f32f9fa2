"""The folders that exporters write: a model file, with what describes it lying beside it."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from convlet import formats
from convlet.errors import ConvletError
from convlet.formats.checkpoint_files import CONFIG, PREPROCESSOR
from convlet.formats.identify import metadata_file
from convlet.graph import Graph
from convlet.system.text import read_text

# Of these kinds, a folder's model is of the first that it has: an export, or else its original.
_GRAPHS = (r".*\.(onnx|tflite|prototxt|param)", r".*\.(keras|h5|hdf5)", r"model\.json")
_HUB_KEYS = ('"model_type"', '"id2label"', '"pretrained_cfg"')


def model_files(folder: Path) -> list[Path]:
    """The graphs in a folder. Optimum's model.onnx stands for its variants."""
    files = sorted(filter(Path.is_file, folder.glob("[!.]*")))
    kinds = ([p for p in files if re.fullmatch(kind, p.name.lower())] for kind in _GRAPHS)
    found = next(filter(None, kinds), [])
    main = folder / "model.onnx"
    return [main] if main in found and configuration(main) else found


def describes_itself(model: Path) -> bool:
    """Whether its folder is as Optimum writes it, or Ultralytics for ncnn."""
    return bool(configuration(model) or (model.suffix == ".param" and metadata_file(model, "ncnn")))


def configuration(model: Path) -> list[Path]:
    """transformers' files for an ONNX export. On the hub they lie above a folder named onnx."""
    if model.suffix.lower() != ".onnx":
        return []
    for folder in model.parents[: 2 if model.parent.name == "onnx" else 1]:
        with suppress(ConvletError):  # any program may have a config.json
            config = folder / CONFIG
            if config.is_file() and any(map(read_text(config).__contains__, _HUB_KEYS)):
                return [config, *filter(Path.is_file, [folder / PREPROCESSOR])]
    return []


def read(model: Path, config: Path, size: tuple[int, int] | None) -> Graph:
    """The model, with the configuration for its metadata unless it has its own."""
    from convlet.formats import hub

    metadata = hub.read_metadata(config.parent, size)
    graph = formats.read(model, None, size or metadata.size)
    own = graph.metadata.origin
    return replace(
        graph, metadata=replace(graph.metadata, output=metadata.output) if own else metadata
    )
