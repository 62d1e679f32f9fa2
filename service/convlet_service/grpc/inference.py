"""The methods of the Open Inference Protocol."""

from typing import Any

from convlet_service.core import oip
from convlet_service.core.service import Buffer, Service
from convlet_service.core.version import ModelVersion
from convlet_service.errors import RequestError
from convlet_service.grpc.call import Gate, GrpcCall
from convlet_service.ipc.messages import Infer
from convlet_service.ipc.schema import MESSAGES, parse

SERVICE = "inference.GRPCInferenceService"


def serialized(kind: str, **fields: Any) -> bytes:
    return bytes(MESSAGES[kind](**fields).SerializeToString())


def handlers(service: Service, gate: Gate) -> dict[str, Any]:
    def find(call: GrpcCall, message: bytes) -> ModelVersion:
        named = parse("ModelName", message)
        return oip.find(service, call, named.name, named.version)

    async def server_live(call: GrpcCall) -> bytes:
        return serialized("Live", live=True)

    async def server_ready(call: GrpcCall) -> bytes:
        return serialized("Ready", ready=service.ready)

    async def server_metadata(call: GrpcCall) -> bytes:
        return serialized("ServerMetadata", **oip.server_metadata())

    async def model_ready(call: GrpcCall) -> bytes:
        message = await gate.read(call)
        try:
            find(call, message)
        except RequestError as error:
            if error.code not in ("not_ready", "unknown_model"):
                raise
            return serialized("Ready", ready=False)
        return serialized("Ready", ready=True)

    async def model_metadata(call: GrpcCall) -> bytes:
        return serialized("ModelMetadata", **oip.model_metadata(find(call, await gate.read(call))))

    async def model_config(call: GrpcCall) -> bytes:
        version = find(call, await gate.read(call))
        return serialized("ModelConfig", config=oip.model_config(service, version))

    async def repository_index(call: GrpcCall) -> bytes:
        only_ready = parse("IndexRequest", await gate.read(call)).ready
        return serialized("Index", models=oip.repository_index(service, only_ready))

    async def model_infer(call: GrpcCall) -> bytes:
        service.pool.check_room()
        bodies: list[Buffer] = [await gate.read(call, gate.uploads)]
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
