"""Exports what only PyTorch can build: a state dict, or a checkpoint of a rarer architecture.

`convlet add` calls `located` where it would call `locate`, and copies the files as usual:

    with export.located(model, options, progress) as source:
        write_folder(source, prepare_source(source), models / name)

A model's own code is never run. Its weights are safetensors, or pass the `weights_only` loader.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from convlet import formats
from convlet.errors import ConvletError
from convlet.formats import hub, pytorch_files
from convlet.formats.checkpoint_files import CONFIG, pickled_weights_in
from convlet.formats.hub.config import input_shape, read_json
from convlet.graph import Metadata
from convlet.loading import download
from convlet.loading.manifest import HUB_PREFIX, Manifest
from convlet.loading.options import NO_OPTIONS, LoadOptions
from convlet.loading.prepare import prepare, prepare_source
from convlet.loading.recipe import Facts, resolve
from convlet.loading.source import Source, absolute, locate
from convlet.runner import Runner
from convlet.system.packages import install_command
from convlet.tools.export import check
from convlet.tools.folders.writing import made_by, writing
from convlet.tools.progress import Progress, silent

if TYPE_CHECKING:
    from convlet.tools.export.pytorch import Original

FILE_NAME = "model.onnx"

_EXTRA = ("torch", "torchvision", "timm", "transformers", "onnxscript")
_STAGE = "Exporting with PyTorch"


@contextmanager
def located(
    model: str | os.PathLike[str], options: LoadOptions = NO_OPTIONS, progress: Progress = silent
) -> Iterator[Source]:
    """The model itself if Convlet reads it. Otherwise its export, which lasts for the block.

    The export is a model folder with the checkpoint's id, labels and preprocessing, and has been
    checked against PyTorch. Without the extra, the error gives the command that installs it.
    """
    source = None
    try:
        source = locate(model, options)
        if source.is_checkpoint:
            prepare_source(source)
    except hub.UnknownArchitecture:
        if not all(map(find_spec, _EXTRA)) or not (source or str(model).startswith(HUB_PREFIX)):
            raise
    else:
        yield source
        return
    if source is None:  # it was refused before its weights came
        download.checkpoint(download.HubName.parse(str(model)), True, any_architecture=True)
        source = locate(model, options)
    with tempfile.TemporaryDirectory(prefix="convlet-export-") as scratch:
        exported = _export_checkpoint(source, Path(scratch), progress)
        yield exported.with_options(**source.options.given())


def is_state_dict(model: str | os.PathLike[str]) -> bool:
    return os.path.isfile(model) and pytorch_files.describe(Path(model)) == pytorch_files.STATE_DICT


@contextmanager
def from_state_dict(
    path: Path, architecture: str | None, options: LoadOptions, progress: Progress
) -> Iterator[tuple[Source, list[str]]]:
    """The export of a file from torch.save, as `located` gives one, and what had to be guessed."""
    if not all(map(find_spec, _EXTRA)):
        raise ConvletError(
            f"{path} is a PyTorch checkpoint, which `convlet add` exports to ONNX on a machine "
            "that has the export extra. "
            f"To install that here, run: {install_command('convlet[export]')}"
        )
    with tempfile.TemporaryDirectory(prefix="convlet-export-") as scratch:
        if path == pickled_weights_in(path.parent):
            source = Source(path.parent.name, Manifest(path, options), path)
            exported, guesses = _export_checkpoint(source, Path(scratch), progress), list[str]()
        else:
            progress(_STAGE, 0, 3)
            from convlet.tools.export import recognition

            original, metadata, guesses = recognition.load(path, architecture, options)
            exported = _export(path.stem, original, metadata, options.size, Path(scratch), progress)
        yield exported.with_options(**options.with_paths(absolute).given()), guesses


def _export_checkpoint(source: Source, scratch: Path, progress: Progress) -> Source:
    progress(_STAGE, 0, 3)
    from convlet.tools.export import pytorch

    config, size = read_json(source.path.with_name(CONFIG)), source.options.size
    metadata = hub.read_metadata(source.path.parent, size)
    channels, height, width = input_shape(config)
    original = pytorch.load(source.path, (1, channels, *(size or metadata.size or (height, width))))
    return _export(source.id, original, metadata, size, scratch, progress)


def _export(
    name: str,
    original: "Original",
    metadata: Metadata,
    size: tuple[int, int] | None,
    scratch: Path,
    progress: Progress,
) -> Source:
    progress(_STAGE, 1, 3)
    original.export(scratch / FILE_NAME)
    progress(_STAGE, 2, 3)
    try:
        path = _write(name, scratch, metadata, original.has_head)
    except ConvletError as error:
        cause = str(error).removeprefix(f"{scratch / FILE_NAME}: ")
        raise ConvletError(f"PyTorch has exported {name}, but {cause}") from None
    runner = Runner(prepare(path))
    check.outputs(name, runner, original.run)
    if metadata.resize and not size and runner.prepared.recipe.preprocess:
        check.preprocessing(name, runner, original.preprocess)
    progress(_STAGE, 3, 3)
    return replace(locate(path), id=name)


def _write(name: str, scratch: Path, metadata: Metadata, has_head: bool) -> Path:
    """Makes a model folder of the ONNX file in `scratch`."""
    path, out = scratch / FILE_NAME, scratch / "model"
    facts = Facts.of(formats.read(path))
    metadata = replace(metadata, output=metadata.output if has_head else None)
    if not has_head or (metadata.labels == "imagenet" and facts.output_size != 1000):
        metadata = replace(metadata, labels=None)
    recipe = resolve(Source(name, Manifest(path), path), replace(facts, metadata=metadata))
    options = LoadOptions(features=None if has_head else "embedding")
    with writing(out, FILE_NAME, recipe, options, made_by("add")) as staged:
        for file in (*formats.companions(path), path):
            file.rename(staged / file.name)
    return out
