"""Makes an int8 model folder from a float model and a folder of photos."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from convlet.backends.interface import Layer
from convlet.errors import ConvletError
from convlet.formats import onnx
from convlet.formats.onnx.writer import write
from convlet.graph import Array, Graph, Port
from convlet.loading.info import Recipe
from convlet.loading.options import NO_OPTIONS, LoadOptions
from convlet.loading.source import locate
from convlet.system.cores import usable_cores
from convlet.tools.folders.replacing import check_free
from convlet.tools.folders.terms import NEVER, Replacing
from convlet.tools.folders.writing import made_by, writing
from convlet.tools.photos import list_photos, sample_evenly
from convlet.tools.progress import Progress, silent, tracked
from convlet.tools.quantize.calibration import calibrate, runner_for, simplified
from convlet.tools.quantize.rewrite import choose, rewrite

MAX_PHOTOS = 500  # more changes the ranges too little to be worth the wait
FILE_NAME = "model.onnx"


@dataclass(frozen=True)
class QuantizationReport:
    photos: int  # used to calibrate, and then to compare the two models
    agreeing: int  # photos on which both models have the same top class
    cosine: float  # between their outputs, on average
    has_classes: bool  # otherwise the output may be an embedding, which has no top class
    skipped: tuple[str, ...]  # why, for each photo that could not be read
    float_bytes: int
    int8_bytes: int
    layers: tuple[Layer, ...]  # as the new model runs them
    notes: list[str]  # about the model that it replaced


def quantize(
    model: str | os.PathLike[str],
    images: Path,
    out: Path,
    options: LoadOptions = NO_OPTIONS,
    replacing: Replacing = NEVER,
    progress: Progress = silent,
) -> QuantizationReport:
    """Calibrates the model on `images`, and writes its int8 version to the folder `out`."""
    check_free(out, replacing)
    photos = sample_evenly(list_photos(images), MAX_PHOTOS)
    source = locate(model, options)
    content, float_bytes = source.content_hash(), sum(f.stat().st_size for f in source.files())
    found = calibrate(source, photos, progress)
    recipe, outputs, skipped = found.recipe, found.outputs, found.skipped
    if not outputs:
        raise ConvletError(f"no photo in {images} can be read. The first error: {skipped[0]}")
    graph = simplified(source.graph(), source.options.features)
    if source.content_hash() != content:
        raise ConvletError(f"{source.path} changed while it was being used. Quantise again.")
    chosen = choose(graph)
    graph = rewrite(graph, chosen, dict(zip(chosen, found.seen, strict=True)))
    kept = LoadOptions(precision=source.options.precision, features=source.options.features)
    if kept.features:
        _add_output(graph, kept.features)
    made = {key: value for key, value in source.manifest.made.items() if key != "accuracy"}
    with writing(out, FILE_NAME, recipe, kept, made | made_by("quantize"), replacing) as staged:
        write(graph, staged / FILE_NAME)
        del graph
        agreeing, cosine, layers = _compare(staged / FILE_NAME, recipe, outputs, progress)
    return QuantizationReport(
        photos=len(outputs),
        agreeing=agreeing,
        cosine=cosine,
        has_classes=recipe.labels is not None,
        skipped=tuple(skipped),
        float_bytes=float_bytes,
        int8_bytes=(out / FILE_NAME).stat().st_size,
        layers=layers,
        notes=staged.notes,
    )


def _add_output(graph: Graph, name: str) -> None:
    """Makes a tensor an output, since only outputs are sure to keep their names in the file."""
    if all(port.name != name for port in (graph.input, *graph.outputs)):
        graph.outputs += (Port(name, graph.named[name].tensor, "float32"),)


def _compare(
    file: Path, recipe: Recipe, expected: Mapping[Path, Array], progress: Progress
) -> tuple[int, float, tuple[Layer, ...]]:
    """On how many photos the file has the expected top class, its mean cosine, and its layers."""
    graph = onnx.read(file)
    runner, threads = runner_for(graph, recipe, [graph.outputs[0].tensor]), usable_cores()
    agreeing, cosines = 0, []
    for photo in tracked(expected, len(expected), "Comparing", progress):
        old, new = expected[photo], runner.run(runner.tensor(photo), threads).outputs[0]
        agreeing += int(runner.probabilities(old).argmax() == runner.probabilities(new).argmax())
        cosines.append(np.vdot(old, new) / (np.linalg.norm(old) * np.linalg.norm(new) or 1))
    return agreeing, float(np.mean(cosines)), runner.prepared.layers
