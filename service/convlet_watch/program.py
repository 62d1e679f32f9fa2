"""Starts `convlet watch`, and runs it until it is told to stop."""

import asyncio
import fcntl
import os
import re
import signal
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import uvicorn

from convlet.errors import ConvletError
from convlet_service import logs, system
from convlet_service.logs import fields, log
from convlet_watch import names
from convlet_watch.config.file import ConfigFile
from convlet_watch.config.schema import Config, scheme_of
from convlet_watch.learning.teacher import remove_abandoned_scratch
from convlet_watch.watcher import Watcher
from convlet_watch.web.access import is_loopback
from convlet_watch.web.app import create_app


def watch(folder: Path, cameras: Sequence[str], host: str, port: int) -> None:
    """`cameras` are NAME=SOURCE, and are written into watch.toml."""
    key = os.environ.get("CONVLET_API_KEY", "").strip() or None
    if not key and not is_loopback(host):
        raise ConvletError(
            f"the page shows cameras and writes files, so on {host} it needs a key. "
            "Set CONVLET_API_KEY, and log in with it as the password."
        )
    folder, sources = folder.resolve(), dict(map(_camera, cameras))
    if not ConfigFile(folder).path.exists():
        _check_first_start(folder, sources)
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder), _listen(host, port) as listening:
        config = _configured(ConfigFile(folder), sources)
        remove_abandoned_scratch()
        system.return_freed_memory()
        logs.configure(os.environ.get("CONVLET_LOG_FORMAT") or "auto")
        asyncio.run(_run(Watcher(folder, config, key), key, listening))


def _camera(flag: str) -> tuple[str, str]:
    name, _, source = flag.partition("=")
    if not source or re.search(r"://|:.*@", name):  # an address may have "=" in it too
        raise ConvletError("--camera takes NAME=SOURCE, as in drive=rtsp://192.168.1.20/stream")
    try:
        names.checked(name)
    except ValueError as error:
        raise ConvletError(f"--camera: {error}.") from None
    if not scheme_of(source) and os.path.exists(path := os.path.expanduser(source)):
        source = os.path.abspath(path)  # in the file, it would be relative to the file
    return name, source


def _check_first_start(folder: Path, sources: dict[str, str]) -> None:
    """A missing path is now probably a mistake. Later, it is only a camera that is offline."""
    if not sources:
        raise ConvletError(f"{folder} has no watch.toml. To start one, give --camera NAME=SOURCE.")
    for name, source in sources.items():
        if not (scheme_of(source) or "${" in source or os.path.exists(folder / source)):
            raise ConvletError(  # without the source, which may be an address with a password
                f"--camera {name}: there is no such file or folder. Give a folder of your own "
                "photos, a video, or an address that starts with rtsp:// or http://."
            )


def _configured(file: ConfigFile, sources: dict[str, str]) -> Config:
    if sources:
        if not file.path.exists():
            file.create()
        file.read()  # so that the file's own mistakes are not blamed on a flag
        try:
            file.edit({("cameras", name): {"source": source} for name, source in sources.items()})
        except ConvletError as error:
            raise ConvletError(
                f"--camera: {str(error).partition('source: ')[2] or error}"
            ) from None
    return file.read()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise ConvletError(f"another `convlet watch` is running in {folder}.") from None
    except OSError:
        pass  # some network file systems have no locks for folders
    try:
        yield
    finally:
        os.close(descriptor)


def _listen(host: str, port: int) -> socket.socket:
    six = ":" in host
    try:
        family = socket.AF_INET6 if six else socket.AF_INET
        return socket.create_server((host, port), family=family, dualstack_ipv6=six)
    except (OSError, ValueError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        message = f"the page cannot be on {host}:{port}: {cause}. Choose another --host or --port."
        raise ConvletError(message) from None


async def _run(watcher: Watcher, key: str | None, listening: socket.socket) -> None:
    server = uvicorn.Server(
        uvicorn.Config(
            create_app(watcher, key),
            http="h11",  # which bounds a request's headers
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=2,
        )
    )
    # uvicorn stops on these, and then raises them again, which would skip the clean-up.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, server.handle_exit)
    host, port = listening.getsockname()[:2]
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    log.info(f"Listening on {url}", extra=fields(port=port))
    async with asyncio.TaskGroup() as group:
        watching = group.create_task(watcher.run())
        await server.serve([listening])
        watching.cancel()
    log.info("Stopped.")
