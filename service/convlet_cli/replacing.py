"""The flags of the commands that write a model folder, for when one is there already."""

import inspect
from collections.abc import Callable
from typing import Annotated

import typer

from convlet.tools.folders.terms import Replacing
from convlet_cli.options import Command, with_flags

Force = Annotated[
    bool, typer.Option("--force", help="Replace the model folder, and keep the old one hidden.")
]


def _replacing(*, force: Force = False) -> Replacing:
    return Replacing(force)


def with_replace_flags() -> Callable[[Command], Command]:
    """Gives a command these flags, and hands it their values as `replacing`."""
    flags = list(inspect.signature(_replacing).parameters.values())
    return with_flags("replacing", flags, lambda values: _replacing(**values))
