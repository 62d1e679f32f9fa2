"""Finds the model in what people download: a file, a plain folder or a ZIP archive."""

import lzma
import os
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from convlet.errors import ConvletError
from convlet.formats import exported, pytorch_files
from convlet.formats.checkpoint_files import pickled_weights_in
from convlet.formats.identify import is_plain_archive
from convlet.loading.manifest import FILE_NAME
from convlet.loading.source import absolute, built_in

_MOST_FILES, _MOST_BYTES = 1000, 2 << 30
_BAD_ARCHIVE = (EOFError, RuntimeError, ValueError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Found:
    model: str | os.PathLike[str]  # for `locate`
    id: str | None = None  # if the folder or the archive names it
    has_manifest: bool = False


@contextmanager
def found(model: str | os.PathLike[str]) -> Iterator[Found]:
    """An archive stays unpacked for the block."""
    path = absolute(model)
    if model in built_in() or path.suffix == ".toml" or os.path.exists(path / FILE_NAME):
        yield Found(model, has_manifest=True)
    elif os.path.isdir(path):
        file = _sole_file(path)
        yield Found(file, path.name) if file else Found(model)
    elif os.path.isfile(path) and is_plain_archive(path):
        with tempfile.TemporaryDirectory(prefix="convlet-unpacked-") as scratch:
            try:
                yield _in_archive(path, Path(scratch))
            except ConvletError as error:
                error.args = (str(error).replace(scratch, str(path)),)
                raise
    else:
        yield Found(model if isinstance(model, str) and not os.path.isfile(path) else path)


def _sole_file(folder: Path) -> Path | None:
    """The one model file in a plain folder, which `locate` would not take for a model."""
    if any(folder.glob("*.safetensors")):
        return None
    files = exported.model_files(folder)
    if (pickled := pickled_weights_in(folder)) and not any(map(exported.configuration, files)):
        return pickled  # and not the tf_model.h5 beside it
    files = files or [path for path in folder.glob("[!.]*.pt*") if _is_pytorchs(path)]
    return files[0] if len(files) == 1 else None


def _is_pytorchs(path: Path) -> bool:
    return path.is_file() and bool(pytorch_files.describe(path))


def _in_archive(path: Path, folder: Path) -> Found:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [m for m in archive.infolist() if not m.filename.startswith("__MACOSX/")]
            if len(members) > _MOST_FILES or sum(m.file_size for m in members) > _MOST_BYTES:
                raise ConvletError(
                    f"{path} holds more than {_MOST_FILES} files or {_MOST_BYTES >> 30} GiB. "
                    "Unpack it, and give the model's file"
                )
            archive.extractall(folder, members)  # which keeps every name inside the folder
    except (OSError, *_BAD_ARCHIVE) as error:
        raise ConvletError(f"cannot unpack {path}: {error}") from None
    while len(inside := [*folder.glob("[!.]*")]) == 1 and inside[0].is_dir():
        folder = inside[0]
    if (folder / FILE_NAME).exists() or any(folder.glob("*.safetensors")):
        return Found(folder, path.stem, (folder / FILE_NAME).exists())
    if not (file := _sole_file(folder)):
        names = ", ".join(sorted(each.name for each in inside)[:10]) or "nothing"
        raise ConvletError(
            f"{path} must hold one model, as ONNX, TFLite, Keras, TensorFlow.js, Caffe or ncnn, "
            f"but holds {names}. Download another form, or unpack it and give the model's file"
        )
    return Found(file, path.stem)
