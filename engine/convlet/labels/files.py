"""Reads and writes label files, in the many forms that people save them in."""

import csv
import functools
import json
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeAlias

from convlet.errors import ConvletError
from convlet.formats.class_names import in_order
from convlet.labels import records, tables
from convlet.system.text import read_text

_NUMBERED = re.compile(r'"?(\d{1,9})"?(?:\s*[,;:]\s*|\s+)(\S.*)', re.ASCII)
_SYNSET = re.compile(r"n\d{8}(?:\s*[,;:]\s*|\s+)(\S.*)", re.ASCII)
_LISTED = re.compile(r"(\d{1,9})[.)]\s+(\S.*)", re.ASCII)
# A number that may belong to the name: "2 fingers", "2. floor" or "2,5 l", but not "2,fingers".
_MAYBE_COUNT = re.compile(r"(\d{1,9})(?:[.)]? +|,(?=\d+ ))([^\s,;:].*)", re.ASCII)
_RARE_REPEATS = 0.02  # of the names. ImageNet has two cranes and two maillots
_NUMBER_LAST = re.compile(r"(.*[^\s:=])(\s?[:=]\s*|\s+)(\d{1,9})", re.ASCII)
_JSON = re.compile(r'\s*(\[\s*["\[]|\{)')
_LITERAL = re.compile(r"""\s*(?:\w+ ?= ?)?(\{|[\[(]\s*(?:["'\[({]|\d+,))""")


# The first release knew fewer forms, so a "1. ant" or "fly,2" that it wrote is a whole name. The
# last mode is for a file of unknown origin: it is a table only if that reorders the classes.
Reading: TypeAlias = Literal["any form", "whole lines", "whole lines or a table"]


def read(path: Path, reading: Reading = "any form") -> tuple[str, ...]:
    text = read_text(path)
    try:
        if reading == "any form" or (reading != "whole lines" and _reorders_classes(text)):
            return parse(text, path.suffix.lower())
        return _whole_lines(path, text)
    except ConvletError as error:
        raise ConvletError(f"{path}: {error}") from None


def _reorders_classes(text: str) -> bool:
    """Whether the text parses as a table whose classes are not in the order of its lines."""
    with suppress(ConvletError):
        return not all(name in line for name, line in zip(parse(text), _plain(text), strict=False))
    return False


@functools.lru_cache(maxsize=16)  # one warning is enough
def _whole_lines(path: Path, text: str) -> tuple[str, ...]:
    """Reads each line as a whole name, and warns if the text looks like a pasted table."""
    lines = _plain(text)
    if _reorders_classes(text):
        logging.getLogger("convlet").warning(
            "%s looks like a table, but this folder is from an earlier release, in which each "
            "line is a whole name: class 0 is %.60r. If it is a table, give the file another "
            "name, also in model.toml.",
            path,
            lines[0],
        )
    return lines


def parse(text: str, suffix: str = "") -> tuple[str, ...]:
    """Any of the forms in docs/models.md."""
    if not text.strip():
        return _plain(text)
    if literal := _LITERAL.match(text):
        return records.from_literal(text[literal.start(1) :])
    if suffix == ".json":
        return records.from_literal(text)
    if suffix in (".yaml", ".yml") or re.search(r"(?m)^names:[ ]*(\[|$)", text):
        return records.from_yaml(text)
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if _are_counts(lines):
        return tuple(lines)
    table = tables.parse(text, is_csv=suffix in (".csv", ".tsv"))
    return table or _listed(lines) or _number_last(lines) or tuple(map(_unquote, _plain(text)))


def _plain(text: str) -> tuple[str, ...]:
    """JSON, or a name on each line, perhaps after its number or WordNet id."""
    if _JSON.match(text):
        return records.from_literal(text)
    lines = [line.strip() for line in text.strip().split("\n")]
    if lines == [""]:
        raise ConvletError("there are no labels in it. Write one class name on each line.")
    rows = [row for line in lines if (row := line.rstrip(",;"))]
    if not _are_counts(lines) and (names := _numbered(rows)):
        return names
    if "" in lines:
        number = len(text[: -len(text.lstrip())].split("\n")) + lines.index("")
        raise ConvletError(f"line {number} is empty. Remove it, or name that class.")
    return tuple(_unquote(m[1]) if (m := _SYNSET.fullmatch(line)) else line for line in lines)


