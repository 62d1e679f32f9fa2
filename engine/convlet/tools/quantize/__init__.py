"""Makes an int8 model folder from a float model and a folder of photos."""

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from convlet.backends.interface import Layer
from convlet.errors import ConvletError
from convlet.formats import onnx
from convlet.formats.onnx.writer import write
from convlet.graph import Array, Graph, Tensor, Value
from convlet.graph.operators import Conv
from convlet.loading import folder
from convlet.loading.options import NO_OPTIONS, LoadOptions
from convlet.loading.prepare import prepare_graph
from convlet.loading.recipe import Facts, Recipe, resolve
from convlet.loading.runner import Runner
from convlet.loading.source import locate
from convlet.passes import optimize, simplify
from convlet.system.cores import usable_cores
from convlet.tools.photos import list_photos, spread
from convlet.tools.progress import Progress, silent, tracked
from convlet.tools.quantize.rewrite import choose, is_quantized, rewrite
from convlet.tools.quantize.statistics import Statistics

MAX_PHOTOS = 500  # more changes the ranges too little to be worth the wait
FILE_NAME = "model.onnx"


@dataclass(frozen=True)
class Report:
    photos: int  # that were used, to calibrate and then to compare
    agreeing: int  # on which both models have the same top class
    cosine: float  # between their outputs, on average
    has_classes: bool  # otherwise the output may be an embedding, which has no top class
    skipped: tuple[str, ...]  # why, for each photo that could not be read
    float_bytes: int
    int8_bytes: int
    layers: tuple[Layer, ...]  # as the new model runs them
    undo: str | None  # the command that brings back the model that it replaced


def quantize(
    model: str | os.PathLike[str],
    images: Path,
    out: Path,
    options: LoadOptions = NO_OPTIONS,
    force: bool = False,
    progress: Progress = silent,
) -> Report:
    """Writes the folder `out`. With `force` it takes the place of a model folder."""
    folder.check_free(out, force)
    photos = spread(list_photos(images), MAX_PHOTOS)
    source = locate(model, options)
    graph, float_bytes = source.graph(), sum(path.stat().st_size for path in source.files())
    recipe = resolve(source.id, source.manifest, Facts.of(graph))
    recipe.require_preprocess()
    if is_quantized(graph):
        raise ConvletError(f"{source.id} is already quantised. Give its float version instead.")
    graph = replace(simplify(graph), named=graph.named)  # what survives keeps its name
    if not any(isinstance(node.op, Conv) for node in graph.nodes):
        raise ConvletError(f"{source.id} has no convolution or fully connected layer to quantise")
    chosen = choose(graph)
    seen = {tensor: Statistics() for tensor in chosen}
    outputs, skipped = _calibrate(graph, recipe, seen, photos, progress)
    if not outputs:
        raise ConvletError(f"no photo in {images} can be read. The first error: {skipped[0]}")
    graph = rewrite(graph, chosen, seen)
    kept = LoadOptions(precision=source.options.precision, features=source.options.features)
    with folder.writing(out, FILE_NAME, recipe, kept, force) as draft:
        write(graph, draft / FILE_NAME)
        del graph
        agreeing, cosine, layers = _compare(draft / FILE_NAME, recipe, outputs, progress)
    return Report(
        photos=len(outputs),
        agreeing=agreeing,
        cosine=cosine,
        has_classes=recipe.labels is not None,
        skipped=tuple(skipped),
        float_bytes=float_bytes,
        int8_bytes=(out / FILE_NAME).stat().st_size,
        layers=layers,
        undo=draft.undo,
    )


def _calibrate(
    graph: Graph,
    recipe: Recipe,
    seen: dict[Tensor, Statistics],
    photos: Sequence[Path],
    progress: Progress,
) -> tuple[dict[Path, Array], list[str]]:
    """Fills `seen`. Gives the output for each photo, and the errors of those that failed."""
    runner, threads = _runner(graph, recipe, list(seen)), usable_cores()
    outputs, skipped = {}, []
    for photo in tracked(photos, len(photos), "Calibrating", progress):
        try:
            x = runner.tensor(photo)
        except ConvletError as error:
            skipped.append(str(error) if str(photo) in str(error) else f"{photo}: {error}")
            continue
        outputs[photo], *tensors = runner.run(x, threads).outputs
        for statistics, tensor in zip(seen.values(), tensors, strict=True):
            statistics.add(tensor)
    return outputs, skipped


def _compare(
    file: Path, recipe: Recipe, expected: Mapping[Path, Array], progress: Progress
) -> tuple[int, float, tuple[Layer, ...]]:
    """On how many photos the file has the expected top class, its mean cosine, and its layers."""
    runner, threads = _runner(onnx.read(file), recipe), usable_cores()
    agreeing, cosines = 0, []
    for photo in tracked(expected, len(expected), "Comparing", progress):
        old, new = expected[photo], runner.run(runner.tensor(photo), threads).outputs[0]
        agreeing += int(runner.probabilities(old).argmax() == runner.probabilities(new).argmax())
        cosines.append(np.vdot(old, new) / (np.linalg.norm(old) * np.linalg.norm(new) or 1))
    return agreeing, float(np.mean(cosines)), runner.prepared.layers


def _runner(graph: Graph, recipe: Recipe, wanted: Sequence[Tensor] = ()) -> Runner:
    """Gives the graph's first output and then `wanted`, and leaves the graph as it is."""
    tensors = [graph.outputs[0].tensor, *wanted]
    graph = replace(graph, named={str(i): Value.of(t) for i, t in enumerate(tensors)})
    # The passes consume a Graph, but never write to its weights.
    weights = {id(node.op): node.op for node in graph.nodes}
    return Runner(prepare_graph(optimize(copy.deepcopy(graph, weights), list(graph.named)), recipe))
