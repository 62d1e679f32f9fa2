"""uvicorn, set up to drain on SIGTERM: it reports not ready, serves on briefly, then stops.

During that lame-duck time, responses carry `Connection: close`.
"""

import asyncio
import signal
import socket
import ssl
from collections.abc import Awaitable, Callable
from functools import partial
from types import FrameType

import uvicorn
from starlette.types import Scope

from convlet.errors import ConvletError
from convlet_service.core.service import Service
from convlet_service.http.app import create_app
from convlet_service.http.connections import Connections
from convlet_service.http.middleware import has_key
from convlet_service.http.protocol import BoundedProtocol

Stop = Callable[[float], Awaitable[None]]
_KEEP_ALIVE_SECONDS = 75  # longer than proxies keep theirs, so that they are the ones to close


class Listener(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        self._service, settings = service, service.settings
        key = settings.api_key and settings.api_key.get_secret_value()

        def wants_body(scope: Scope) -> bool:
            return scope["method"] == "POST" and (not key or has_key(scope, key))

        connections = Connections(settings.max_connections, settings.upload_timeout, wants_body)
        config = uvicorn.Config(
            create_app(service),
            http=partial(BoundedProtocol, bounds=connections),  # type: ignore[arg-type]
            ws="none",
            interface="asgi3",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_lame_duck=settings.lame_duck,
            timeout_graceful_shutdown=settings.drain_timeout,
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
        )
        try:
            config.load()
        except (OSError, ssl.SSLError) as error:
            files = f"{settings.tls_cert} and {settings.tls_key or 'its key'}"
            raise ConvletError(f"cannot use {files} for TLS: {error}") from None
        super().__init__(config)
        # The stop functions of servers that drain with this one (gRPC). Each takes a grace time.
        self.others: list[Stop] = []

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        async def drain(stop: Stop) -> None:
            await asyncio.sleep(self.config.timeout_lame_duck)
            await stop(self._service.settings.drain_timeout)

        draining = [asyncio.create_task(drain(stop)) for stop in self.others]
        await super().shutdown(sockets)
        while not (self.force_exit or all(task.done() for task in draining)):
            await asyncio.sleep(0.05)
        for stop in self.others:
            await stop(0)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Starts the drain. Unlike uvicorn, it does not re-raise the signal, so we exit with 0."""
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.stop(at_once=sig == signal.SIGINT)

    def stop(self, at_once: bool) -> None:
        if at_once:
            self.config.timeout_lame_duck = 0
        self.should_exit = self._service.draining = True
