"""`convlet add`"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from convlet.loading.options import LoadOptions
from convlet_cli import options
from convlet_cli.terminal import print_lines


@options.with_load_flags()
def command(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=options.MODEL_HELP)],
    models: Annotated[Path, typer.Option(metavar="DIR", help="The folder of models to add to.")],
    name: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="Default: the source's name.")
    ] = None,
    *,
    load_options: LoadOptions,
) -> None:
    """Write a model folder, and check that it loads."""
    from convlet.loading import folder, manifest
    from convlet.loading.source import locate

    found = locate(source, load_options)
    path = folder.add(found, models, name) / manifest.FILE_NAME
    print_lines(f"Wrote {path}:", "", *path.read_text(encoding="utf-8").split("\n"))
    print_lines(f"Serve it with: convlet serve --models {shlex.quote(str(models))}")
