"""`convlet rollback`: brings back a model that was replaced."""

from typing import Annotated

import typer

from convlet_cli.history import Folder
from convlet_cli.terminal import print_lines

Wanted = Annotated[
    str | None,
    typer.Argument(
        metavar="VERSION",
        help="A number or a version from `convlet history`. Default: the last one replaced.",
        show_default=False,
    ),
]


def command(folder: Folder, version: Wanted = None) -> None:
    """Bring back a replaced version of a model folder. The one in use is kept."""
    from convlet.tools.folders.history import roll_back

    restored, notes = roll_back(folder, version)
    print_lines(f"Brought back version {restored.version} of {folder}.", *notes)
