"""Which class each photo of a folder belongs to: by its labels.csv, or else by subfolder."""

import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from convlet.errors import ConvletError
from convlet.labels.rows import Row, Table, heading_word, readings, whole_number, with_heading
from convlet.system.text import read_text
from convlet.tools.evaluate.matching import SYNSET, match_classes
from convlet.tools.photos import list_classes

_FILE_HEADING = re.compile(r"(image|photo|file|path)(name|path|file)?")
_INDEX_HEADING = re.compile(r"(class|label)(index|idx|id|number)")
_NAME_HEADING = re.compile(r"(class|label|category|synset)(name)?")


@dataclass(frozen=True)
class Example:
    path: Path
    name: str  # of its class, as the data set writes it
    index: int  # in the model's output


def read_examples(
    folder: Path, labels: Sequence[str], label_file: Path | None = None
) -> list[Example]:
    """`label_file` is where `labels` came from. It may have their WordNet ids."""
    table = folder if folder.suffix.lower() == ".csv" else folder / "labels.csv"
    if table.is_file():
        where, (classes, is_index) = table, _read_table(table)
    else:
        where, classes, is_index = folder, _read_subfolders(folder), False
    try:
        indices = match_classes(list(dict.fromkeys(classes.values())), labels, label_file, is_index)
    except ConvletError as error:
        raise ConvletError(f"{where}: {error}") from None
    return [Example(path, name, indices[name]) for path, name in classes.items()]


def _read_subfolders(folder: Path) -> dict[Path, str]:
    try:
        return {path: name for name, paths in list_classes(folder).items() for path in paths}
    except ConvletError as error:
        advice = " Or list them in a labels.csv (file, class_index)." if folder.is_dir() else ""
        raise ConvletError(f"{error}{advice}") from None


def _read_table(table: Path) -> tuple[dict[Path, str], bool]:
    """Each photo's class as it is written, and whether the heading calls that an index."""
    found = _find_table(table)
    file_column, class_column, is_index = _columns(found.heading or []) or (0, 1, False)
    classes: dict[Path, str] = {}
    for line, cells in zip(found.lines, found.rows, strict=True):
        name, given = ("".join(cells[at : at + 1]).strip() for at in (file_column, class_column))
        if not name or not given:
            raise ConvletError(f"{table}, line {line}: expected a file and its class.")
        if is_index and whole_number(given) is None and not SYNSET.fullmatch(given):
            raise ConvletError(f'{table}, line {line}: "{given}" is not a class index from 0 up.')
        if classes.setdefault(_locate(table.parent, name), given) != given:
            raise ConvletError(f"{table}, line {line}: {name} already has another class.")
    if not classes:
        raise ConvletError(f"{table} lists no photos.")
    return classes, is_index


def _find_table(file: Path) -> Table:
    """Without a heading, it has two columns: the file and its class."""
    tables = readings(read_text(file))
    plain = (each for each in tables if len(each.rows[0]) == 2 and "." in each.rows[0][0])
    if found := with_heading(tables, lambda row, _: bool(_columns(row))) or next(plain, None):
        return found
    raise ConvletError(f'{file} needs the heading "file,class_index", and a photo on each line.')


def _columns(heading: Row) -> tuple[int, int, bool] | None:
    """Where the files and the classes are, and whether the classes are indices."""
    words = list(map(heading_word, heading))
    file, index, name = (
        next((at for at, word in enumerate(words) if pattern.fullmatch(word)), None)
        for pattern in (_FILE_HEADING, _INDEX_HEADING, _NAME_HEADING)
    )
    column = name if index is None else index
    return None if file is None or column is None else (file, column, index is not None)


def _locate(folder: Path, name: str) -> Path:
    """The file under any spelling that a table picks up on its way between systems.

    Windows has backslashes, a Mac may store accents decomposed, and pasted text has no-break
    spaces. Files are named in UTF-8 whatever the locale says.
    """
    slashed = name.replace("\\", "/")
    forms = (unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))
    spellings = (slashed, name, *forms, slashed.replace("\u00a0", " "))
    paths = [folder / os.fsdecode(spelling.encode()) for spelling in spellings]
    return next(filter(os.path.exists, paths), paths[0])
