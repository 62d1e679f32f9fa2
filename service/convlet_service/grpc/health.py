"""gRPC's standard health service, which says what /readyz says. It needs no key."""

import asyncio
from contextlib import suppress
from typing import Any

import grpc

from convlet_service.core.service import Service
from convlet_service.errors import RequestError, quote
from convlet_service.grpc import inference
from convlet_service.grpc.call import Context, Gate, GrpcCall, abort
from convlet_service.ipc.schema import parse

SERVICE = "grpc.health.v1.Health"
_MOST_WATCHERS = 256
_POLL_SECONDS = 0.25


def handlers(service: Service, gate: Gate) -> dict[str, Any]:
    watchers = asyncio.Semaphore(_MOST_WATCHERS)

    def status() -> str:
        return "SERVING" if service.ready else "NOT_SERVING"

    async def other_service(call: GrpcCall) -> str | None:
        """The service that the call asks about, or None if it means this server.

        Without the key, or under overload, the message is not read and is taken to mean this
        server.
        """
        name = ""
        if gate.has_key(call) and not gate.others.full:
            with suppress(RequestError):
                name = parse("HealthRequest", await gate.read(call)).service
        service.budget.release(call)
        return None if name in ("", inference.SERVICE) else name

    async def check(call: GrpcCall) -> bytes:
        if name := await other_service(call):
            raise RequestError("not_found", f"There is no service {quote(name)}.")
        return inference.serialized("Health", status=status())

    async def watch(_: object, context: Context) -> None:
        """Streams the status. It ends when the server drains, so as not to hold up the exit."""
        call, sent = GrpcCall(context), ""
        try:
            if watchers.locked():
                raise RequestError("overloaded", f"{_MOST_WATCHERS} clients are watching already.")
            async with watchers:
                other = await other_service(call)
                while True:
                    draining, now = service.draining, "SERVICE_UNKNOWN" if other else status()
                    if now != sent:
                        await context.write(inference.serialized("Health", status=(sent := now)))
                    if draining:
                        return
                    await asyncio.sleep(_POLL_SECONDS)
        except RequestError as error:
            await abort(call, error)

    return {
        "Check": gate.handler(f"/{SERVICE}/Check", check, probe=True),
        "Watch": grpc.stream_stream_rpc_method_handler(watch),
    }
