"""Convlet's own version."""

from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version


@cache
def convlet_version() -> str:
    with suppress(PackageNotFoundError):
        return version("convlet")
    return "unknown"  # run from a source tree
