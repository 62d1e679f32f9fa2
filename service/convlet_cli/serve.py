"""`convlet serve`."""

from pathlib import Path
from typing import Annotated

import typer

from convlet.loading.options import DEFAULT_MODEL, LoadOptions
from convlet_cli import options
from convlet_cli.options import MODEL_HELP


@options.with_load_flags()
def command(
    model: Annotated[
        list[str] | None,
        typer.Option(
            "--model", metavar="MODEL", help=f"{MODEL_HELP} Repeatable. Default: {DEFAULT_MODEL}."
        ),
    ] = None,
    models: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Serve every DIR/<id>/model.toml, and follow changes."),
    ] = None,
    host: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Default: 127.0.0.1. Other machines need 0.0.0.0."),
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help="Default: 8000.")
    ] = None,
    grpc_port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, metavar="N", help="Also serve gRPC. Needs the extra grpc."),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Default: one for each usable core.")
    ] = None,
    *,
    load_options: LoadOptions,
) -> None:
    """Serve models over HTTP.

    Each option is also a CONVLET_* variable, as are the limits, the API key and TLS.
    """
    from convlet_service.server import serve
    from convlet_service.settings import Settings

    where = {"host": host, "port": port, "grpc_port": grpc_port, "workers": workers}
    serve(Settings.read(model=model or None, models=models, **where, **load_options.given()))