def fit(names: int, outputs: int) -> bool:
    """Whether this many names suit this many outputs. One output may stand for two classes."""
    return names == outputs or (names, outputs) == (2, 1)


def dumps(names: Sequence[str]) -> tuple[str, str]:
    """A file name and text that `read` turns into exactly these names."""
    text = "".join(f"{name}\n" for name in names)
    try:
        if all(name.isprintable() for name in names) and parse(text) == tuple(names):
            return "labels.txt", text
    except ConvletError:
        pass
    return "labels.json", json.dumps(list(names), ensure_ascii=False, indent=0) + "\n"


def _are_counts(lines: list[str]) -> bool:
    """Whether the lines are names such as "2 fingers", which only their numbers tell apart."""
    matches = [match for line in lines if (match := _MAYBE_COUNT.fullmatch(line))]
    numbers, names = [int(match[1]) for match in matches], {match[2] for match in matches}
    if len(matches) < len(lines) or len(lines) - len(names) <= _RARE_REPEATS * len(lines):
        return False
    first = min(numbers)
    numbering = first <= 1 and sorted(numbers) == list(range(first, first + len(numbers)))
    # Training sorts class folders alphabetically, so 10 comes before 2.
    if numbering and len(names) > 1 and numbers != sorted(numbers) and lines != sorted(lines):
        raise ConvletError(_ambiguous(lines[0]))
    return True


def _numbered(lines: list[str]) -> tuple[str, ...] | None:
    """The names, if the lines have class numbers. Names such as "50 km/h" are not numbered."""
    header = len(lines) > 2 and re.fullmatch(r"\D+[,;\t]\D+", lines[0])
    matches = [_NUMBERED.fullmatch(line) for line in (lines[1:] if header else lines)]
    pairs = [(int(match[1]), _unquote(match[2])) for match in matches if match]
    numbers = sorted(number for number, _ in pairs)
    if not pairs or len(pairs) < len(matches):
        return None
    if len(pairs) > 1 and len({name for _, name in pairs}) == 1:
        return None  # without its number, "1 star" would be no different from "2 star"
    # Numbers that start at zero but have a gap are a mistake, which `in_order` reports.
    if numbers == list(range(1, len(pairs) + 1)) or (numbers[0] == 0 and numbers[-1] <= len(pairs)):
        return tuple(in_order(pairs))
    return None


def _listed(lines: list[str]) -> tuple[str, ...] | None:
    """The names of a list such as "1. ant", as people type it."""
    matches = [match for line in lines if (match := _LISTED.fullmatch(line))]
    numbers, names = [int(match[1]) for match in matches], tuple(match[2] for match in matches)
    if len(matches) < len(lines) or len(set(names)) < 2 or min(numbers) > 1:
        return None
    if numbers != list(range(numbers[0], numbers[0] + len(names))):
        # Training sorts class folders alphabetically, so 10 comes before 2.
        raise ConvletError(_ambiguous(lines[0]))
    return names


def _number_last(lines: list[str]) -> tuple[str, ...] | None:
    """The names of lines such as "ant: 0". After a mere space, the number may be part of a name."""
    matches = [match for line in lines if (match := _NUMBER_LAST.fullmatch(line[:1000]))]
    numbers, names = [int(match[3]) for match in matches], [match[1] for match in matches]
    if len(matches) < len(lines) or len(set(names)) < max(len(names), 2) or min(numbers) > 1:
        return None
    if all(match[2].strip() for match in matches) and not any(map(str.isdigit, names)):
        return tuple(in_order(list(zip(numbers, names, strict=True))))
    if sorted(numbers) == list(range(len(numbers))) != numbers and not _numbered(lines):
        raise ConvletError(_ambiguous(lines[0]))
    return None


def _ambiguous(line: str) -> str:
    return (
        f"the number in {line!r:.60} may be the class's or part of its name, and the lines are not "
        'in the order of the numbers. Write lines such as "0,name", or a JSON list.'
    )


def _unquote(name: str) -> str:
    """Spreadsheets put quotes around a name that has a comma in it."""
    return next(csv.reader([name]))[0] if re.fullmatch(r'"([^"]|""){1,1000}"', name) else name
