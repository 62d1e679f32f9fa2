"""Caffe models: a prototxt for deployment and a caffemodel, each with current or V1 layers."""

from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import DecodeError

from convlet.errors import ConvletError
from convlet.formats.caffe import schema
from convlet.formats.caffe.layers import Layer, operator
from convlet.formats.importing import Blobs, image_size, layer_scope
from convlet.graph import Array, Builder, Graph


def read(path: Path, weights: Path | None, size: tuple[int, int] | None = None) -> Graph:
    net = _read_net(path)
    specs = [spec for spec in (*net.layer, *net.layers) if _deployed(spec)]
    steps = [(spec, _kind(spec)) for spec in specs if spec.type != "Input"]
    operator.require(
        (kind for _, kind in steps),
        "Data and loss layers mean that this is a training graph: pass the deploy.prototxt. "
        "See docs/formats.md for the rest",
    )
    if not steps:
        raise ConvletError("the graph has no layers")
    graph, blobs, stored = Builder(), Blobs(), _read_weights(weights) if weights else {}
    name, shape = _input(net, specs, size)
    blobs.write([name], graph.input(name, shape))
    by_layer = {}
    for spec, kind in steps:
        name = spec.name or kind
        with layer_scope(graph, name, kind):
            arrays = [_array(blob) for blob in stored.get(spec.name.encode(), ())]
            layer = Layer(spec, arrays, weights.name if weights else None)
            blobs.write(spec.top, operator[kind](graph, layer, *blobs.read(spec.bottom)))
        if spec.top:
            by_layer[name] = blobs.named[spec.top[0]]
    return graph.finish(blobs.outputs(), by_layer | blobs.named)


def _read_net(path: Path) -> Any:
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        return text_format.Merge(text, schema.Net(), allow_unknown_field=True)
    except text_format.ParseError as error:
        line = f" at line {error.GetLine()}" if error.GetLine() else ""
        raise ConvletError(f"the prototxt is damaged or incomplete{line}") from None


def _read_weights(path: Path) -> dict[bytes, Any]:
    try:
        model = schema.Weights.FromString(path.read_bytes())
    except DecodeError:
        raise ConvletError(
            f"{path} is not a caffemodel, or is damaged or incomplete; download it again"
        ) from None
    return {layer.name: layer.blobs for layer in (*model.layers, *model.layer) if layer.blobs}


def _array(blob: Any) -> Array:
    parts, dtype = (blob.data, "<f4") if blob.data else (blob.double_data, "<f8")
    legacy = (blob.num, blob.channels, blob.height, blob.width)
    shape = legacy if any(legacy) else tuple(blob.shape.dim)
    return np.asarray(np.frombuffer(b"".join(parts), dtype), np.float32).reshape(shape)


def _deployed(spec: Any) -> bool:
    """Whether the layer is part of the network in the TEST phase."""
    included, excluded = (
        [schema.enum_name(rule, "phase") for rule in rules]
        for rules in (spec.include, spec.exclude)
    )
    return "TEST" in included if included else "TEST" not in excluded


def _kind(spec: Any) -> str:
    """Today's name for the layer's type: V1's INNER_PRODUCT is InnerProduct."""
    if isinstance(spec.type, str):
        return spec.type
    legacy = schema.enum_name(spec, "type")
    return next((kind for kind in operator if kind.upper() == legacy.replace("_", "")), legacy)


def _input(net: Any, specs: list[Any], size: tuple[int, int] | None) -> tuple[str, list[int]]:
    """Caffe has had three ways to declare it."""
    layers = [spec for spec in specs if spec.type == "Input"]
    names = [*net.input, *(top for spec in layers for top in spec.top)]
    if len(names) != 1:
        raise ConvletError(f"the graph has {len(names)} inputs; a classifier has one image")
    shapes = layers[0].input_param.shape if layers else net.input_shape
    shape = list(shapes[0].dim if shapes else net.input_dim)
    if len(shape) != 4:
        raise ConvletError(f"the input has shape {shape}, not batch, channels, rows and columns")
    return names[0], [1, shape[1], *image_size(shape[2:], size)]
