"""Makes a model folder for new classes: a base model, with a last layer fitted to photos."""

import os
from dataclasses import replace
from pathlib import Path

from convlet.errors import ConvletError
from convlet.formats.onnx.writer import write
from convlet.loading import folder
from convlet.loading.options import NO_OPTIONS, LoadOptions
from convlet.loading.recipe import Facts, Recipe, resolve
from convlet.loading.source import locate
from convlet.tools.photos import list_loose
from convlet.tools.progress import Progress, silent
from convlet.tools.teach.examples import find_classes, gather
from convlet.tools.teach.features import Extractor
from convlet.tools.teach.findings import Findings, examine
from convlet.tools.teach.fit import fit
from convlet.tools.teach.network import cut
from convlet.tools.teach.report import render

MODEL_FILE = "model.onnx"
REPORT_FILE = "report.html"


def teach(
    base: str | os.PathLike[str],
    images: Path,
    out: Path,
    options: LoadOptions = NO_OPTIONS,
    force: bool = False,
    progress: Progress = silent,
) -> Findings:
    """Writes the folder `out`. The options describe the base."""
    _check_out(out, images, force)
    progress("Finding photos", 0, 1)
    classes = find_classes(images)

    progress("Loading the base", 0, 1)
    source = locate(base, replace(options, labels="index"))  # its own are not needed
    content, graph = source.content_hash(), source.graph()
    preprocess = resolve(source.id, source.manifest, Facts.of(graph)).require_preprocess()
    trunk = cut(graph, source.id)

    examples = gather(classes, Extractor(trunk, content, preprocess), trunk.width, progress)
    layer = fit(examples.features, examples.targets, progress)
    findings = examine(source.id, list(classes), examples, layer, list_loose(images))

    progress("Writing", 0, 1)
    graph = trunk.with_head(layer.weights, layer.bias, examples.features)
    del examples, trunk  # writing and checking take memory of their own
    recipe = Recipe("logits", "softmax", tuple(classes), preprocess)
    with folder.writing(out, MODEL_FILE, recipe, replace=force) as staging:
        write(graph, staging / MODEL_FILE)
        del graph
        (staging / REPORT_FILE).write_bytes(render(out.resolve().name, findings, images))
    return findings


def _check_out(out: Path, images: Path, force: bool) -> None:
    if Path(os.path.realpath(out)).is_relative_to(os.path.realpath(images)):
        raise ConvletError(
            f"{out} is inside {images}, where every folder is a class. Choose an --out elsewhere."
        )
    folder.check_free(out, replace=True)
    if folder.is_taken(out) and not force:
        raise ConvletError(f"{out} already exists. Give --force to replace it.")
