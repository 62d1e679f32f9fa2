"""Keras 2 and 3 models, as `.h5` or `.keras`, and TensorFlow.js's layers models.

All three containers hold the same description of the layers. Nothing in it is ever run.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from convlet.errors import ConvletError
from convlet.formats import pixel_range, teachable
from convlet.formats.identify import identify
from convlet.formats.importing import image_size
from convlet.formats.keras import containers, layers, merging  # noqa: F401 (fills the table)
from convlet.formats.keras.containers import Config, Saved
from convlet.formats.keras.network import Network, kind_of, leaves, members, operator
from convlet.graph import Builder, Graph, Metadata
from convlet.graph import operators as ops

_ADVICE = (
    "Convlet never runs a file's code, as Lambda and custom layers need. Convert the model to "
    'TFLite, as "Converting a Keras model" in docs/formats.md shows'
)
_REGRESSION_LOSSES = ("mse", "mae", "meansquared", "meanabsolute", "huber", "logcosh")


def read(path: Path, size: tuple[int, int] | None = None) -> Graph:
    if identify(path) == "TensorFlow.js":
        saved = containers.read_tfjs(path)
    else:
        with path.open("rb") as file:
            zipped = file.read(2) == b"PK"
        saved = containers.read_archive(path) if zipped else containers.read_h5(path)
    found = dict(leaves(saved.model))
    operator.require(map(kind_of, found.values()), _ADVICE)
    builder, first = Builder(), next(iter(found.values()))
    framing: Config = next(
        (each["config"] for each in found.values() if kind_of(each) == "Resizing"), {}
    )
    dtype = "uint8" if first["config"].get("dtype") == "uint8" else "float32"
    x = builder.input("image", _input_shape(saved.model, framing, size), dtype)
    network = Network(builder, saved)
    graph = builder.finish(network.outputs(builder.convert(x, None)), network.named)
    graph.metadata = replace(
        teachable.recognise(found) or _metadata(graph, framing),
        labels=saved.labels,
        output=_output(graph, saved),
    )
    return graph


def _input_shape(model: Config, framing: Config, size: tuple[int, int] | None) -> list[int]:
    """A Keras model takes any size that its layers fit, whatever it declares."""
    shape = [1, *_declared_shape(model)[1:]]
    if len(shape) not in (3, 4):
        return shape
    rows = 2 if len(shape) == 4 and shape[1] in (1, 3) and shape[3] not in (1, 3, None) else 1
    declared = shape[rows : rows + 2]
    if None in declared:
        declared = [framing.get("height", 0), framing.get("width", 0)]
    shape[rows : rows + 2] = image_size(declared, size)
    return [3 if n is None else n for n in shape]


def _declared_shape(layer: Config) -> list[Any]:
    """From the first layer. A Sequential that has none may say what it was built for."""
    config = layer["config"] if isinstance(layer["config"], dict) else {}
    shapes = [config.get(key) for key in ("batch_shape", "batch_input_shape", "build_input_shape")]
    if "layers" in config or not config:
        shapes.insert(0, _declared_shape(members(layer)[0]))
    shapes.append((layer.get("build_config") or {}).get("input_shape"))
    known = [shape for shape in shapes if isinstance(shape, list) and shape]
    if any(isinstance(n, list) for shape in known[:1] for n in shape):
        raise ConvletError("the model has several inputs; a classifier has one image")
    return next((shape for shape in known if shape != [None] * 4), [None] * 4)


def _metadata(graph: Graph, framing: Config) -> Metadata:
    """Keras's loaders stretch a photo, and so does its Resizing layer unless told otherwise."""
    found = pixel_range.from_first_layers(graph) or Metadata()
    found = replace(found, resize="stretch", tool="Keras", origin="the Keras model")
    if framing.get("crop_to_aspect_ratio") or framing.get("pad_to_aspect_ratio"):
        return replace(found, resize="fill" if framing["crop_to_aspect_ratio"] else "pad")
    return found


def _output(graph: Graph, saved: Saved) -> Any:
    """What the loss says about an output that comes straight from a linear layer."""
    last = graph.producers().get(graph.outputs[0].tensor)
    if not (last and isinstance(last.op, ops.Conv)):
        return None
    loss = saved.loss
    if isinstance(loss, dict):
        loss = (
            loss.get("config") if loss.get("class_name") == "function" else loss.get("class_name")
        )
    name = str(loss).lower().replace("_", "")
    if name.startswith(_REGRESSION_LOSSES):
        return "regression"
    return "sigmoid" if name.startswith("binary") and name.endswith("crossentropy") else None
