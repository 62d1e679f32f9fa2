"""Which class each photo of a folder belongs to: by its labels.csv, or else by subfolder."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from convlet.errors import ConvletError
from convlet.system.text import read_text
from convlet.tools.evaluate.matching import INDEX, SYNSET, loose, match_classes
from convlet.tools.photos import list_classes

_FILE_HEADING = re.compile(r"(image|photo|file|path) ?(name|path|file)?")
_INDEX_HEADING = re.compile(r"((class|label) ?)(index|idx|id|number)")
_NAME_HEADING = re.compile(r"(class|label|category|synset) ?(name)?")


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
    rows, file_column, class_column, is_index = _columns(table)
    classes: dict[Path, str] = {}
    for line, cells in rows:
        name, given = (cells[at] if at < len(cells) else "" for at in (file_column, class_column))
        if not name or not given:
            raise ConvletError(f"{table}, line {line}: expected a file and its class.")
        if is_index and not (INDEX.fullmatch(given) or SYNSET.fullmatch(given)):
            raise ConvletError(f'{table}, line {line}: "{given}" is not a class index from 0 up.')
        if classes.setdefault(_locate(table.parent, name), given) != given:
            raise ConvletError(f"{table}, line {line}: {name} already has another class.")
    if not classes:
        raise ConvletError(f"{table} lists no photos.")
    return classes, is_index


def _columns(table: Path) -> tuple[list[tuple[int, list[str]]], int, int, bool]:
    """The numbered rows below any heading, the two columns, and whether classes are indices."""
    text, readings = read_text(table), []
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise ConvletError(f"{table}, line {reader.line_num}: {error}.") from None
        rows = [(line, cells) for line, cells in lines if any(cells)]
        readings.append(rows)
        for number, (_, cells) in enumerate(rows[:20]):  # a title may stand above the heading
            file, index, name = (
                next((at for at, cell in enumerate(cells) if heading.fullmatch(loose(cell))), None)
                for heading in (_FILE_HEADING, _INDEX_HEADING, _NAME_HEADING)
            )
            if file is not None and (column := name if index is None else index) is not None:
                return rows[number + 1 :], file, column, index is not None
    for rows in readings:
        if rows and len(first := rows[0][1]) == 2 and "." in first[0]:  # no heading
            return rows, 0, 1, False
    raise ConvletError(f'{table} needs the heading "file,class_index", and a photo on each line.')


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
