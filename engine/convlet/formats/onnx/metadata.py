"""Labels and preprocessing from an ONNX file's properties, and from its ZipMap."""

from dataclasses import replace
from typing import Literal

import onnx

from convlet.formats import ultralytics
from convlet.graph import Metadata

_CHANNELS: dict[str, Literal["rgb", "bgr"]] = {"rgb8": "rgb", "bgr8": "bgr"}
_RANGES = {  # the least and greatest values
    "nominalrange_0_255": (0, 255),
    "nominalrange_16_235": (16, 235),
    "normalized_0_1": (0, 1),
    "normalized_1_1": (-1, 1),
}


def read_metadata(model: onnx.ModelProto) -> Metadata:
    properties = {p.key: p.value for p in model.metadata_props if isinstance(p.value, str)}
    found = ultralytics.from_properties(properties) or Metadata()
    if found.task:
        return found
    # The standard's own keys, which it says are not case-sensitive.
    image = {str(key).lower(): value.lower() for key, value in properties.items()}
    channels = _CHANNELS.get(image.get("image.bitmappixelformat", ""))
    found = replace(found, labels=_zipped_names(model.graph) or found.labels, channels=channels)
    if limits := _RANGES.get(image.get("image.nominalpixelrange", "")):
        std = 255 / (limits[1] - limits[0])
        found = replace(found, mean=(-limits[0] * std,), std=(std,))
    return found if found == Metadata() else replace(found, origin="the model's metadata")


def unzip_outputs(graph: onnx.GraphProto) -> None:
    """Where an output is a map from names to scores, makes it the tensor of those scores."""
    scores = {node.output[0]: node.input[0] for node in _zip_maps(graph)}
    ports: dict[str, onnx.ValueInfoProto] = {}
    for port in graph.output:
        if name := scores.get(port.name):
            port = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        ports.setdefault(port.name, port)
    del graph.output[:]
    graph.output.extend(ports.values())


def _zip_maps(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    return [node for node in graph.node if (node.domain, node.op_type) == ("ai.onnx.ml", "ZipMap")]


def _zipped_names(graph: onnx.GraphProto) -> tuple[str, ...] | None:
    for attribute in (a for node in _zip_maps(graph) for a in node.attribute):
        names = [name.decode(errors="replace") for name in attribute.strings]
        if labels := (*names, *map(str, attribute.ints)):
            return labels
    return None
