"""Class names from label files in JSON, YAML or Python's own notation."""

import ast
import json
import re
from typing import Any

from convlet.errors import ConvletError
from convlet.formats.class_names import from_json
from convlet.labels import tables

_MAX_SLOW_BYTES = 4 << 20  # for YAML and Python, whose parsers take seconds for each megabyte
_NAMES_KEYS = ("names", "labels", "classes", "class_names", "label_names", "categories", "label2id")
_NUMBER = re.compile(r"[0-9]{1,9}")


def from_literal(text: str) -> tuple[str, ...]:
    """JSON, or a list or dict as Python prints it."""
    try:
        return _names(json.loads(text))
    except (ValueError, RecursionError) as error:
        message = f"this is not valid JSON, nor a Python list or dict: {error}"
    try:
        return _names(ast.literal_eval(_bounded(text).strip()))
    except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        raise ConvletError(message) from None


def from_yaml(text: str) -> tuple[str, ...]:
    import yaml

    try:
        # This loader makes nothing but text, lists and maps, so a class named "no" stays one.
        return _names(yaml.load(_bounded(text), yaml.BaseLoader))
    except (RecursionError, yaml.YAMLError) as error:
        raise ConvletError(f"this is not valid YAML: {' '.join(str(error).split())}") from None


def _bounded(text: str) -> str:
    if len(text) > _MAX_SLOW_BYTES:
        raise ConvletError(f"only valid JSON may be over {_MAX_SLOW_BYTES >> 20} MiB")
    return text


def _names(value: Any) -> tuple[str, ...]:
    """The document is the names, or has them under one of the usual keys."""
    if isinstance(value, dict):
        keys = ("id2label",) if "id2label" in value else _NAMES_KEYS
        held = {key: _listed(value[key]) for key in keys if isinstance(value.get(key), list | dict)}
        if len(set(held.values())) > 1:
            raise ConvletError(f"{' and '.join(held)} list different classes. Keep one of them.")
        if held:
            return next(iter(held.values()))
    return _listed(value)


def _listed(value: Any) -> tuple[str, ...]:
    if isinstance(value, set):
        raise ConvletError("a set has no order. Write the names as a list.")
    if isinstance(value, dict):
        return _mapped(value)
    if not isinstance(value, list | tuple) or not value:
        return from_json(value)
    if all(isinstance(item, dict) for item in value):
        return _records(list(value))
    if all(isinstance(item, list | tuple) and int in map(type, item) for item in value):
        return tables.from_rows([list(map(_cell, item)) for item in value], None)
    return from_json([list(item) if isinstance(item, tuple) else item for item in value])


def _mapped(table: dict[Any, Any]) -> tuple[str, ...]:
    numbered = all(_NUMBER.fullmatch(str(key)) for key in table)
    if numbered and table and all(isinstance(item, dict) for item in table.values()):
        return _records([{**item, "index": key} for key, item in table.items()])
    if not numbered and all(_NUMBER.fullmatch(_cell(item)) for item in table.values()):
        return from_json({str(name): int(number) for name, number in table.items()})
    if all(type(key) is int for key in table):  # then the values are names, even if numbers
        table = {str(key): _cell(item) or item for key, item in table.items()}
    return from_json({str(k): list(v) if isinstance(v, tuple) else v for k, v in table.items()})


def _records(records: list[dict[Any, Any]]) -> tuple[str, ...]:
    """They are a table's rows, with its headings as their keys."""
    keys = list(dict.fromkeys(k for record in records for k in record if _cell(record[k])))[:100]
    rows = [[_cell(record.get(key)) for key in keys] for record in records]
    return tables.from_rows(rows, list(map(str, keys)))


def _cell(value: Any) -> str:
    return str(value).encode(errors="replace").decode() if type(value) in (str, int) else ""
