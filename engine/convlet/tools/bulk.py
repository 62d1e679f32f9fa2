"""Works through the files and folders of a command line, on all cores and in order."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import TypeVar

from convlet.errors import ConvletError
from convlet.loading.info import CannotClassify
from convlet.tools.photos import Unreadable, list_photos, map_photos

T = TypeVar("T")


def expand(names: Sequence[str]) -> list[str]:
    """Each folder gives way to the photos in it and below it. Other names stay as they are."""
    expanded: list[str] = []
    for name in names:
        expanded += map(str, list_photos(Path(name))) if os.path.isdir(name) else [name]
    return expanded


def work_through(
    work: Callable[[str | Path | bytes], T], names: Sequence[str], parallel: bool
) -> Iterator[tuple[str, T | Unreadable]]:
    """Each name with its result. "-" is standard input. A bad photo stops nothing."""

    def attempt(name: str | Path) -> T | Unreadable:
        try:
            return work(sys.stdin.buffer.read() if name == "-" else name)
        except CannotClassify:
            raise
        except ConvletError as error:
            return Unreadable(str(name), str(error))

    # A pipe is read in this thread, where Ctrl-C can end the wait.
    for in_pool, group in groupby(names, lambda n: parallel and n != "-" and os.path.isfile(n)):
        run = list(group)
        results = map_photos(attempt, map(Path, run)) if in_pool else map(attempt, run)
        yield from zip(run, results, strict=True)
