"""Writing a model folder: whole or not at all, and with every choice spelled out."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import tomli_w

from convlet.errors import ConvletError
from convlet.labels import files as label_files
from convlet.loading.info import Made, Recipe
from convlet.loading.manifest import FILE_NAME, FORMAT
from convlet.loading.options import OPTIONS, LoadOptions
from convlet.loading.prepare import prepare
from convlet.system.version import convlet_version
from convlet.tools.folders import staging
from convlet.tools.folders.replacing import check_free, publish
from convlet.tools.folders.terms import NEVER, Replacing


@dataclass
class StagedFolder:
    """A model folder that is being written. `staged / name` is a file in it."""

    path: Path
    notes: list[str] = field(default_factory=list)  # set on publishing: about the replaced model

    def __truediv__(self, name: str) -> Path:
        return self.path / name


def made_by(command: str) -> Made:
    """The keys of [made] that every command writes."""
    now = datetime.now(UTC).isoformat(timespec="seconds")
    return {"by": f"convlet {convlet_version()} {command}", "date": now}


@contextmanager
def writing(
    folder: Path,
    source: str,
    recipe: Recipe,
    options: LoadOptions,
    made: Made,
    replacing: Replacing = NEVER,
) -> Iterator[StagedFolder]:
    """Gives a hidden folder to put the files `source` and `options.weights` in.

    Afterwards it gets its manifest and labels, is checked to load, and becomes `folder`. Of the
    recipe, `output` and whatever there is of `labels` and `preprocess` are written, and so are
    the options. The caller then prints the `notes`.
    """
    with _staged(folder, replacing) as staged:
        yield staged
        _write_manifest(staged.path, source, recipe, options, made)


def restore(kept: Path, folder: Path, replacing: Replacing) -> StagedFolder:
    """Brings a replaced model back, file for file."""
    with _staged(folder, replacing) as staged:
        shutil.copytree(kept, staged.path, symlinks=True, dirs_exist_ok=True)
    return staged


@contextmanager
def _staged(folder: Path, replacing: Replacing) -> Iterator[StagedFolder]:
    check_free(folder, replacing)
    given, folder = folder, Path(os.path.realpath(folder))  # a symlink to it stays a symlink
    try:
        with staging.beside(folder) as path:
            yield (staged := StagedFolder(path))
            prepare(path)
            _flush(path)
            staged.notes = publish(path, folder, replacing)
            staged.path = given
    except OSError as error:
        raise ConvletError(f"cannot write {folder}: {error.strerror or error}") from None


def _flush(folder: Path) -> None:
    """Syncs the files to disk, so that a power cut leaves no empty ones under the model's name."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())


def _write_manifest(
    folder: Path, source: str, recipe: Recipe, options: LoadOptions, made: Made
) -> None:
    keys: dict[str, Any] = options.given() | {"output": recipe.output}
    if recipe.labels:
        keys["labels"], text = label_files.dumps(recipe.labels)
        with (folder / keys["labels"]).open("x", encoding="utf-8") as file:
            file.write(text)
    if steps := recipe.preprocess:
        keys |= {key: value for key, value in asdict(steps).items() if key in OPTIONS}
        keys["crop"] = steps.crops[0] if steps.crops else None
    chosen = LoadOptions(**keys)
    table = {
        "format": FORMAT,
        "source": source,
        **_as_toml(chosen.given(lambda option: not option.preprocess)),
        "made": made,
        "preprocess": chosen.given(lambda option: option.preprocess),  # last: people add to it
    }
    (folder / FILE_NAME).write_text(tomli_w.dumps(table), encoding="utf-8")


def _as_toml(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: str(value) if isinstance(value, Path) else value for key, value in table.items()}
