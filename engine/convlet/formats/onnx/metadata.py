"""Labels and preprocessing from an ONNX file's properties, and from its lists of names."""

from dataclasses import replace

import onnx

from convlet.formats import image_properties, ultralytics
from convlet.graph import Metadata

_KERAS_CONVERTERS = ("keras2onnx", "tf2onnx")


def read_metadata(model: onnx.ModelProto) -> Metadata:
    properties = {p.key: p.value for p in model.metadata_props if isinstance(p.value, str)}
    found = ultralytics.from_properties(properties) or Metadata()
    if found.task:
        return found
    labels = _zipped_names(model.graph) or _constant_names(model.graph) or found.labels
    found = replace(found, labels=labels, origin="the model's metadata")
    found = image_properties.describe(found, properties)
    if found == Metadata(origin=found.origin):
        found = Metadata()
    # Custom Vision's older exports, which went through Core ML, do not name it.
    if found.mean and {port.name for port in model.graph.output} == {"classLabel", "loss"}:
        return replace(found, tool="Custom Vision")
    return replace(found, tool="Keras") if model.producer_name in _KERAS_CONVERTERS else found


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


def _constant_names(graph: onnx.GraphProto) -> tuple[str, ...] | None:
    """The one table of strings, in which a side output looks up the best class."""
    tensors = [a.t for node in graph.node if node.op_type == "Constant" for a in node.attribute]
    tables = [t.string_data for t in (*tensors, *graph.initializer) if len(t.string_data) > 1]
    return tuple(name.decode(errors="replace") for name in tables[0]) if len(tables) == 1 else None
