"""Runs a model on the files and folders of a command line, on all cores and in order."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path
from typing import TypeVar

from convlet.backends.interface import Result
from convlet.errors import ConvletError
from convlet.loading.info import CannotClassify
from convlet.runner import Runner
from convlet.system.cores import usable_cores
from convlet.tools.photos import Unreadable, list_photos, map_on_cores

T = TypeVar("T")


def expand(names: Sequence[str]) -> list[str]:
    """Replaces each folder by the photos in it and below it. Other names stay as they are."""
    expanded: list[str] = []
    for name in names:
        expanded += map(str, list_photos(Path(name))) if os.path.isdir(name) else [name]
    return expanded


def run_files(
    runner: Runner, names: Sequence[str], threads: int | None, finish: Callable[[Result], T]
) -> Iterator[tuple[str, T | Unreadable]]:
    """Yields each name with `finish` applied to its result. "-" is standard input.

    With `threads`, photos run one at a time. Without, each core takes a group of them, and a single
    photo gets all cores. A bad photo yields `Unreadable`, and the rest go on.
    """
    cores, parallel = usable_cores(), threads is None and len(names) > 1

    def run(group: Sequence[str]) -> list[T | Unreadable]:
        try:
            xs = [runner.tensor(sys.stdin.buffer.read() if n == "-" else n) for n in group]
            results = runner.run_many(xs, 1 if parallel else threads or cores, "features")
            return list(map(finish, results))
        except CannotClassify:
            raise
        except ConvletError as error:
            if len(group) == 1:
                return [Unreadable(group[0], str(error))]
        return [result for name in group for result in run([name])]

    # A pipe is read in this thread, where Ctrl-C can end the wait.
    for in_pool, consecutive in groupby(
        names, lambda n: parallel and n != "-" and os.path.isfile(n)
    ):
        files = list(consecutive)
        size = min(runner.group, -(-len(files) // cores)) if in_pool else 1
        groups = [files[at : at + size] for at in range(0, len(files), size)]
        results = map_on_cores(run, groups) if in_pool else map(run, groups)
        yield from zip(files, chain.from_iterable(results), strict=True)
