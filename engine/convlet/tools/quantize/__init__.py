"""Makes an int8 model folder from a float model and a folder of photos."""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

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
from convlet.tools.photos import list_photos
from convlet.tools.progress import Progress, silent, tracked
from convlet.tools.quantize.rewrite import choose, is_quantized, rewrite
from convlet.tools.quantize.statistics import Statistics

MAX_PHOTOS = 500  # more changes the ranges too little to be worth the wait
FILE_NAME = "model.onnx"


@dataclass(frozen=True)
class Report:
    photos: int  # that were used, to calibrate and then to compare
    agreeing: int  # on which both models have the same top class
    skipped: tuple[str, ...]  # why, for each photo that could not be read
    float_bytes: int
    int8_bytes: int


def quantize(
    model: str | os.PathLike[str],
    images: Path,
    out: Path,
    options: LoadOptions = NO_OPTIONS,
    progress: Progress = silent,
) -> Report:
    """Writes the folder `out`, which must not exist yet."""
    folder.check_free(out)
    photos = _spread(list_photos(images), MAX_PHOTOS)
    source = locate(model, options)
    graph = source.graph()
    recipe = resolve(source.id, source.manifest, Facts.of(graph))
    recipe.require_preprocess()
    if is_quantized(graph):
        raise ConvletError(f"{source.id} is already quantised. Give its float version instead.")
    graph = replace(simplify(graph), named=graph.named)  # what survives keeps its name
    if not any(isinstance(node.op, Conv) for node in graph.nodes):
        raise ConvletError(f"{source.id} has no convolution or fully connected layer to quantise")
    chosen = choose(graph)
    seen = {tensor: Statistics() for tensor in chosen}
    answers, skipped = _calibrate(graph, recipe, seen, photos, progress)
    if not answers:
        raise ConvletError(f"no photo in {images} can be read. The first error: {skipped[0]}")
    with folder.writing(out, FILE_NAME, recipe) as staging:
        write(rewrite(graph, chosen, seen), staging / FILE_NAME)
        written, threads = _runner(onnx.read(staging / FILE_NAME), recipe), usable_cores()
        agreeing = sum(
            _top_class(written, written.run(written.tensor(photo), threads).outputs[0])
            == answers[photo]
            for photo in tracked(answers, len(answers), "Comparing", progress)
        )
    float_bytes = sum(path.stat().st_size for path in source.files())
    return Report(
        len(answers), agreeing, tuple(skipped), float_bytes, (out / FILE_NAME).stat().st_size
    )


def _spread(photos: Sequence[Path], limit: int) -> list[Path]:
    """Evenly through the list, so that every class of a sorted folder has its share."""
    count = min(len(photos), limit)
    return [photos[i * len(photos) // count] for i in range(count)]


def _calibrate(
    graph: Graph,
    recipe: Recipe,
    seen: dict[Tensor, Statistics],
    photos: Sequence[Path],
    progress: Progress,
) -> tuple[dict[Path, int], list[str]]:
    """Fills `seen`. Gives the top class of each photo, and the errors of those that failed."""
    runner, threads = _runner(graph, recipe, list(seen)), usable_cores()
    answers, skipped = {}, []
    for photo in tracked(photos, len(photos), "Calibrating", progress):
        try:
            x = runner.tensor(photo)
        except ConvletError as error:
            skipped.append(str(error))
            continue
        output, *tensors = runner.run(x, threads).outputs
        answers[photo] = _top_class(runner, output)
        for statistics, tensor in zip(seen.values(), tensors, strict=True):
            statistics.add(tensor)
    return answers, skipped


def _runner(graph: Graph, recipe: Recipe, wanted: Sequence[Tensor] = ()) -> Runner:
    """Gives the graph's first output and then `wanted`, and leaves the graph as it is."""
    tensors = [graph.outputs[0].tensor, *wanted]
    graph = replace(graph, named={str(i): Value.of(t) for i, t in enumerate(tensors)})
    # The passes consume a Graph, but never write to its weights.
    weights = {id(node.op): node.op for node in graph.nodes}
    return Runner(prepare_graph(optimize(copy.deepcopy(graph, weights), list(graph.named)), recipe))


def _top_class(runner: Runner, output: Array) -> int:
    return int(runner.probabilities(output).argmax())
