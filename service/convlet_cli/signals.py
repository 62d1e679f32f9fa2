"""Treats SIGTERM and SIGHUP like Ctrl-C, for commands that save their work when interrupted."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

import typer


class _Stopped(KeyboardInterrupt):
    """Its argument is the signal's number."""


def _stop(number: int, frame: object) -> None:
    raise _Stopped(number)


@contextmanager
def stopping_as_ctrl_c() -> Iterator[None]:
    """SIGTERM and SIGHUP raise KeyboardInterrupt, unless they are ignored, as under nohup."""
    stops = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) == signal.SIG_DFL]
    try:
        for stop in stops:
            signal.signal(stop, _stop)
        yield
    except _Stopped as stopped:
        raise typer.Exit(128 + stopped.args[0]) from None
    finally:
        for stop in stops:
            signal.signal(stop, signal.SIG_DFL)
