"""Makes a model folder for new classes: a base model, with a last layer fitted to photos."""

import os
from dataclasses import dataclass
from pathlib import Path

from convlet.errors import ConvletError
from convlet.formats.onnx.writer import write
from convlet.graph import Graph
from convlet.heads.features import Features, find
from convlet.loading.info import Recipe
from convlet.loading.options import NO_OPTIONS, LoadOptions
from convlet.loading.source import locate
from convlet.tools.evaluate.matching import UNKNOWN
from convlet.tools.folders.replacing import check_free
from convlet.tools.folders.terms import NEVER, Replacing
from convlet.tools.folders.writing import made_by, writing
from convlet.tools.photos import list_loose
from convlet.tools.progress import Progress, silent
from convlet.tools.teach.examples import Examples, find_classes, gather
from convlet.tools.teach.features import Extractor
from convlet.tools.teach.findings import Findings, examine
from convlet.tools.teach.fit import Fit, blocks, fit
from convlet.tools.teach.framing import share_seen
from convlet.tools.teach.like import record
from convlet.tools.teach.network import with_head, with_wary_head
from convlet.tools.teach.report import render
from convlet.tools.teach.unknown import Boundary, draw

MODEL_FILE = "model.onnx"
REPORT_FILE = "report.html"


@dataclass(frozen=True)
class Taught:
    findings: Findings
    notes: list[str]  # about the model that it replaced


def teach(
    base: str | os.PathLike[str],
    images: Path,
    out: Path,
    options: LoadOptions = NO_OPTIONS,
    replacing: Replacing = NEVER,
    unknown: bool = False,
    progress: Progress = silent,
) -> Taught:
    """Writes the folder `out`. The options describe the base."""
    _check_out(out, images, replacing)
    progress("Finding photos", 0, 1)
    classes, strangers = find_classes(images, unknown)

    progress("Loading the base", 0, 1)
    source = locate(base, options).with_options(device="cpu")
    content, extract = source.content_hash(), Extractor(source)
    preprocess = extract.preprocess
    examples = gather(classes, strangers, extract, extract.width, progress)

    del extract  # a small board has room for the base's plan or for its Graph, not for both
    trunk = find(source.graph(), source.options.features, bool(source.class_counts))
    if source.content_hash() != content:
        raise ConvletError(f"{source.path} changed while it was being used. Teach again.")
    graph, layer, boundary = _learn(trunk, examples, unknown, progress)
    seen = share_seen(examples.photos, preprocess)
    findings = examine(
        source.id, list(classes), examples, layer, boundary, seen, list_loose(images)
    )
    del examples, trunk  # writing and checking take memory of their own

    progress("Writing", 0, 1)
    recipe = Recipe("logits", "softmax", (*classes, *[UNKNOWN] * unknown), preprocess)
    kept = LoadOptions(precision=source.options.precision)
    made = made_by("teach") | record(base, source, options, unknown) | {"photos": findings.photos}
    if findings.accuracy is not None:
        made["accuracy"] = round(findings.accuracy, 4)
    with writing(out, MODEL_FILE, recipe, kept, made, replacing) as staged:
        write(graph, staged / MODEL_FILE)
        del graph
        (staged / REPORT_FILE).write_bytes(render(out.resolve().name, findings, images, preprocess))
    return Taught(findings, staged.notes)


def _learn(
    trunk: Features, examples: Examples, unknown: bool, progress: Progress
) -> tuple[Graph, Fit, Boundary | None]:
    """Consumes the examples' features."""
    features, targets = examples.features, examples.targets
    if not unknown:
        layer = fit(features, targets, progress)
        return with_head(trunk, layer.weights, layer.bias, features), layer, None
    if len(targets) == targets[-1] + 1:
        raise ConvletError(
            "--unknown has to see how photos of one class differ, and no class has more than one. "
            "Give three or more of each."
        )
    progress("Choosing the cut-off", 0, 1)
    boundary = draw(features, targets, examples.strangers)
    for rows in blocks(len(features)):
        features[rows] = boundary.means.view(features[rows])
    layer = fit(features, targets, progress)
    return with_wary_head(trunk, layer.weights, layer.bias, boundary), layer, boundary


def _check_out(out: Path, images: Path, replacing: Replacing) -> None:
    if Path(os.path.realpath(out)).is_relative_to(os.path.realpath(images)):
        raise ConvletError(
            f"{out} is inside {images}, where every folder is a class. Choose an --out elsewhere."
        )
    check_free(out, Replacing(force=True))  # first, since --force would not help with this
    check_free(out, replacing)
