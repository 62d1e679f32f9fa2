"""Runs the float model on photos, to see what its tensors hold.

A small board has room for a model's Graph or for its plan, but hardly for both. So the Graph is
read anew for each use, and tensors are known by their place in `choose`'s order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from convlet import backends
from convlet.backends.planfile import PlanFile, unnamed_file
from convlet.errors import ConvletError
from convlet.graph import Array, Graph, Tensor, Value
from convlet.graph.operators import Conv
from convlet.heads.scores import named_port
from convlet.loading.info import Extras, Recipe
from convlet.loading.prepare import Prepared
from convlet.loading.recipe import Facts, resolve
from convlet.loading.source import Source
from convlet.passes import optimize, simplify
from convlet.runner import Runner
from convlet.system.cores import usable_cores
from convlet.tools.progress import Progress, tracked
from convlet.tools.quantize.rewrite import choose, is_quantized
from convlet.tools.quantize.statistics import Statistics

# The run of the whole model outputs only its last tensors, up to this many values in all. Earlier
# tensors get a second run, which needs few weights: a network's large weights come late.
LATE_VALUES = 6_000_000


@dataclass
class Calibration:
    recipe: Recipe
    seen: list[Statistics]  # for each tensor that `choose` gives for `simplified`'s Graph
    outputs: dict[Path, Array] = field(default_factory=dict)  # the model's, for each photo
    skipped: list[str] = field(default_factory=list)  # why, for each that could not be read


def calibrate(source: Source, photos: Sequence[Path], progress: Progress) -> Calibration:
    graph = source.graph()
    recipe = resolve(source, Facts.of(graph))
    recipe.require_preprocess()
    if is_quantized(graph):
        raise ConvletError(f"{source.id} is already quantised. Give its float version instead.")
    graph = simplified(graph, source.options.features)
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
        graph = simplified(source.graph(), source.options.features)
        runner = runner_for(graph, recipe, list(choose(graph))[:early])
        del graph
        stage = "Calibrating the first layers"
        for photo in tracked(found.outputs, len(found.outputs), stage, progress):
            _observe(runner, runner.tensor(photo), found.seen[:early])
    return found


def simplified(graph: Graph, features: str | None) -> Graph:
    """Simplifies the Graph. Surviving tensors keep their names, and `features` always survives."""
    own = len(graph.outputs)
    graph.outputs += (named_port(graph, features),) if features else ()
    simple = simplify(graph)
    kept = {port.name: Value.of(port.tensor) for port in simple.outputs[own:]}
    return replace(simple, outputs=simple.outputs[:own], named=graph.named | kept)


def runner_for(graph: Graph, recipe: Recipe, tensors: Sequence[Tensor]) -> Runner:
    """A runner whose outputs are these tensors, as floats. Empties `graph`."""
    graph.named = {str(index): Value.of(tensor) for index, tensor in enumerate(tensors)}
    optimized = optimize(graph, list(graph.named))
    graph.nodes = []  # otherwise the caller's reference would keep the weights in memory
    with unnamed_file() as file:  # it is needed only once, and so stays out of the cache
        backends.for_device("cpu").compile(optimized, file, {"precision": "exact"}, {})
        optimized.nodes.clear()  # so that the weights are gone before the plan's are mapped
        plan = PlanFile.open(file.fileno())
    extras = Extras(len(plan.outputs), "not compiled", "not compiled")
    described = plan.input, plan.outputs, extras, plan.layers, recipe
    return Runner(Prepared("", "", "cpu", *described, {}, (), plan.file.seal, plan))


def _observe(runner: Runner, x: Array, seen: Sequence[Statistics]) -> list[Array]:
    """Runs the model, adds its last outputs to `seen`, and returns the outputs before them."""
    outputs = list(runner.run(x, usable_cores()).outputs)
    for statistics in reversed(seen):
        statistics.add(outputs.pop())
    return outputs
