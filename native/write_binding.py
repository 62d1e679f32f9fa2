"""Writes cffi's out-of-line ABI module for the headers, so that no C is parsed at run time."""

import re
import sys
from pathlib import Path

from cffi import FFI


def declarations(header: Path) -> str:
    """The header with its own includes in place, and other preprocessor lines dropped."""
    text = re.sub(
        r'^#include "(.+)"$',
        lambda found: declarations(header.with_name(found[1])),
        header.read_text(),
        flags=re.MULTILINE,
    )
    return re.sub(r"^#.*$", "", text, flags=re.MULTILINE)


if __name__ == "__main__":
    ffi = FFI()
    ffi.cdef(declarations(Path(__file__).parent / "include" / "convlet.h"))
    ffi.set_source("convlet._ffi", None)
    ffi.emit_python_code(sys.argv[1])
