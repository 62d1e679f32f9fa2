"""Makes a model folder from a model as its tool exported it, with every choice written down."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from convlet.errors import ConvletError
from convlet.formats import exported
from convlet.formats.checkpoint_files import CONFIG
from convlet.heads import features
from convlet.labels.beside import label_files_beside
from convlet.loading.info import CannotClassify
from convlet.loading.manifest import FILE_NAME
from convlet.loading.options import NO_OPTIONS, LoadOptions
from convlet.loading.prepare import Prepared, prepare_source
from convlet.loading.recipe import Facts, other_task, resolve
from convlet.loading.source import Source, built_in
from convlet.tools import export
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
    classifies: bool  # or else it only embeds
    trial: Trial | None  # if there were photos
    notes: list[str]  # about the model that it replaced


def add(
    model: str | os.PathLike[str],
    models: Path,
    name: str | None = None,
    options: LoadOptions = NO_OPTIONS,
    *,
    images: Path | None = None,
    copy: bool = False,
    replacing: Replacing = NEVER,
    progress: Progress = silent,
) -> Added:
    """Writes `models/name`. The preprocessing is tried on `images`, a folder for each class."""
    if name is not None:
        check_free(place(models, name), replacing)  # before any long download
    file = _sole_file(model)
    with export.located(file or model, options, progress) as source:
        out = place(models, name or id_like(file.parent.name if file else source.id))
        check_free(out, replacing)
        origins = {key: f"--{key.replace('_', '-')}" for key in options.given()}
        if names := _labels_beside(source):
            source, origins["labels"] = source.with_options(labels=names), "found beside the model"
        prepared = prepare_source(source)
        _check_purpose(source, prepared, bool(images))
        trial = None
        if images:
            trial = try_preprocessing(source, prepared, images, options, progress)
            source = source.with_options(**trial.winner.options)
            origins = dict.fromkeys(trial.winner.options, "measured on the photos") | origins
            prepared = prepare_source(source)
        copied = replace(source, pinned=None) if copy else source
        written = write_folder(copied, prepared, out, replacing)
        # An export comes with a manifest that the user has never seen.
        chosen = choices(source, prepared, origins, FILE_NAME if _has_manifest(model) else CONFIG)
    return Added(out, chosen, bool(prepared.recipe.labels), trial, written.notes)


def _has_manifest(model: str | os.PathLike[str]) -> bool:
    path = Path(os.path.expanduser(model))
    return model in built_in() or path.suffix == ".toml" or os.path.exists(path / FILE_NAME)


def _sole_file(model: str | os.PathLike[str]) -> Path | None:
    """The one model file in a plain folder, which `locate` would not take for a model."""
    path = Path(os.path.abspath(os.path.expanduser(model)))
    if _has_manifest(model) or not os.path.isdir(path):
        return None
    files = [] if any(path.glob("*.safetensors")) else exported.model_files(path)
    return files[0] if len(files) == 1 else None


def _labels_beside(source: Source) -> Path | None:
    """Before compiling, since the labels can choose among the outputs."""
    if source.pinned or source.options.labels or source.options.features:
        return None
    facts = Facts.of(source.graph())
    found = label_files_beside(source.path, facts.score_counts())
    return found[0] if len(found) == 1 and not resolve(source, facts).labels else None


def _check_purpose(source: Source, prepared: Prepared, measuring: bool) -> None:
    """A model folder classifies, unless its model has no head and so is there to embed."""
    recipe, facts = prepared.recipe, prepared.facts
    named = recipe.labels and source.options.labels != "index"
    if (other := other_task(source.id, facts, by_shape=not named)) and not source.options.features:
        raise ConvletError(other)
    embeds = not (recipe.labels or measuring) and _only_embeds(source, facts)
    lacking = ("" if measuring else recipe.no_preprocess, "" if embeds else recipe.no_labels)
    if any(lacking):
        raise CannotClassify(" ".join(dict.fromkeys(filter(None, lacking))))


def _only_embeds(source: Source, facts: Facts) -> bool:
    if source.options.features:
        return True
    counts = facts.score_counts()
    if facts.ending != "logits" or facts.metadata.labels or len(counts) != 1:
        return False
    return not label_files_beside(source.path, counts) and not features.find(source.graph()).head
