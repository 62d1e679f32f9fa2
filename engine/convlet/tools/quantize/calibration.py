"""Runs the float model on photos, to see what its tensors hold.

A small board has room for a model's Graph or for its plan, but hardly for both. So the Graph is
read anew for each use, and tensors are known by their place in `choose`'s order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from convlet.errors import ConvletError
from convlet.graph import Array, Graph, Tensor, Value
from convlet.graph.operators import Conv
from convlet.loading.prepare import prepare_graph
from convlet.loading.recipe import Facts, Recipe, resolve
from convlet.loading.runner import Runner
from convlet.loading.source import Source
from convlet.passes import optimize, simplify
from convlet.system.cores import usable_cores
from convlet.tools.progress import Progress, tracked
from convlet.tools.quantize.rewrite import choose, is_quantized
from convlet.tools.quantize.statistics import Statistics

# Of the tensors that are held beside all the weights. Earlier ones get a run of their own, which
# is light, since a network's large tensors come early and its large weights late.
LATE_VALUES = 6_000_000


@dataclass
class Calibration:
    recipe: Recipe
    seen: list[Statistics]  # for each tensor that `choose` gives for `simplified`'s Graph
    outputs: dict[Path, Array] = field(default_factory=dict)  # the model's, for each photo
    skipped: list[str] = field(default_factory=list)  # why, for each that could not be read


def calibrate(source: Source, photos: Sequence[Path], progress: Progress) -> Calibration:
    graph = source.graph()
    recipe = resolve(source.id, source.manifest, Facts.of(graph))
    recipe.require_preprocess()
    if is_quantized(graph):
        raise ConvletError(f"{source.id} is already quantised. Give its float version instead.")
    graph = simplified(graph)
    if not any(isinstance(node.op, Conv) for node in graph.nodes):
        raise ConvletError(f"{source.id} has no convolution or fully connected layer to quantise")
    tensors = list(choose(graph))
    found = Calibration(recipe, [Statistics() for _ in tensors])
    early = int(np.sum(np.cumsum([tensor.size for tensor in tensors[::-1]]) > LATE_VALUES))
    runner = runner_for(graph, recipe, [graph.outputs[0].tensor, *tensors[early:]])
    del graph, tensors

    for photo in tracked(photos, len(photos), "Calibrating", progress):
        try:
            x = runner.tensor(photo)
        except ConvletError as error:
            found.skipped.append(str(error) if str(photo) in str(error) else f"{photo}: {error}")
        else:
            [found.outputs[photo]] = _observe(runner, x, found.seen[early:])
    del runner

    if early and found.outputs:
        graph = simplified(source.graph())
        runner = runner_for(graph, recipe, list(choose(graph))[:early])
        del graph
        stage = "Calibrating the first layers"
        for photo in tracked(found.outputs, len(found.outputs), stage, progress):
            _observe(runner, runner.tensor(photo), found.seen[:early])
    return found


def simplified(graph: Graph) -> Graph:
    return replace(simplify(graph), named=graph.named)  # what survives keeps its name


def runner_for(graph: Graph, recipe: Recipe, tensors: Sequence[Tensor]) -> Runner:
    """Gives these tensors, as floats. Consumes `graph`."""
    graph.named = {str(index): Value.of(tensor) for index, tensor in enumerate(tensors)}
    optimized = optimize(graph, list(graph.named))
    graph.nodes = []  # or the caller's name for it would keep the weights
    return Runner(prepare_graph(optimized, recipe))


def _observe(runner: Runner, x: Array, seen: Sequence[Statistics]) -> list[Array]:
    """Adds the last outputs to `seen`, and gives those before them."""
    outputs = list(runner.run(x, usable_cores()).outputs)
    for statistics in reversed(seen):
        statistics.add(outputs.pop())
    return outputs
