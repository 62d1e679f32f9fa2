"""Makes an int8 model folder from a float model and a folder of photos."""

import copy
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from convlet import scores
from convlet.backends.cpu.compiler import compile_in_memory
from convlet.backends.cpu.context import Context
from convlet.errors import ConvletError
from convlet.formats import onnx
from convlet.formats.onnx.writer import write
from convlet.graph import Array, Graph, Tensor, Value
from convlet.graph.operators import Conv
from convlet.image import decode, to_tensor
from convlet.loading import folder
from convlet.loading.settings import Facts, Settings, resolve
from convlet.loading.source import locate
from convlet.passes import optimize, simplify
from convlet.system.cores import usable_cores
from convlet.tools.photos import list_photos
from convlet.tools.quantize.rewrite import choose, is_quantized, rewrite
from convlet.tools.quantize.statistics import Statistics

MAX_PHOTOS = 500  # more changes the ranges too little to be worth the wait
FILE_NAME = "model.onnx"

Track = Callable[[Sequence[Path], str], Iterable[Path]]  # shows progress through the named stage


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
    track: Track = lambda photos, stage: photos,
    **options: Any,
) -> Report:
    """Writes the folder `out`, which must not exist yet. The options are `convlet.load`'s."""
    folder.check_free(out)
    photos = _spread(list_photos(images), MAX_PHOTOS)
    source = locate(model, **options)
    graph = source.graph()
    settings = resolve(source.id, source.manifest, Facts.of(graph))
    settings.require_preprocess()
    if is_quantized(graph):
        raise ConvletError(f"{source.id} is already quantised. Give its float version instead.")
    graph = replace(simplify(graph), named=graph.named)  # what survives keeps its name
    if not any(isinstance(node.op, Conv) for node in graph.nodes):
        raise ConvletError(f"{source.id} has no convolution or fully connected layer to quantise")
    chosen = choose(graph)
    seen = {tensor: Statistics() for tensor in chosen}
    answers, skipped = _calibrate(graph, settings, seen, track(photos, "Calibrating"))
    if not answers:
        raise ConvletError(f"no photo in {images} can be read. The first error: {skipped[0]}")
    with folder.writing(out, FILE_NAME, settings) as staging:
        write(rewrite(graph, chosen, seen), staging / FILE_NAME)
        written = _Session(onnx.read(staging / FILE_NAME), settings)
        agreeing = sum(
            written.top_class(written.run(written.tensor(photo))[0]) == answers[photo]
            for photo in track(list(answers), "Comparing")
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
    graph: Graph, settings: Settings, seen: dict[Tensor, Statistics], photos: Iterable[Path]
) -> tuple[dict[Path, int], list[str]]:
    """Fills `seen`. Gives the top class of each photo, and the errors of those that failed."""
    session = _Session(graph, settings, list(seen))
    answers, skipped = {}, []
    for photo in photos:
        try:
            x = session.tensor(photo)
        except ConvletError as error:
            skipped.append(str(error))
            continue
        output, *tensors = session.run(x)
        answers[photo] = session.top_class(output)
        for statistics, tensor in zip(seen.values(), tensors, strict=True):
            statistics.add(tensor)
    return answers, skipped


class _Session:
    """A Graph on the engine, giving its first output and `wanted`. The plan stays out of the
    cache, since nobody needs it again."""

    def __init__(self, graph: Graph, settings: Settings, wanted: Sequence[Tensor] = ()) -> None:
        tensors = [graph.outputs[0].tensor, *wanted]
        graph = replace(graph, named={str(i): Value.of(t) for i, t in enumerate(tensors)})
        # The passes consume a Graph, but never write to its weights.
        weights = {id(node.op): node.op for node in graph.nodes}
        self._plan = compile_in_memory(optimize(copy.deepcopy(graph, weights), list(graph.named)))
        self._settings, self._context, self._threads = settings, Context(), usable_cores()

    def tensor(self, photo: Path) -> Array:
        preprocess = self._settings.require_preprocess()
        return to_tensor(decode(photo, preprocess), preprocess, self._plan.input)

    def run(self, x: Array) -> list[Array]:
        return self._context.run(self._plan, x, self._threads).outputs

    def top_class(self, output: Array) -> int:
        classes = max(output.size, 2)
        return int(scores.probabilities(output, self._settings.activation, classes).argmax())
