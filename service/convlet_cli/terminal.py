"""Terminal output. Names from models and files are untrusted, so control codes are escaped."""

import sys

from convlet.system.text import printable


def print_lines(*lines: str) -> None:
    print(*map(printable, lines), sep="\n")


def print_columns(*rows: tuple[str, ...]) -> None:
    """Never wraps or shortens a name, so that it can be searched for and copied."""
    cells = [tuple(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def print_error(message: str, kind: str = "error") -> None:
    """One line on standard error."""
    print(f"{kind}:", printable(" ".join(message.splitlines())), file=sys.stderr)
