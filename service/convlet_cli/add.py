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
    force: Annotated[
        bool, typer.Option("--force", help="Replace a model of that id, and keep it hidden.")
    ] = False,
    *,
    load_options: LoadOptions,
) -> None:
    """Write a model folder, and check that it loads."""
    from convlet.loading import folder, manifest
    from convlet.loading.source import locate

    if name and folder.is_kept(Path(source)) and not load_options.given():
        written = folder.restore(Path(source), models / name, force)
    else:
        written = folder.add(locate(source, load_options), models, name, force)
    path = written / manifest.FILE_NAME
    print_lines(f"Wrote {path}:", "", *path.read_text(encoding="utf-8").split("\n"))
    if written.undo:
        print_lines(f"Bring back the model that it replaced with: {written.undo}")
    print_lines(f"Serve it with: convlet serve --models {shlex.quote(str(models))}")
