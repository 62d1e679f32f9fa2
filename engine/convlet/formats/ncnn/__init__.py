"""ncnn models, as pnnx and the older converters write them, and as ncnn2int8 quantises them."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from convlet.errors import ConvletError
from convlet.formats import ultralytics
from convlet.formats.identify import metadata_file
from convlet.formats.importing import Blobs, image_size, layer_scope, other_task_advice
from convlet.formats.ncnn import elementwise, movement, products, spatial  # noqa: F401 (fill the table)
from convlet.formats.ncnn.layer import Layer, operator
from convlet.formats.ncnn.param import parse
from convlet.formats.ncnn.weights import WeightStream
from convlet.graph import Builder, Graph, Metadata

_SHAPE_HINT = 30  # the number of axes, then their sizes from the innermost
_ABOUT_SIZES = re.compile(r"\bfit\b|shape|its input")


def read(path: Path, weights: Path | None, size: tuple[int, int] | None = None) -> Graph:
    specs, stream = parse(path.read_bytes()), WeightStream(weights)
    layers = [Layer(**vars(spec), weights=stream) for spec in specs]
    inputs = [layer for layer in layers if layer.kind == "Input"]
    steps = [layer for layer in layers if layer.kind != "Input"]
    beside = metadata_file(path, "ncnn")
    metadata = (ultralytics.from_yaml(beside) if beside else None) or Metadata()
    advice = other_task_advice(metadata) or "docs/formats.md lists the supported ones"
    operator.require((layer.kind for layer in steps), advice)
    if len(inputs) != 1:
        raise ConvletError(f"the graph has {len(inputs)} inputs; a classifier has one image")
    graph, blobs, names = Builder(), Blobs(), inputs[0].outputs
    shape = _input_shape(inputs[0], steps, size or metadata.size)
    blobs.write(names, graph.input(names[0], shape))
    by_layer = {}
    for layer in steps:
        try:
            with layer_scope(graph, layer.name, layer.kind):
                results = operator[layer.kind](graph, layer, *blobs.read(layer.inputs))
                blobs.write(layer.outputs, results)
        except ConvletError as error:
            if size or not _ABOUT_SIZES.search(str(error)):
                raise
            raise ConvletError(
                f"{error}. The graph declares an input of {shape[2]} x {shape[3]}, which ncnn "
                "ignores and which may be stale: give the size that it was trained for with --size"
            ) from None
        by_layer[layer.name] = blobs.named[layer.outputs[0]]
    stream.close()
    return graph.finish(blobs.outputs(), by_layer | blobs.named, metadata)


def _input_shape(
    source: Layer, steps: Sequence[Layer], size: tuple[int, int] | None
) -> tuple[int, ...]:
    """ncnn itself ignores the declared shape, so files leave it out or give it backwards."""
    width, height, channels = (source.integer(key) for key in range(3))
    if not width and len(hint := source.integers(_SHAPE_HINT)) > 3:
        width, height, channels = hint[1], hint[2], hint[-1]
    needed = _first_channels(steps)
    if channels and width == needed != channels:
        width, channels = channels, width
    return 1, channels or needed or 3, *image_size((height, width), size)


def _first_channels(steps: Sequence[Layer]) -> int | None:
    """How many channels the first convolution reads, if that looks like an image's."""
    for layer in steps:
        if layer.kind == "Convolution":
            channels = layer.integer(6) // max(layer.integer(0) * math.prod(layer.pair(11, 1)), 1)
            return channels if channels <= 4 else None
    return None
