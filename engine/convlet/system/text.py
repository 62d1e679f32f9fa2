"""Reads users' text files, such as manifests and labels, and makes their text safe to print."""

import codecs
import re
from decimal import Decimal
from pathlib import Path

from convlet.errors import ConvletError

MAX_BYTES = 64 << 20

# Controls, line separators, marks that reorder a line, and a file name's bytes that are not text.
# `str.isprintable` would reject too much: Persian and emoji need their joiners.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text as one line, with terminal control characters escaped as Python escapes them."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def plain_number(value: float, digits: int) -> str:
    """Rounds to `digits` significant digits, but keeps every whole digit and has no exponent."""
    if abs(value) >= 10**digits:
        return f"{value:.0f}"
    return format(Decimal(f"{value:.{digits}g}"), "f")


def read_text(path: Path) -> str:
    """Reads UTF-8, or UTF-16 with a byte-order mark as Windows writes it. Lines end in "\\n"."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConvletError(f"cannot read {path}: {error.strerror}") from None
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        raise ConvletError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(data) > MAX_BYTES or "\0" in text:
        raise ConvletError(f"{path} is not a text file of at most {MAX_BYTES >> 20} MiB")
    return text.replace("\r\n", "\n").replace("\r", "\n")
