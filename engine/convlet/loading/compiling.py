"""Writes the one plan of a model, which gives its scores, its features and its last map.

The head that turns that map into a heat map is a small plan of its own, earlier in the same file.
"""

from dataclasses import asdict, replace
from typing import BinaryIO

from convlet import backends, passes
from convlet.errors import ConvletError
from convlet.graph import Graph, Port
from convlet.heads import features, heat
from convlet.loading.blueprint import Blueprint
from convlet.loading.info import Extras
from convlet.loading.recipe import Facts


def write_plan(blueprint: Blueprint, graph: Graph, file: BinaryIO) -> None:
    """Consumes `graph`, whose first output is the scores."""
    facts = Facts.of(graph)
    if blueprint.tensors:
        graph = passes.optimize(graph, blueprint.tensors)
        lacking = "this plan only gives the tensors that were asked for"
        extras = Extras(len(graph.outputs), lacking, lacking)
    else:
        graph, extras = _with_extras(blueprint, graph, file)
        graph = passes.fuse(graph)
    described = {"facts": asdict(facts), "extras": asdict(extras)}
    backend = backends.for_device(blueprint.device)
    backend.compile(graph, file, {"precision": blueprint.precision}, described)


def _with_extras(blueprint: Blueprint, graph: Graph, file: BinaryIO) -> tuple[Graph, Extras]:
    """Simplifies the graph, adds its feature and map outputs, and writes the heat map's plan."""
    own, no_features, no_heat = len(graph.outputs), "", ""
    try:
        graph.outputs += (features.starting_port(graph, blueprint.features),)
    except ConvletError as error:
        if not blueprint.features_optional:
            raise ConvletError(f"features cannot be used: {error}") from None
        no_features = str(error)
    graph = passes.simplify(graph)
    starts, graph.outputs = graph.outputs[own:], graph.outputs[:own]

    ports, feature_count = [], 0
    for start in starts:
        labelled, known = bool(blueprint.class_counts), set(graph.nodes)
        found = features.find_simplified(graph, start, bool(blueprint.features), labelled)
        graph.nodes += [node for node in found.graph.nodes if node not in known]
        ports, feature_count = [Port("features", found.tensor, found.tensor.dtype)], found.width
    try:
        head = heat.find(graph)
        backend = backends.for_device(blueprint.device)
        backend.compile(passes.optimize(head.graph), file, {"precision": "exact"}, {})
        ports += [Port("last_map", tensor, tensor.dtype) for tensor in head.maps]
    except (heat.NotPooled, ConvletError) as reason:
        no_heat = str(reason).rstrip(".")
        file.truncate(file.seek(0))
    extras = Extras(own, no_features, no_heat, feature_count, file.tell())
    return replace(graph, outputs=(*graph.outputs, *ports)), extras
