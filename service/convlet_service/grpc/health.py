"""gRPC's standard health service, which says what /readyz says. It needs no key."""

import asyncio
from contextlib import suppress
from typing import Any

import grpc

from convlet_service.core.service import Service
from convlet_service.errors import Refusal, quote
from convlet_service.grpc import inference
from convlet_service.grpc.call import Call, Context, Gate, refuse
from convlet_service.ipc.schema import parse

SERVICE = "grpc.health.v1.Health"
_MOST_WATCHERS = 256
_LOOK_SECONDS = 0.25


def handlers(service: Service, gate: Gate) -> dict[str, Any]:
    watchers = asyncio.Semaphore(_MOST_WATCHERS)

    def status() -> str:
        return "SERVING" if service.ready else "NOT_SERVING"

    async def other_service(call: Call) -> str | None:
        """Without the key, or under overload, the message is not read and means this server."""
        name = ""
        if gate.has_key(call) and not gate.others.full:
            with suppress(Refusal):
                name = parse("HealthRequest", await gate.read(call)).service
        service.budget.release(call)
        return None if name in ("", inference.SERVICE) else name

    async def check(call: Call) -> bytes:
        if name := await other_service(call):
            raise Refusal("not_found", f"There is no service {quote(name)}.")
        return inference.written("Health", status=status())

    async def watch(_: object, context: Context) -> None:
        """Ends when the server drains, which would otherwise wait for it."""
        call, sent = Call(context), ""
        try:
            if watchers.locked():
                raise Refusal("overloaded", f"{_MOST_WATCHERS} clients are watching already.")
            async with watchers:
                other = await other_service(call)
                while True:
                    draining, now = service.draining, "SERVICE_UNKNOWN" if other else status()
                    if now != sent:
                        await context.write(inference.written("Health", status=(sent := now)))
                    if draining:
                        return
                    await asyncio.sleep(_LOOK_SECONDS)
        except Refusal as refusal:
            await refuse(call, refusal)

    return {
        "Check": gate.handler(f"/{SERVICE}/Check", check, probe=True),
        "Watch": grpc.stream_stream_rpc_method_handler(watch),
    }
