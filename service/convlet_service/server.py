"""Starts the front end (the HTTP process), and runs it until it is told to stop."""

import asyncio
import gc
import os
import resource
import socket
from contextlib import suppress
from importlib.util import find_spec

import uvloop

from convlet.errors import ConvletError
from convlet.system.packages import install_command
from convlet_service import logs, system
from convlet_service.logs import fields, log
from convlet_service.settings import Settings
from convlet_service.tracing.setup import tracer_if_wanted

_SECRETS = {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"} | {
    f"OTEL_EXPORTER_OTLP_{name}" for name in ("HEADERS", "TRACES_HEADERS")
}


def serve(settings: Settings) -> None:
    # NumPy's BLAS would start a spinning thread for each core in each process, and is never used.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if settings.grpc_port is not None:
        _prepare_for_grpc()
    system.return_freed_memory()
    # A malicious image could take over a worker, which must not be able to read our secrets.
    # Hiding also locks out profilers and `lsof`, so it is done only if there is a secret.
    if settings.api_key or settings.tls_cert or os.environ.keys() & _SECRETS:
        system.hide_from_other_processes()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
    logs.configure(settings.log_format)
    with _listen(settings.host, settings.port) as listening:
        uvloop.run(_serve(settings, listening))


def _prepare_for_grpc() -> None:
    if not find_spec("grpc"):
        raise ConvletError(f"gRPC needs the grpc extra. Run: {install_command('convlet[grpc]')}")
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # every fork is followed by an exec
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its lines are not in the log's format


def _listen(host: str, port: int) -> socket.socket:
    try:
        if ":" in host:
            return socket.create_server((host, port), family=socket.AF_INET6, dualstack_ipv6=True)
        return socket.create_server((host, port))
    except (OSError, ValueError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        advice = "Choose another --host or --port."
        raise ConvletError(f"cannot listen on {host}:{port}: {cause}. {advice}") from None


async def _serve(settings: Settings, listening: socket.socket) -> None:
    from convlet_service.core.service import Service

    service = Service(settings)
    try:
        await asyncio.sleep(0)  # the children start now, and load while we import FastAPI
        from convlet_service.http.listener import Listener

        listener, service.tracer = Listener(service), tracer_if_wanted()
        if settings.grpc_port is not None:
            from convlet_service.grpc.listener import start

            listener.others.append((await start(service)).stop)
        gc.freeze()  # garbage collections then skip the framework's objects
        serving = asyncio.create_task(listener.serve([listening]))
        host, port = listening.getsockname()[:2]
        url = f"http{'s' * bool(settings.tls_cert)}://{f'[{host}]' if ':' in host else host}:{port}"
        log.info(f"Listening on {url}", extra=fields(port=port))
        ended, _ = await asyncio.wait([serving, *service.tasks], return_when="FIRST_COMPLETED")
        listener.stop(at_once=True)
        await serving
        for task in ended:
            task.result()
        log.info("Stopped.")
    finally:
        await service.close()
        if service.tracer:
            service.tracer.close()
