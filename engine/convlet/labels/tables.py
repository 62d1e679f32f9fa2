"""Class names from a table: which column has the names, and which the class numbers."""

import re
from collections.abc import Sequence

from convlet.errors import ConvletError
from convlet.formats.class_names import in_order
from convlet.labels.rows import (
    Row,
    Table,
    candidate_tables,
    heading_word,
    whole_number,
    with_heading,
)

Rows = list[Row]

_IDENTIFIER = re.compile(r"n[0-9]+|/[mg]/\w+|[0-9.,-]+")  # WordNet's, Freebase's, or any figure
_COUNTED = re.compile(r"^n?[0-9]+[.):]?\s|[\s:=][0-9]+$")
_NUMBER_HEADING = re.compile(r"(class|label|category)?(index|idx|id|number|num|no|nr)|#")
# From the surest sign of the names to the weakest.
_NAME_HEADINGS = tuple(
    map(re.compile, (r"(class|label|category)?names?", r"label|class|category", r"\w+name"))
)


def parse(text: str, is_csv: bool) -> tuple[str, ...] | None:
    """None unless it is plainly a table: "tench, Tinca tinca" is one name."""
    tables = candidate_tables(text)
    if headed := with_heading(tables, _is_heading):
        return from_rows(headed.rows, headed.heading)
    for rows in (table.rows for table in tables):
        # In "0,cat, tabby" the second comma is part of the name.
        prose = any(
            cell[:1] == " " and not cell.strip().isdigit() for row in rows for cell in row[1:]
        )
        if len(rows) > 1 and len(rows[0]) > 1 and _is_even(rows) and not prose:
            columns = _numbers(rows).values()
            if any(0 in numbers or _is_numbering(numbers) for numbers in columns):
                return from_rows(rows, None)
            _check_last_column(rows)
            if is_csv:
                return from_rows(rows, None)
        elif not prose:
            _check_last_column(rows)
    return _one_column(tables, text) if is_csv and tables else None


def _one_column(tables: list[Table], text: str) -> tuple[str, ...] | None:
    """The names of a table that is one column, perhaps under a heading, or one row."""
    rows = max(tables, key=lambda t: text.count(t.delimiter) * (t.delimiter != "|")).rows
    # Lines such as "0 ant" or "ant: 0" have their numbers in the same cell.
    if (len(rows) > 1 and any(len(row) > 1 for row in rows)) or all(
        _COUNTED.search(r[0]) for r in rows
    ):
        return None
    names = tuple(cell.strip() for row in rows for cell in row)
    return (names[1:] if len(rows) > 1 and _is_name_heading(names[0]) else names) or None


def _check_last_column(rows: Rows) -> None:
    """Rejects rows such as "fly,2" if one lacks its number, so that they are not read as names."""
    numbered = [len(row) > 1 and _is_number(row[-1]) for row in rows]
    numbers = {row[-1].strip() for row, yes in zip(rows, numbered, strict=True) if yes}
    if len(numbers) >= max(2, len(rows) / 2) and numbers & {"0", "1"} and not all(numbered):
        flawed = ",".join(rows[numbered.index(False)])
        raise ConvletError(
            f"the row {flawed!r:.60} has no class number. Give it one, or remove it."
        )


def _is_name_heading(cell: str) -> bool:
    return any(heading.fullmatch(heading_word(cell)) for heading in _NAME_HEADINGS[:2])


def from_rows(rows: Rows, heading: Sequence[str] | None) -> tuple[str, ...]:
    if not _is_even(rows):
        raise ConvletError("its entries differ in length. Give each class a number and a name.")
    words = list(map(heading_word, heading)) if heading is not None else [""] * len(rows[0])
    numbers = _numbers(rows)
    column = _name_column(rows, words, numbers)
    numbers.pop(column, None)
    names = [row[column].strip() for row in rows]
    if "" in names:
        raise ConvletError(f"entry {names.index('') + 1} has no name. Name that class.")
    # A numeric column is taken for class numbers unless its heading says otherwise ("photos").
    chosen = [n for at, n in numbers.items() if _is_numbering(n)] or [
        n for at, n in numbers.items() if not words[at] or _NUMBER_HEADING.fullmatch(words[at])
    ]
    for at, word in enumerate(words):
        if _NUMBER_HEADING.fullmatch(word) and at not in numbers and not chosen:
            _check_no_numbers(rows, at)
    orders = {tuple(in_order(list(zip(n, names, strict=True)))) for n in chosen}
    if len(orders) > 1:
        raise ConvletError("two of its columns could be the class numbers. Keep only one of them.")
    return orders.pop() if orders else tuple(names)


def _name_column(rows: Rows, words: Sequence[str], numbers: dict[int, list[int]]) -> int:
    texts = [
        at
        for at in range(len(words))
        if not all(_IDENTIFIER.fullmatch(row[at].strip()) for row in rows)
    ]
    named = (
        [at for at in texts or range(len(words)) if heading.fullmatch(words[at])]
        for heading in _NAME_HEADINGS
    )
    found = next(
        filter(None, named), texts or [at for at in range(len(words)) if at not in numbers]
    )
    if not found and len(words) == 2 and _is_numbering(numbers[0]):
        found = [1]  # names that are numbers, such as speed limits
    if len(found) != 1:
        raise ConvletError(
            'it is not clear which column has the class names. Head that one "name".'
        )
    return found[0]


def _check_no_numbers(rows: Rows, column: int) -> None:
    """Rejects a class number column with a bad cell, since row order is no safe substitute."""
    cells = [row[column].strip() for row in rows]
    if any(map(_is_number, cells)):
        bad = next(cell for cell in cells if not _is_number(cell))
        raise ConvletError(f"{bad!r:.40} is not a class number. Number the classes from 0.")


def _numbers(rows: Rows) -> dict[int, list[int]]:
    """The columns of whole numbers, by position."""
    columns = (
        [number for number in map(whole_number, cells) if number is not None]
        for cells in zip(*rows, strict=True)
    )
    return {at: numbers for at, numbers in enumerate(columns) if len(numbers) == len(rows)}


def _is_number(cell: str) -> bool:
    return whole_number(cell) is not None


def _is_numbering(numbers: list[int]) -> bool:
    return sorted(numbers) in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))


def _is_even(rows: Rows) -> bool:
    return len(set(map(len, rows))) == 1


def _is_heading(row: Row, body: Rows) -> bool:
    known = any(_is_name_heading(c) or _NUMBER_HEADING.fullmatch(heading_word(c)) for c in row)
    fits = len(row) > 1 and bool(body) and _is_even([row, *body])
    return known and fits and not any(map(_is_number, row))
