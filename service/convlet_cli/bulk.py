"""What `classify` and `embed` share: many photos, progress, and errors that stop nothing."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

import convlet
from convlet.loading.options import LoadOptions
from convlet.tools.progress import Progress, tracked
from convlet_cli import options
from convlet_cli.terminal import print_error

if TYPE_CHECKING:
    from convlet.tools.photos import Unreadable

T = TypeVar("T")
Images = Annotated[
    list[str],
    typer.Argument(metavar="IMAGE", help="Image files, folders, or - for standard input."),
]
Model = Annotated[str, typer.Option("--model", metavar="MODEL", help=options.MODEL_HELP)]
Threads = Annotated[
    int | None,
    typer.Option(
        min=1, metavar="N", help="Take one image at a time, on N threads. Default: use all cores."
    ),
]


class Bulk:
    """Several photos get a core each, and a lone one gets them all."""

    def __init__(
        self, images: list[str], model: str, threads: int | None, load_options: LoadOptions
    ) -> None:
        from convlet.loading.source import locate
        from convlet.tools.bulk import expand

        self.names = expand(images)
        self._parallel = threads is None and len(self.names) > 1
        self.model = convlet.Model(locate(model, load_options), 1 if self._parallel else threads)
        self.failed = False

    def results(
        self, work: Callable[[str | Path | bytes], T], stage: str, progress: Progress
    ) -> Iterator[tuple[str, "T | Unreadable"]]:
        """In order. Each error is printed at once."""
        from convlet.tools.bulk import work_through
        from convlet.tools.photos import Unreadable

        results = work_through(work, self.names, self._parallel)
        for name, result in tracked(results, len(self.names), stage, progress):
            if isinstance(result, Unreadable):
                self.failed = True
                named = result.file in result.error and name != "-"
                print_error(result.error if named else f"{name}: {result.error}")
            yield name, result
