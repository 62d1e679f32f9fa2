"""The short-lived process that compiles or downloads one model.

If a model file crashes its parser or exhausts memory, only this process is lost.
"""

import os
from dataclasses import replace

from convlet.errors import ConvletError, NotDownloaded
from convlet.loading.prepare import prepare
from convlet.loading.source import locate
from convlet_service import system
from convlet_service.ipc.messages import (
    Compile,
    Compiled,
    Download,
    Downloaded,
    Failed,
    NeedsDownload,
)
from convlet_service.ipc.wire import FrontEndConnection, Packet


def answer(order: Compile | Download) -> Packet:
    os.environ.update(order.network or {})
    try:
        if isinstance(order, Download):
            locate(order.name, order.options)
            return Packet(Downloaded())
        return _compile(order)
    except (ConvletError, OSError) as error:
        if order.network is None and isinstance(error, NotDownloaded):
            return Packet(NeedsDownload())
        message = str(error)
    except Exception as error:
        message = f"loading the model failed with {error!r:.500}"
    return Packet(Failed("not_ready", _text(message)))


def _compile(order: Compile) -> Packet:
    prepared = prepare(order.name, order.options, download=order.network is not None)
    if not prepared.recipe.preprocess:  # without labels it still serves embeddings
        prepared.recipe.require()
    files = tuple(file for file in prepared.files if file == _text(file))
    info = replace(prepared.info, id=_text(prepared.id), files=files)
    return Packet(Compiled(info), descriptors=[os.dup(prepared.plan.descriptor)])


def _text(name: str) -> str:
    """Makes a path safe for JSON, by replacing any bytes that are not UTF-8."""
    return name.encode(errors="replace").decode()


if __name__ == "__main__":
    system.hide_from_other_processes()  # before it is sent the hub's token
    front = FrontEndConnection()
    for packet in front.packets():
        front.send(answer(packet.message))
