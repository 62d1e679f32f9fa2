"""Progress of long work, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LOG_SECONDS = 10


@contextmanager
def reporting(first_stage: str) -> Iterator[Callable[[str, int, int], None]]:
    """A bar on a terminal, and elsewhere a line now and then. Call it with stage, done, total."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console, logged = Console(stderr=True), time.monotonic()
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task = bar.add_task(first_stage, total=None)

    def show(stage: str, done: int, total: int) -> None:
        nonlocal logged
        if bar.tasks[0].description != stage:
            bar.reset(task, description=stage)
        bar.update(task, completed=done, total=total)
        if bar.disable and time.monotonic() > logged + LOG_SECONDS:
            logged = time.monotonic()
            print(f"{stage}: {done}/{total}", file=sys.stderr)

    with bar:
        yield show
