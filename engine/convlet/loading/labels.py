"""Class names that nobody has to type: ImageNet's, and those in a file beside the model."""

import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from importlib import resources
from pathlib import Path

from convlet.errors import ConvletError
from convlet.loading import label_files

_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".yaml", ".yml", ".names", ".labels")
# These have some number of lines too.
_NEVER = re.compile(
    r"\.|readme|licen[cs]e|notice|notes|copying|authors|requirements|constraints|change|cmake"
    r"|manifest|todo|version|(md5|sha\d+|check)sum|(log|results|train|val|test)s?\.",
    re.IGNORECASE,
)
_LIKELY = re.compile(r"label|class|name|synset|metadata", re.IGNORECASE)
_MOST_FILES, _BYTES_PER_CLASS = 100, 300  # bound the search in a crowded folder


@cache
def imagenet_names() -> tuple[str, ...]:
    text = (resources.files(__package__) / "imagenet_names.txt").read_text(encoding="utf-8")
    return tuple(line for line in text.splitlines() if not line.startswith("#"))


def fit(names: int, outputs: int) -> bool:
    """A single output may stand for two classes."""
    return names == outputs or (names, outputs) == (2, 1)


def fitting_output(
    sizes: Mapping[str, int], given: str | os.PathLike[str] | tuple[str, ...] | None
) -> str | None:
    """The output that these labels are for, if that is not the first. `sizes` are by name."""
    if len(sizes) < 2 or not given or given == "index":
        return None
    if given == "imagenet":
        counts = [1000, 1001]
    else:
        counts = [len(given if isinstance(given, tuple) else label_files.read(Path(given)))]
    fitting = [name for name, size in sizes.items() if any(fit(n, size) for n in counts)]
    if not fitting or fitting[0] == next(iter(sizes)):
        return None
    if len(fitting) > 1:
        raise ConvletError(
            f"the labels fit the outputs {' and '.join(map(repr, fitting))}. "
            "Name one with --scores."
        )
    return fitting[0]


def beside(model: Path, outputs: Collection[int]) -> list[Path]:
    """The label files in a model's folder that fit an output. Of equal ones, only the first."""
    found: dict[tuple[str, ...], Path] = {}
    with suppress(OSError):
        files = [n for n in os.listdir(model.parent) if n.lower().endswith(_SUFFIXES)]
        files = sorted(files, key=lambda name: (not _LIKELY.search(name), name))
        for path in [model.parent / name for name in files if not _NEVER.match(name)][:_MOST_FILES]:
            with suppress(ConvletError, OSError):
                if path.is_file() and path.stat().st_size < _BYTES_PER_CLASS * (max(outputs) + 30):
                    names = label_files.read(path)
                    if any(fit(len(names), size) for size in outputs):
                        found.setdefault(names, path)
    return list(found.values())
