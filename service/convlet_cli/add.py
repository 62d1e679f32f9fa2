"""`convlet add`"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from convlet_cli import options


def command(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=options.MODEL_HELP)],
    models: Annotated[Path, typer.Option(metavar="DIR", help="The folder of models to add to.")],
    name: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="Default: the source's name.")
    ] = None,
    preset: options.Preset = None,
    labels: options.Labels = None,
    weights: options.Weights = None,
    size: options.Size = None,
    device: options.Device = None,
) -> None:
    """Write a model folder, and check that it loads."""
    from convlet.loading import folder, manifest
    from convlet.loading.source import locate

    found = locate(source, **options.model_options(preset, labels, weights, size, device))
    path = folder.add(found, models, name) / manifest.FILE_NAME
    print(f"Wrote {path}:\n\n{path.read_text(encoding='utf-8')}")
    print(f"Serve it with: convlet serve --models {shlex.quote(str(models))}")
