"""The short-lived process that compiles or downloads one model. A parser's faults end with it."""

import os
from dataclasses import replace

from convlet.errors import ConvletError, NotDownloaded
from convlet.loading.prepare import prepare
from convlet.loading.source import locate
from convlet_service import system
from convlet_service.ipc.messages import Compile, Compiled, Download, Downloaded, Failed, NotHere
from convlet_service.ipc.wire import Frame, Front


def answer(order: Compile | Download) -> Frame:
    os.environ.update(order.network or {})
    try:
        if isinstance(order, Download):
            locate(order.name, order.options)
            return Frame(Downloaded())
        return _compile(order)
    except (ConvletError, OSError) as error:
        if order.network is None and isinstance(error, NotDownloaded):
            return Frame(NotHere())
        sentence = str(error)
    except Exception as error:
        sentence = f"loading the model failed with {error!r:.500}"
    return Frame(Failed("not_ready", _text(sentence)))


def _compile(order: Compile) -> Frame:
    prepared = prepare(order.name, order.options, download=order.network is not None)
    if not prepared.recipe.preprocess:  # without labels it still serves embeddings
        prepared.recipe.require()
    files = tuple(file for file in prepared.files if file == _text(file))
    info = replace(prepared.info, id=_text(prepared.id), files=files)
    return Frame(Compiled(info), descriptors=[os.dup(prepared.plan.descriptor)])


def _text(name: str) -> str:
    """A path may hold bytes that are not UTF-8, which JSON cannot."""
    return name.encode(errors="replace").decode()


if __name__ == "__main__":
    system.hide_from_other_processes()  # before it is sent the hub's token
    front = Front()
    for frame in front.frames():
        front.send(answer(frame.message))
