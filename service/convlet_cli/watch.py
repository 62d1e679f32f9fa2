"""`convlet watch`."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from convlet.errors import ConvletError
from convlet.system.packages import install_command

_EXTRA = ("av", "httpx2", "paho", "tomlkit")


def command(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="Holds watch.toml, the models and the photos.")
    ],
    camera: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=SOURCE",
            help="Adds a camera to watch.toml: an http:// or rtsp:// address, /dev/video0, a video "
            "or a folder of photos. Repeatable.",
        ),
    ] = None,
    host: Annotated[
        str,
        typer.Option(
            metavar="ADDRESS", help="Of the page. Other machines need 0.0.0.0 and CONVLET_API_KEY."
        ),
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="Of the page.")] = 8001,
) -> None:
    """Turn cameras into sensors for MQTT and Home Assistant, and teach them on a web page."""
    if not all(map(find_spec, _EXTRA)):
        raise ConvletError(
            f"this command needs the watch extra. Run: {install_command('convlet[watch]')}"
        )
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or NumPy starts a thread for each core
    from convlet_watch.program import watch

    watch(folder, camera or [], host, port)
