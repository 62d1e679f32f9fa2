"""Keeps `convlet serve` running on loopback, for the folder's own models."""

import asyncio
import json
import os
import re
import time
from asyncio.subprocess import PIPE
from pathlib import Path

from convlet.system.cores import usable_cores
from convlet_service.logs import fields, log
from convlet_watch.processes import CONVLET, back_off, child
from convlet_watch.server.client import Client

# These are meant for the page, or for another server on the same machine.
_NOT_INHERITED = re.compile(r"CONVLET_(API_KEY|TLS_\w+|(DEFAULT_)?MODEL|CORS_ORIGINS|GRPC_PORT)")
_MAX_WORKERS = 2  # each takes memory, and the regions of a few cameras need no more
_STUCK_SECONDS = 5  # counted from when a request has timed out
_STARTING_SECONDS = 120


async def serve(models: Path, client: Client) -> None:
    """Runs the server, restarts it when it ends or hangs, and gives `client` its address."""
    arguments = ("serve", f"--models={models}", "--host=127.0.0.1", "--port=0")
    pauses, address = back_off(), None
    while True:
        try:
            models.mkdir(exist_ok=True)
            async with child(CONVLET, *arguments, stderr=PIPE, environment=_variables()) as server:
                assert server.stderr
                guard = asyncio.create_task(_kill_when_stuck(server, client))
                try:
                    async for line in server.stderr:
                        if port := _relay(line):
                            client.address = address = f"http://127.0.0.1:{port}"
                            client.key, pauses = None, back_off()
                            await client.refresh()
                finally:
                    guard.cancel()
                    if client.address == address:  # unless watch.toml now names another
                        client.address = None
            log.warning("The server has ended, and is started again.")
        except (OSError, ValueError) as error:
            log.warning(f"The server cannot be run: {error}")
        await asyncio.sleep(next(pauses))


def _variables() -> dict[str, str]:
    inherited = {
        name: os.environ[name] for name in os.environ if not _NOT_INHERITED.fullmatch(name)
    }
    defaults = {"CONVLET_WORKERS": str(min(usable_cores(), _MAX_WORKERS))}
    return defaults | inherited | {"CONVLET_LOG_FORMAT": "json", "CONVLET_LOG_REQUESTS": "false"}


def _relay(line: bytes) -> int | None:
    """Passes the server's warnings on to our log. Gives its port, on the line that has it."""
    try:
        event = dict(json.loads(line))
    except (ValueError, TypeError):
        event = {"level": "warning", "message": line.decode(errors="replace").strip()}
    level, message = event.pop("level", "info"), event.pop("message", "")
    if level != "info" and "`convlet add`" not in message:  # here, the page makes the models
        event.pop("time", None)
        log.warning(message, extra=fields(**event | {"process": "server"}))
    return event.get("port")


async def _kill_when_stuck(server: asyncio.subprocess.Process, client: Client) -> None:
    deadline = time.monotonic() + _STARTING_SECONDS
    while time.monotonic() < deadline:
        await asyncio.sleep(1)
        if client.address and not client.problem:
            deadline = time.monotonic() + _STUCK_SECONDS
    log.warning("The server has stopped answering.")
    server.kill()
