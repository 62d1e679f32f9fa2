"""Writing a model folder: whole or not at all, and with every choice spelled out."""

import ctypes
import errno
import itertools
import os
import re
import shlex
import shutil
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from convlet.errors import ConvletError
from convlet.formats.identify import identify, metadata_file, weights_file
from convlet.loading import label_files, staging
from convlet.loading import manifest as manifests
from convlet.loading.info import ModelInfo
from convlet.loading.manifest import Manifest
from convlet.loading.options import NO_OPTIONS, OPTIONS, LoadOptions
from convlet.loading.prepare import prepare
from convlet.loading.recipe import Recipe
from convlet.loading.source import Source

_ID_PUNCTUATION = "_.+-\u200c\u200d"  # with the joiners of Persian and Indic spelling
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_KEPT = re.compile(r"\..+\.replaced-[0-9]+", re.DOTALL)


@dataclass
class Draft:
    """A model folder that is being written. `draft / name` is a file in it."""

    path: Path
    undo: str | None = None  # afterwards, the command that brings back the model that it replaced

    def __truediv__(self, name: str) -> Path:
        return self.path / name


def id_like(name: str) -> str:
    """Letters, digits and marks of any script. `\\w` lacks the vowel signs of Hindi and Thai."""
    fits = (c if unicodedata.category(c)[0] in "LMN" or c in _ID_PUNCTUATION else " " for c in name)
    return re.sub(" +", "_", "".join(fits)).lstrip(".+-")[:100]


def is_taken(folder: Path) -> bool:
    return os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir()))


def check_free(folder: Path, replace: bool = False) -> None:
    """Call this before long work whose result goes to `folder`.

    With `replace` a model folder may be there, but nothing else is ever overwritten.
    """
    if not is_taken(folder):
        return
    if not replace:
        raise ConvletError(
            f"{folder} already exists. Give --force to replace it, or choose another name."
        )
    if not os.path.isfile(folder / manifests.FILE_NAME):
        reason = f"it has no {manifests.FILE_NAME}"
    elif inner := sorted(path.name for path in folder.iterdir() if path.is_dir()):
        reason = f"it also holds the folder {inner[0]}"  # photos, perhaps, or a whole project
    else:
        return
    raise ConvletError(
        f"{folder} is not replaced, because only a model folder is, and {reason}. "
        "Choose another name."
    )


@contextmanager
def writing(
    folder: Path,
    source: str,
    recipe: Recipe,
    options: LoadOptions = NO_OPTIONS,
    replace: bool = False,
) -> Iterator[Draft]:
    """Gives a hidden folder to put the files `source` and `options.weights` in.

    Afterwards it gets its manifest and labels, is checked to load, and becomes `folder`. Of the
    recipe, `output` and whatever there is of `labels` and `preprocess` are written, and so
    are the options. With `replace` it takes the place of a model folder that is there,
    which is kept: the caller then prints the draft's `undo`.
    """
    with _staged(folder, replace) as draft:
        yield draft
        _write_manifest(draft.path, source, recipe, options)


@contextmanager
def _staged(folder: Path, replace: bool) -> Iterator[Draft]:
    check_free(folder, replace)
    given, folder = folder, Path(os.path.realpath(folder))  # a link goes on pointing at it
    try:
        with staging.beside(folder) as path:
            yield (draft := Draft(path))
            prepare(path)
            _flush(path)
            draft.undo = _publish(path, folder, replace)
            draft.path = given
    except OSError as error:
        raise ConvletError(f"cannot write {folder}: {error.strerror or error}") from None


def _publish(draft: Path, folder: Path, replace: bool) -> str | None:
    """Gives the command that brings back the model that was there."""
    check_free(folder, replace)
    if not (replace and is_taken(folder)):
        draft.rename(folder)
        return None
    # The old model goes straight to where it stays, so that nothing can clear it away.
    kept = draft.rename(_place_to_keep(folder))
    try:
        _exchange(kept, folder)
    except OSError:
        kept.rename(draft)
        raise
    words = ["convlet", "add", kept, "--models", folder.parent, "--id", folder.name, "--force"]
    return shlex.join(map(str, words))


def _place_to_keep(folder: Path) -> Path:
    """Hidden from a server, and numbered: a second mistake must not cost the good model."""
    places = (folder.with_name(f".{folder.name[:50]}.replaced-{n}") for n in itertools.count(1))
    return next(place for place in places if not os.path.lexists(place))


def is_kept(path: Path) -> bool:
    """Whether this is a model folder that another has replaced."""
    return bool(_KEPT.fullmatch(path.name)) and os.path.isfile(path / manifests.FILE_NAME)


def restore(kept: Path, folder: Path, replace: bool = False) -> Draft:
    """Brings a replaced model back, file for file."""
    with _staged(folder, replace) as draft:
        shutil.copytree(kept, draft.path, symlinks=True, dirs_exist_ok=True)
    return draft


def place(models: Path, name: str) -> Path:
    """The folder of the model with this id."""
    if not name or name != id_like(name):
        raise ConvletError(f"{name!r} cannot be an id. Give --id of letters, digits and _ . + -")
    return models / name


def add(source: Source, prepared: ModelInfo, folder: Path, replace: bool = False) -> Draft:
    """Makes a model folder with a copy of the model's files, unless they are the hub's."""
    files, weights = _files_to_copy(source)
    # The recipe stands for the preprocessing and the labels, and the weights have a new place.
    kept = source.options.given(lambda option: not (option.preprocess or option.file))
    if len(prepared.outputs) > 1 and prepared.recipe.labels:
        kept["scores"] = prepared.outputs[0].name
    options, main = LoadOptions(**kept, weights=weights), source.pinned or source.path.name
    with writing(folder, main, prepared.recipe, options, replace) as draft:
        for relative, file in files.items():
            (draft / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, draft / relative)
    return draft


def _flush(folder: Path) -> None:
    """A board that loses power must not find empty files under the model's name."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())


def _exchange(new: Path, old: Path) -> None:
    """Swaps two folders in one step or, where the file system cannot (NFS), by renaming each."""
    if rename := getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None):
        if rename(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(old), _RENAME_EXCHANGE) == 0:
            return
        if (code := ctypes.get_errno()) not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
            raise OSError(code, os.strerror(code))
    aside = old.rename(new.with_name(f"{new.name}.old"))
    try:
        new.rename(old)
    except BaseException:
        aside.rename(old)
        raise
    aside.rename(new)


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


def _write_manifest(folder: Path, source: str, recipe: Recipe, options: LoadOptions) -> None:
    labels = None
    if recipe.labels:
        labels, text = label_files.dumps(recipe.labels)
        with (folder / labels).open("x", encoding="utf-8") as file:
            file.write(text)
    keys = asdict(recipe.preprocess) if recipe.preprocess else {}
    keys.pop("layout", None)  # the model's, not a choice
    if crops := keys.pop("crops", None):
        keys["crop"] = crops[0]
    chosen = {key: keys.pop(key) for key in OPTIONS if key in keys}
    chosen["labels"] = labels
    options = LoadOptions(**options.given() | chosen)
    manifest = Manifest(source, options, recipe.output, keys)
    (folder / manifests.FILE_NAME).write_text(manifests.dumps(manifest), encoding="utf-8")
