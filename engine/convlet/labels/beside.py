"""Finds the label file that lies beside a model."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from convlet.errors import ConvletError
from convlet.labels.files import fit, read

_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".yaml", ".yml", ".names", ".labels")
# Files that are never labels, even if their number of lines happens to fit.
_NOT_LABELS = re.compile(
    r"\.|readme|licen[cs]e|notice|notes|copying|authors|requirements|constraints|change|cmake"
    r"|manifest|todo|version|(md5|sha\d+|check)sum|(log|results|train|val|test)s?\.",
    re.IGNORECASE,
)
_LIKELY = re.compile(r"label|class|name|synset|metadata", re.IGNORECASE)
_MOST_FILES, _BYTES_PER_CLASS = 100, 300  # bound the search in a crowded folder


def label_files_beside(model: Path, outputs: Collection[int]) -> list[Path]:
    """The label files in a model's folder that fit an output. Of equal ones, only the first."""
    found: dict[tuple[str, ...], Path] = {}
    with suppress(OSError):
        files = [n for n in os.listdir(model.parent) if n.lower().endswith(_SUFFIXES)]
        files = sorted(files, key=lambda name: (not _LIKELY.search(name), name))
        for path in [model.parent / name for name in files if not _NOT_LABELS.match(name)][
            :_MOST_FILES
        ]:
            with suppress(ConvletError, OSError):
                if path.is_file() and path.stat().st_size < _BYTES_PER_CLASS * (max(outputs) + 30):
                    names = read(path)
                    if any(fit(len(names), size) for size in outputs):
                        found.setdefault(names, path)
    return list(found.values())
