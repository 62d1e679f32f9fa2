"""Makes a model folder for new classes: a base model, with a last layer fitted to photos.

Memory is set by the base. It grows by about four bytes for each feature of each photo, or eight if
the photos show one scene, and every core also holds one decoded photo.
"""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from convlet.errors import ConvletError
from convlet.formats.onnx.writer import write
from convlet.graph import Array, Graph
from convlet.heads.features import Features, find
from convlet.loading.info import Recipe
from convlet.loading.options import NO_OPTIONS, LoadOptions
from convlet.loading.source import locate
from convlet.tools.evaluate.dataset import table_of
from convlet.tools.evaluate.matching import UNKNOWN
from convlet.tools.folders.replacing import check_free
from convlet.tools.folders.terms import NEVER, Replacing
from convlet.tools.folders.writing import made_by, writing
from convlet.tools.progress import Progress, silent
from convlet.tools.teach import synthetic
from convlet.tools.teach.examples import Examples, find_classes, gather, make_copies
from convlet.tools.teach.features import Extractor
from convlet.tools.teach.findings import Findings, examine
from convlet.tools.teach.framing import centre_crop_warnings, resolve_crop
from convlet.tools.teach.learning import Generated, Learnt, learn
from convlet.tools.teach.like import record
from convlet.tools.teach.network import before_open_set_head, with_head, with_open_set_head
from convlet.tools.teach.report import render
from convlet.tools.teach.similarity import SimilarityAnalysis, analyse_similarity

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
    """Teaches the classes of `images` and writes the model folder `out`.

    The options describe the base. The new layer replaces the base's last layer and whatever follows
    it. Where that layer came before the pooling, as in SqueezeNet, the new one follows an average
    pooling.
    """
    _check_out(out, images, replacing)
    progress("Finding photos", 0, 1)
    listing = find_classes(images, unknown)
    names = list(listing.classes)

    progress("Loading the base", 0, 1)
    located = before_open_set_head(locate(base, options).with_options(device="cpu"))
    source, warnings = resolve_crop(located, listing.wanted)
    content, extract = source.content_hash(), Extractor(source)
    preprocess = extract.preprocess
    examples = gather(listing, extract, progress)
    if unknown and len(examples.photos) == len(names):
        raise ConvletError(
            "--unknown has to see how photos of one class differ, and no class has more than one. "
            "Give three or more of each."
        )
    analysis, generated = _analyse_and_augment(examples, extract, unknown, progress)

    del extract  # a small board has room for the base's plan or for its Graph, not for both
    trunk = find(source.graph(), source.options.features, bool(source.class_counts))
    if source.content_hash() != content:
        raise ConvletError(f"{source.path} changed while it was being used. Teach again.")
    sample = _sample(examples.features, *([generated.copies] if generated else []))
    unwanted = examples.unwanted_features if unknown else None
    learnt = learn(examples.features, examples.targets, analysis, generated, unwanted, progress)
    graph = _network(trunk, learnt, sample)
    warnings += centre_crop_warnings(examples.photos, preprocess)
    findings = examine(source.id, names, examples, analysis, learnt, warnings)
    del examples, unwanted, trunk  # writing and checking take memory of their own

    progress("Writing", 0, 1)
    recipe = Recipe("logits", "softmax", (*names, *[UNKNOWN] * unknown), preprocess)
    kept = LoadOptions(precision=source.options.precision)
    made = made_by("teach") | record(base, source, options, unknown) | {"photos": findings.photos}
    if findings.accuracy is not None:
        made["accuracy"] = round(findings.accuracy, 4)
    with writing(out, MODEL_FILE, recipe, kept, made, replacing) as staged:
        write(graph, staged / MODEL_FILE)
        del graph
        (staged / REPORT_FILE).write_bytes(render(out.resolve().name, findings, images, preprocess))
    return Taught(findings, staged.notes)


def _analyse_and_augment(
    examples: Examples, extract: Extractor, unknown: bool, progress: Progress
) -> tuple[SimilarityAnalysis, Generated | None]:
    """Compares the photos and, if they show one scene, makes augmented copies of them.

    Copies help a fixed camera at night. Classes of different things get none, because there they
    cost three to seven points of accuracy (measured on 50 classes of objects and animals).
    """
    progress("Comparing photos", 0, 1)
    shapes = extract.generated(synthetic.shapes, synthetic.SHAPES)
    with threadpool_limits(1):  # `fit` gives the reason
        analysis = analyse_similarity(examples.features, examples.targets, shapes)
    if not analysis.one_scene:
        return analysis, None
    blurs = extract.generated(synthetic.blur, synthetic.BLURS) if unknown else shapes[:0]
    covers = extract.generated(synthetic.cover, synthetic.COVERS) if unknown else shapes[:0]
    return analysis, Generated(*make_copies(examples, extract, progress), blurs, covers)


def _sample(*features: Array) -> Array:
    return np.vstack([each[:: len(each) // 500 + 1] for each in features])


def _network(trunk: Features, learnt: Learnt, sample: Array) -> Graph:
    """Puts the fitted layer on the base. `sample` has some photos' features, for calibration."""
    weights, bias = learnt.layer.weights, learnt.layer.bias
    if not learnt.open_set:
        return with_head(trunk, weights, bias, sample)
    boundary = learnt.open_set.boundary
    scale = float(np.linalg.norm(sample - boundary.centre, axis=1).mean())
    return with_open_set_head(trunk, weights, bias, boundary, scale or 1.0)


def _check_out(out: Path, images: Path, replacing: Replacing) -> None:
    inside = Path(os.path.realpath(out)).is_relative_to(os.path.realpath(images))
    if inside and not table_of(images):
        raise ConvletError(
            f"{out} is inside {images}, where every folder is a class. Choose an --out elsewhere."
        )
    check_free(out, Replacing(force=True))  # first, since --force would not help with this
    check_free(out, replacing)
