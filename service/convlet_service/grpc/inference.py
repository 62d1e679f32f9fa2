"""The methods of the Open Inference Protocol."""

from typing import Any

from convlet_service.core import oip
from convlet_service.core.service import Sent, Service
from convlet_service.core.version import Version
from convlet_service.errors import Refusal
from convlet_service.grpc.call import Call, Gate
from convlet_service.ipc.messages import Infer
from convlet_service.ipc.schema import MESSAGES, parse

SERVICE = "inference.GRPCInferenceService"


def written(kind: str, **fields: Any) -> bytes:
    return bytes(MESSAGES[kind](**fields).SerializeToString())


def handlers(service: Service, gate: Gate) -> dict[str, Any]:
    def find(call: Call, message: bytes) -> Version:
        named = parse("ModelName", message)
        return oip.find(service, call, named.name, named.version)

    async def server_live(call: Call) -> bytes:
        return written("Live", live=True)

    async def server_ready(call: Call) -> bytes:
        return written("Ready", ready=service.ready)

    async def server_metadata(call: Call) -> bytes:
        return written("ServerMetadata", **oip.server_metadata())

    async def model_ready(call: Call) -> bytes:
        message = await gate.read(call)
        try:
            find(call, message)
        except Refusal as refusal:
            if refusal.code not in ("not_ready", "unknown_model"):
                raise
            return written("Ready", ready=False)
        return written("Ready", ready=True)

    async def model_metadata(call: Call) -> bytes:
        return written("ModelMetadata", **oip.model_metadata(find(call, await gate.read(call))))

    async def model_config(call: Call) -> bytes:
        version = find(call, await gate.read(call))
        return written("ModelConfig", config=oip.model_config(service, version))

    async def repository_index(call: Call) -> bytes:
        only_ready = parse("IndexRequest", await gate.read(call)).ready
        return written("Index", models=oip.repository_index(service, only_ready))

    async def model_infer(call: Call) -> bytes:
        service.pool.check_room()
        bodies: list[Sent] = [await gate.read(call, gate.uploads)]
        version = find(call, bytes(bodies[0]))
        _, response = await oip.infer(service, call, version, Infer(0, "protobuf"), bodies)
        service.budget.release(call)
        service.budget.hold(call, len(response))
        return bytes(response)

    probes = {"ServerLive": server_live, "ServerReady": server_ready}
    methods = {
        **probes,
        "ServerMetadata": server_metadata,
        "ModelReady": model_ready,
        "ModelMetadata": model_metadata,
        "ModelConfig": model_config,
        "RepositoryIndex": repository_index,
        "ModelInfer": model_infer,
    }
    return {
        name: gate.handler(f"/{SERVICE}/{name}", method, probe=name in probes)
        for name, method in methods.items()
    }
