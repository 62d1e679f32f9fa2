"""Class names from the lists and maps that configurations and metadata keep them in."""

import re
from typing import Any

from convlet.errors import ConvletError


def from_json(value: Any) -> tuple[str, ...]:
    """A list of names, a map from number to name or the reverse, or a hub's config.json."""
    if isinstance(value, dict):
        value = value.get("id2label", value)
    if isinstance(value, dict):
        pairs = list(value.items())
        if all(type(number) is int for _, number in pairs):
            pairs = [(str(number), name) for name, number in pairs]
        if not all(re.fullmatch(r"[0-9]{1,9}", number) for number, _ in pairs):
            raise ConvletError("a JSON map must go from class numbers to names, or the reverse")
        value = in_order([(int(number), name) for number, name in pairs])
    if isinstance(value, list) and value:
        # Keras lists each class as [WordNet id, name].
        names = [name[-1] if isinstance(name, list) and name else name for name in value]
        if all(type(name) in (str, int) for name in names):
            return tuple(str(name).encode(errors="replace").decode() for name in names)
    raise ConvletError("expected a JSON list of class names, or a map from numbers to names")


def in_order(pairs: list[tuple[int, Any]]) -> list[Any]:
    """Numbers may count from zero or from one."""
    names = dict(pairs)
    first = 0 if 0 in names else 1
    for number in range(first, first + len(pairs)):
        if number not in names:
            raise ConvletError(f"class {number} has no name. Number the classes without gaps.")
    return [names[number] for number in sorted(names)]
