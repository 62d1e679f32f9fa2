"""Splits a table's text into rows, as spreadsheets, pandas and people write it."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

Row = list[str]

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 20  # that may stand above a heading
_WHOLE_NUMBER = re.compile(r"([0-9]{1,9})(?:[.,]0*)?")  # spreadsheets and pandas write 3 as 3.0


@dataclass(frozen=True)
class Table:
    """Without empty rows and columns. Cells keep the spaces around them."""

    delimiter: str
    rows: list[Row]
    lines: list[int]  # of the file, on which each row ends
    heading: Row | None = None


def candidate_tables(text: str) -> list[Table]:
    """The text as split by each usual delimiter, except those that leave nothing readable."""
    return [table for each in _DELIMITERS if (table := _split(text, each)).rows]


def with_heading(
    tables: Sequence[Table], is_heading: Callable[[Row, list[Row]], bool]
) -> Table | None:
    """Returns the first table with a heading row. `is_heading` also gets the rows below it."""
    for table in tables:
        for below, row in enumerate(table.rows[:_TITLE_ROWS], 1):
            if is_heading(row, table.rows[below:]):
                return Table(table.delimiter, table.rows[below:], table.lines[below:], row)
    return None


def heading_word(cell: str) -> str:
    """Normalises a heading: "Class_Name" and "class name" both become "classname"."""
    return re.sub(r'[\s_."-]+', "", cell.lower())


def whole_number(cell: str) -> int | None:
    return int(match[1]) if (match := _WHOLE_NUMBER.fullmatch(cell.strip())) else None


def _split(text: str, delimiter: str) -> Table:
    # A quoted cell may follow a space, as in `0, "cat, tabby"`. Other spaces must stay, since
    # they tell a comma within a name from one between cells.
    text = re.sub(rf'(?m)(^|{re.escape(delimiter)}) +(?=")', r"\1", text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter)
    try:
        filled = [(reader.line_num, row) for row in reader if "".join(row).strip()]
    except csv.Error:
        filled = []
    used = {at for _, row in filled for at, cell in enumerate(row) if cell.strip()}
    rows = [[cell for at, cell in enumerate(row) if at in used] for _, row in filled]
    return Table(delimiter, rows, [line for line, _ in filled])
