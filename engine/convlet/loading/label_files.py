"""Class names, from files as people save them."""

import csv
import json
import re
from collections.abc import Sequence
from pathlib import Path

from convlet.errors import ConvletError
from convlet.formats.class_names import from_json, in_order
from convlet.system.text import read_text

_NUMBERED = re.compile(r'"?(\d{1,9})"?(?:\s*[,;:]\s*|\s+)(\S.*)', re.ASCII)
_SYNSET = re.compile(r"n\d{8}(?:\s*[,;:]\s*|\s+)(\S.*)", re.ASCII)


def read(path: Path) -> tuple[str, ...]:
    text = read_text(path)
    try:
        return parse(text, is_json=path.suffix.lower() == ".json")
    except ConvletError as error:
        raise ConvletError(f"{path}: {error}") from None


def parse(text: str, is_json: bool = False) -> tuple[str, ...]:
    """A name on each line, perhaps after its number or WordNet id; or a JSON list or map."""
    if is_json or re.match(r'\s*(\[\s*["\[]|\{)', text):
        try:
            return from_json(json.loads(text))
        except (ValueError, RecursionError) as error:
            raise ConvletError(f"this is not valid JSON: {error}") from None
    lines = [line.strip() for line in text.strip().split("\n")]
    if lines == [""]:
        raise ConvletError("there are no labels in it. Write one class name on each line.")
    if names := _numbered([row for line in lines if (row := line.rstrip(",;"))]):
        return names
    if "" in lines:
        number = len(text[: -len(text.lstrip())].split("\n")) + lines.index("")
        raise ConvletError(f"line {number} is empty. Remove it, or name that class.")
    return tuple(_unquote(m[1]) if (m := _SYNSET.fullmatch(line)) else line for line in lines)


def dumps(names: Sequence[str]) -> tuple[str, str]:
    """A file name and text that `read` turns into exactly these names."""
    text = "".join(f"{name}\n" for name in names)
    try:
        if all(name.isprintable() for name in names) and parse(text) == tuple(names):
            return "labels.txt", text
    except ConvletError:
        pass
    return "labels.json", json.dumps(list(names), ensure_ascii=False, indent=0) + "\n"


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
    # From zero and nearly complete is a numbering with a mistake, which `in_order` names.
    if numbers == list(range(1, len(pairs) + 1)) or (numbers[0] == 0 and numbers[-1] <= len(pairs)):
        return tuple(in_order(pairs))
    return None


def _unquote(name: str) -> str:
    """Spreadsheets put quotes around a name that has a comma in it."""
    return next(csv.reader([name]))[0] if re.fullmatch(r'"([^"]|""){1,1000}"', name) else name
