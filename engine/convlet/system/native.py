"""The binding to the native library, and the choice of instruction set."""

import itertools
import os
from collections.abc import Callable, Iterator
from importlib import import_module, resources
from typing import Any

from convlet.errors import ConvletError

# CONVLET_LIBRARY lets the tests load a sanitised or cross-compiled build.
LIBRARY = os.environ.get("CONVLET_LIBRARY") or str(resources.files("convlet") / "libconvlet.so")

ffi: Any = import_module("convlet._ffi").ffi
lib: Any = ffi.dlopen(LIBRARY)


def _until_null(entry: Callable[[int], Any]) -> Iterator[Any]:
    return itertools.takewhile(bool, map(entry, itertools.count()))


# An index into ISAS is valid only for this build of the library, so plans store the name.
ISAS = [ffi.string(name).decode() for name in _until_null(lib.convlet_isa_name)]
KERNELS = [ffi.string(name).decode() for name in _until_null(lib.convlet_kernel_name)]
_AVAILABLE = [name for index, name in enumerate(ISAS) if lib.convlet_isa_supported(index)]


def available_isas() -> list[str]:
    """The instruction sets that are in the library and that this CPU runs, slowest first.

    A wheel has every set of its architecture. `make` compiles only those of the building CPU.
    """
    return list(_AVAILABLE)


def isa() -> str:
    """The fastest instruction set, unless CONVLET_ISA names another."""
    name = os.environ.get("CONVLET_ISA") or _AVAILABLE[-1]
    if name not in _AVAILABLE:
        raise ConvletError(
            f"CONVLET_ISA is {name!r}, but the choices for this CPU and this build of Convlet "
            f"are {', '.join(_AVAILABLE)}."
        )
    return name


def isa_index() -> int:
    return ISAS.index(isa())
