"""What `classify` and `embed` share: running many photos, with progress and per-photo errors."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from convlet.loading.options import LoadOptions
from convlet.tools.progress import Progress, tracked
from convlet_cli import options
from convlet_cli.terminal import print_error

if TYPE_CHECKING:
    from convlet.backends.interface import Result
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
    """A command's model and photos."""

    def __init__(
        self, images: list[str], model: str, threads: int | None, load_options: LoadOptions
    ) -> None:
        from convlet.loading.prepare import prepare
        from convlet.runner import Runner
        from convlet.tools.bulk import expand

        self.names = expand(images)
        self.runner, self._threads = Runner(prepare(model, load_options)), threads
        self.failed = False

    def results(
        self, finish: Callable[["Result"], T], stage: str, progress: Progress
    ) -> Iterator[tuple[str, "T | Unreadable"]]:
        """Yields each photo's name and result in order, and prints each error as it occurs."""
        from convlet.tools.bulk import run_files
        from convlet.tools.photos import Unreadable

        results = run_files(self.runner, self.names, self._threads, finish)
        for name, result in tracked(results, len(self.names), stage, progress):
            if isinstance(result, Unreadable):
                self.failed = True
                named = result.file in result.error and name != "-"
                print_error(result.error if named else f"{name}: {result.error}")
            yield name, result
