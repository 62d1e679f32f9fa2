"""Reading the small text files that people write: manifests, labels and configurations."""

import codecs
from pathlib import Path

from convlet.errors import ConvletError

MAX_BYTES = 64 << 20


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 with its byte-order mark as Windows writes it. Lines end in "\\n"."""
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
