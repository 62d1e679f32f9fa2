"""Makes a model folder from a model as its tool exported it, with every choice written down."""

import os
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from convlet.errors import ConvletError
from convlet.formats.checkpoint_files import CONFIG, pickled_weights_in
from convlet.graph import Metadata
from convlet.heads import features
from convlet.labels.beside import label_files_beside
from convlet.loading.info import CannotClassify, Recipe
from convlet.loading.manifest import FILE_NAME
from convlet.loading.options import NO_OPTIONS, LoadOptions
from convlet.loading.prepare import Prepared, prepare_source
from convlet.loading.recipe import NO_RANGE, Facts, resolve, why_not_a_classifier
from convlet.loading.source import Source
from convlet.tools import export
from convlet.tools.add import finding, inference
from convlet.tools.add.copying import write_folder
from convlet.tools.add.origins import Choice, choices
from convlet.tools.add.trial import Trial, try_preprocessing
from convlet.tools.folders.naming import id_like, place
from convlet.tools.folders.replacing import check_free
from convlet.tools.folders.terms import NEVER, Replacing
from convlet.tools.progress import Progress, silent


@dataclass(frozen=True)
class Added:
    folder: Path
    choices: list[Choice]
    recipe: Recipe
    trial: Trial | None  # if there were photos
    caveats: list[str]  # what was guessed
    notes: list[str]  # about the model that it replaced


def add(
    model: str | os.PathLike[str],
    models: Path,
    name: str | None = None,
    options: LoadOptions = NO_OPTIONS,
    *,
    architecture: str | None = None,
    images: Path | None = None,
    copy: bool = False,
    replacing: Replacing = NEVER,
    progress: Progress = silent,
) -> Added:
    """Writes `models/name`. The preprocessing is tried on `images`, a folder for each class."""
    if name is not None:
        check_free(place(models, name), replacing)  # before any long download
    with ExitStack() as stack:
        found = stack.enter_context(finding.found(model))
        source, original, caveats = _open(stack, found, architecture, options, progress)
        out = place(models, name or id_like(found.id or source.id))
        check_free(out, replacing)
        source, origins, shown = _with_inferred(source, original)
        origins |= {key: f"--{key.replace('_', '-')}" for key in options.given()}
        prepared = prepare_source(source)
        _check_usable(source, prepared, bool(images))
        trial = None
        if images:
            stated = prepared.facts.metadata
            has_resize_rule = "resize" in origins or bool(stated.tool and stated.resize)
            trial = try_preprocessing(source, prepared, images, options, has_resize_rule, progress)
            source = source.with_options(**trial.winner.options)
            measured = trial.winner.options.keys() - options.given().keys()
            origins |= dict.fromkeys(measured, "measured on the photos")
            prepared = prepare_source(source)
        if source.manifest.bare:
            caveats += inference.caveats(source, prepared, options, shown)
        copied = replace(source, pinned=None) if copy else source
        written = write_folder(copied, prepared, out, replacing)
        # An export comes with a manifest that the user has never seen.
        bare = export.is_state_dict(original) and original != pickled_weights_in(original.parent)
        export_origin = "the state dict and its architecture" if bare else CONFIG
        chosen = choices(
            source, prepared, origins, FILE_NAME if found.has_manifest else export_origin
        )
    return Added(out, chosen, prepared.recipe, trial, caveats, written.notes)


def _open(
    stack: ExitStack,
    found: finding.Found,
    architecture: str | None,
    options: LoadOptions,
    progress: Progress,
) -> tuple[Source, Path, list[str]]:
    """The model, the file beside which its labels may lie, and what was guessed to build it."""
    if export.is_state_dict(found.model):
        path = Path(found.model)
        exporting = export.from_state_dict(path, architecture, options, progress)
        source, guesses = stack.enter_context(exporting)
        return source, path, guesses
    source = stack.enter_context(export.located(found.model, options, progress))
    if architecture:
        raise ConvletError(f"--arch is for a PyTorch state dict. Leave it out for {source.id}.")
    return source, source.path, []


def _with_inferred(
    source: Source, original: Path
) -> tuple[Source, dict[str, str], Metadata | None]:
    """Adds the options that the graph and nearby files imply.

    Also returns each one's origin, and the pixel range that they show, whether or not it was used.
    This runs before compiling, because the labels can select among the outputs.
    """
    if source.pinned:
        return source, {}, None
    graph, inferred, shown = source.graph(), [], None
    if not (source.options.labels or source.options.features):
        facts = Facts.of(graph)
        files, recipe = label_files_beside(original, facts.score_counts()), resolve(source, facts)
        if len(files) == 1 and not recipe.labels and recipe.output != "regression":
            inferred.append(inference.Inferred("labels", files[0], "found beside the model"))
    if source.manifest.bare:
        shown = inference.shown_range(source, graph)
        inferred += inference.infer(source, graph, shown)
    source = source.with_options(**{each.key: each.value for each in inferred})
    return source, {each.key: each.origin for each in inferred}, shown


def _check_usable(source: Source, prepared: Prepared, measuring: bool) -> None:
    """Requires labels and preprocessing. Headless and regression models need no labels."""
    recipe, facts = prepared.recipe, prepared.facts
    named = recipe.labels and source.options.labels != "index"
    if (
        other := why_not_a_classifier(source.id, facts, by_shape=not named)
    ) and not source.options.features:
        raise ConvletError(other)
    needs_no_labels = not (recipe.labels or measuring) and (
        recipe.output == "regression" or _only_embeds(source, facts)
    )
    lacking = (
        "" if measuring else recipe.no_preprocess,
        "" if needs_no_labels else recipe.no_labels,
    )
    if NO_RANGE in lacking[0]:
        message = f"{source.id} {NO_RANGE}, and needs --mean and --std, or --preset. {lacking[1]}"
        raise inference.RangeUnknown(
            message.strip(), inference.likely_ranges(source, source.graph())
        )
    if any(lacking):
        raise CannotClassify(" ".join(dict.fromkeys(filter(None, lacking))))


def _only_embeds(source: Source, facts: Facts) -> bool:
    if source.options.features:
        return True
    counts = facts.score_counts()
    if facts.ending != "logits" or facts.metadata.labels or len(counts) != 1:
        return False
    return not label_files_beside(source.path, counts) and not features.find(source.graph()).head
