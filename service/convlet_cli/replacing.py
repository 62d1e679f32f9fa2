"""The flags of the commands that write a model folder, for when one is there already."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from convlet.tools.folders.terms import Replacing
from convlet_cli.options import Command, with_flags

Force = Annotated[
    bool, typer.Option("--force", help="Replace the model folder, and keep the old one hidden.")
]
Check = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="With --force: the old model stays if the new one is clearly worse on these labelled "
        "photos.",
    ),
]
Keep = Annotated[
    int | None,
    typer.Option(min=0, metavar="N", help="With --force: keep only the last N replaced versions."),
]


def _replacing(*, force: Force = False, check: Check = None, keep: Keep = None) -> Replacing:
    return Replacing(force, check, keep)


def with_replace_flags() -> Callable[[Command], Command]:
    """Gives a command these flags, and hands it their values as `replacing`."""
    flags = list(inspect.signature(_replacing).parameters.values())
    return with_flags("replacing", flags, lambda values: _replacing(**values))
