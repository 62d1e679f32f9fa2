"""`convlet history`: the version of a model that is in use, and those that it replaced."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from convlet_cli import options
from convlet_cli.terminal import print_columns, print_error

if TYPE_CHECKING:
    from convlet.tools.folders.history import Version

Folder = Annotated[Path, typer.Argument(metavar="FOLDER", help="A model folder.")]

COLUMNS = ("date", "by", "base", "unknown", "photos", "accuracy")  # keys of [made]


def command(folder: Folder, as_json: options.Json = False) -> None:
    """List a model folder's versions: the one in use, and those that it replaced."""
    from convlet.tools.folders.history import history

    versions = history(folder)
    if as_json:
        print(json.dumps(list(map(asdict, versions)), indent=2, default=str))
        return
    keys = [key for key in COLUMNS if any(key in each.made for each in versions)]
    print_columns(
        ("Number", "Version", *map(str.capitalize, keys)),
        *(
            (str(each.number or "in use"), each.version or "-", *(_cell(each, k) for k in keys))
            for each in versions
        ),
    )
    for each in versions:
        if each.error:
            print_error(f"{each.path} does not load: {each.error}", "warning")


def _cell(version: "Version", key: str) -> str:
    match version.made.get(key, "-"):
        case bool(value):
            return "yes" if value else "no"
        case float(value) if key == "accuracy":
            return f"{value:.1%}"
        case value:
            return str(value)
