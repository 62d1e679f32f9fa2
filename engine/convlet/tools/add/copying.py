"""Writes the model folder of a model that exists, with a copy of its files."""

import shutil
from pathlib import Path

from convlet.formats.identify import identify, metadata_file, weights_file
from convlet.loading.info import ModelInfo
from convlet.loading.options import LoadOptions
from convlet.loading.source import Source
from convlet.tools.folders.terms import NEVER, Replacing
from convlet.tools.folders.writing import StagedFolder, made_by, writing


def write_folder(
    source: Source, prepared: ModelInfo, folder: Path, replacing: Replacing = NEVER
) -> StagedFolder:
    """The hub's files are not copied, but named with their commit."""
    files, weights = _files_to_copy(source)
    # The recipe stands for the preprocessing and the labels, and the weights have a new place.
    kept = source.options.given(lambda option: not (option.preprocess or option.file))
    if len(prepared.outputs) > 1 and prepared.recipe.labels:
        kept["scores"] = prepared.outputs[0].name
    options, main = LoadOptions(**kept, weights=weights), source.pinned or source.path.name
    made = prepared.made | made_by("add")
    with writing(folder, main, prepared.recipe, options, made, replacing) as staged:
        for relative, file in files.items():
            (staged / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, staged / relative)
    return staged


def _files_to_copy(source: Source) -> tuple[dict[str, Path], str | None]:
    """The files by their names in the new folder, and which of those is `weights`."""
    path = source.path
    if source.pinned:
        return {}, None
    if not source.is_checkpoint:
        kind = identify(path)
        if weights := weights_file(path, kind, source.weights):
            name = weights.name if weights.name != path.name else f"{path.name}.weights"
            described = {file.name: file} if (file := metadata_file(path, kind)) else {}
            return {path.name: path, name: weights, **described}, name
    # ONNX finds its external data by relative path.
    files = [file for file in source.files() if file not in source.configuration]
    return {str(file.relative_to(path.parent)): file for file in files}, None
