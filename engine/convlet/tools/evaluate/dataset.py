"""Which class each photo of a folder belongs to: by its labels.csv, or else by subfolder."""

import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from convlet.errors import ConvletError
from convlet.image.regions import BadRegion, Box
from convlet.labels.rows import (
    Row,
    Table,
    candidate_tables,
    heading_word,
    whole_number,
    with_heading,
)
from convlet.system.text import read_text
from convlet.tools.evaluate.matching import SYNSET, match_classes
from convlet.tools.photos import Region, list_classes

_FILE_HEADING = re.compile(r"(image|photo|file|path)(name|path|file)?")
_INDEX_HEADING = re.compile(r"(class|label)(index|idx|id|number)")
_NAME_HEADING = re.compile(r"(class|label|category|synset)(name)?")
_STARTS_A_BOX = re.compile(r"[\[( -]*\d")


@dataclass(frozen=True)
class LabelledPhotos:
    where: Path  # the table, or the folder of folders
    classes: dict[Region, str]  # as the data set writes them
    is_index: bool = False  # whether the table's heading calls them indices

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.classes.values()))


@dataclass(frozen=True)
class Example:
    path: Path
    crop: Box | None
    name: str  # of its class, as the data set writes it
    index: int  # in the model's output

    @property
    def region(self) -> Region:
        return Region(self.path, self.crop)


def read_examples(
    folder: Path, labels: Sequence[str], label_file: Path | None = None
) -> list[Example]:
    """Each photo with its class's index in `labels`, which were read from `label_file`, if any.

    That file may have the labels' WordNet ids.
    """
    found = read_labelled(folder)
    try:
        indices = match_classes(found.names, labels, label_file, found.is_index)
    except ConvletError as error:
        raise ConvletError(f"{found.where}: {error}") from None
    return [Example(at.path, at.crop, name, indices[name]) for at, name in found.classes.items()]


def table_of(folder: Path) -> Path | None:
    """The labels.csv in a folder. The table itself may be named in the folder's place."""
    table = folder if folder.suffix.lower() == ".csv" else folder / "labels.csv"
    return table if table.is_file() else None


def read_labelled(folder: Path) -> LabelledPhotos:
    if table := table_of(folder):
        return read_table(table)
    try:
        classes = list_classes(folder).items()
    except ConvletError as error:
        advice = " Or list them in a labels.csv (file, class_index)." if folder.is_dir() else ""
        raise ConvletError(f"{error}{advice}") from None
    return LabelledPhotos(folder, {Region(path): name for name, paths in classes for path in paths})


def read_table(table: Path, prefer_names: bool = False) -> LabelledPhotos:
    """Reads a labels.csv. If it has both indices and names, `prefer_names` chooses the names."""
    found = _find_table(table)
    columns = _columns(found.heading or [], prefer_names)
    file_column, class_column, is_index = columns or (0, 1, False)
    crop_column, classes = _crop_column(found), dict[Region, str]()
    for line, cells in zip(found.lines, found.rows, strict=True):
        crop = None
        if crop_column is not None:
            try:
                crop, cells = _take_crop(cells, crop_column)
            except BadRegion as error:
                raise ConvletError(f"{table}, line {line}: {error}.") from None
        name, given = _cell(cells, file_column), _cell(cells, class_column)
        if not name or not given:
            raise ConvletError(f"{table}, line {line}: expected a file and its class.")
        if is_index and whole_number(given) is None and not SYNSET.fullmatch(given):
            raise ConvletError(f'{table}, line {line}: "{given}" is not a class index from 0 up.')
        if classes.setdefault(Region(_locate(table.parent, name), crop), given) != given:
            raise ConvletError(f"{table}, line {line}: {name} already has another class.")
    if not classes:
        raise ConvletError(f"{table} lists no photos.")
    return LabelledPhotos(table, classes, is_index)


def _cell(cells: Row, column: int) -> str:
    return "".join(cells[column : column + 1]).strip()


def _crop_column(table: Table) -> int | None:
    """The column of boxes. A "crop" column of words, as in a table of plants, does not count."""
    words = list(map(heading_word, table.heading or []))
    if "crop" not in words:
        return None
    column = words.index("crop")
    return column if any(_STARTS_A_BOX.match(_cell(row, column)) for row in table.rows) else None


def _take_crop(cells: Row, column: int) -> tuple[Box | None, Row]:
    """A row's box, and the row with the box as one cell. An unquoted box spans four cells."""
    text = _cell(cells, column)
    if text and not re.search("[,; ]", text):
        text = ",".join(cells[column : column + 4])
        cells = [*cells[: column + 1], *cells[column + 4 :]]
    return Box.of(re.sub(r"(?<=\d)(\s*;\s*|\s+)(?=[-\d])", ",", text)) if text else None, cells


def _find_table(file: Path) -> Table:
    """Parses the file. A table without a heading has two columns: the file and its class."""
    tables = candidate_tables(read_text(file))
    plain = (each for each in tables if len(each.rows[0]) == 2 and "." in each.rows[0][0])
    if found := with_heading(tables, lambda row, _: bool(_columns(row))) or next(plain, None):
        return found
    raise ConvletError(f'{file} needs the heading "file,class_index", and a photo on each line.')


def _columns(heading: Row, prefer_names: bool = False) -> tuple[int, int, bool] | None:
    """Where the files and the classes are, and whether the classes are indices."""
    words = list(map(heading_word, heading))
    file, index, name = (
        next((at for at, word in enumerate(words) if pattern.fullmatch(word)), None)
        for pattern in (_FILE_HEADING, _INDEX_HEADING, _NAME_HEADING)
    )
    column = name if index is None or (prefer_names and name is not None) else index
    return None if file is None or column is None else (file, column, column == index)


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
