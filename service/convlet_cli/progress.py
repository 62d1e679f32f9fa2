"""The progress bar, on standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from convlet.tools.progress import Progress

DRAW_SECONDS, LOG_SECONDS = 0.1, 10


@contextmanager
def reporting(draw: bool = True, log: bool = True) -> Iterator[Progress]:
    """Draws a bar on a terminal, and elsewhere logs a line now and then.

    It draws only when it is called, since a drawing thread would disturb `tune`'s timings.
    """
    from rich import console, progress

    stderr = console.Console(stderr=True)
    columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
    bar = progress.Progress(
        *columns,
        console=stderr,
        transient=True,
        redirect_stdout=False,
        auto_refresh=False,
        disable=not (draw and stderr.is_terminal),
    )
    task = bar.add_task("", total=None)
    drawn = logged = time.monotonic()

    def show(stage: str, done: int, total: int) -> None:
        nonlocal drawn, logged
        if bar.tasks[0].description != stage:
            bar.reset(task, description=stage, total=total)
        bar.update(task, completed=done, total=total)
        if (now := time.monotonic()) > drawn + DRAW_SECONDS:
            drawn = now
            bar.refresh()
        if log and bar.disable and now > logged + LOG_SECONDS:
            logged = now
            print(f"{stage}: {done}/{total}", file=sys.stderr)

    with bar:
        yield show
