"""What a value may be, for the keys of model.toml and the options that share their names."""

import json
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from convlet.errors import ConvletError
from convlet.image import BadRegion, Box


class Rule(NamedTuple):
    accepts: Callable[[Any], bool]
    expected: str

    def check(self, name: str, value: object) -> None:
        if not self.accepts(value):
            found = json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
            raise ConvletError(f"{name} is {found:.100}, but must be {self.expected}")


def one_of(*choices: str) -> Rule:
    expected = "one of " + ", ".join(map(json.dumps, choices))
    return Rule(lambda v: isinstance(v, str) and v in choices, expected)


def is_name(value: Any) -> bool:
    """A word or a path."""
    name = os.fspath(value) if isinstance(value, os.PathLike) else value
    return isinstance(name, str) and bool(name) and "\0" not in name


def is_word(value: Any) -> bool:
    return isinstance(value, str) and is_name(value)


def is_box(value: Any) -> bool:
    try:
        return bool(Box.of(value))
    except BadRegion:
        return False


def is_length(value: Any) -> bool:
    return type(value) is int and 1 <= value <= 1 << 14


def is_size(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and all(map(is_length, value))


def is_frame(value: Any) -> bool:
    sides = value if isinstance(value, list | tuple) else ()
    return len(sides) == 2 and all(type(side) is int and 1 <= side <= 1 << 20 for side in sides)


def is_resize(value: Any) -> bool:
    return one_of("stretch", "fill", "pad").accepts(value) or is_length(value) or is_size(value)


def per_channel(low: float, expected: str) -> Rule:
    def accepts(value: Any) -> bool:
        values = value if isinstance(value, list | tuple) else [value]
        return len(values) in (1, 3) and all(
            type(v) in (int, float) and low < v < 1e30 for v in values
        )

    return Rule(accepts, f"{expected} in pixel units, or a list with one for each channel")
