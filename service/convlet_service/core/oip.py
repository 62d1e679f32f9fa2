"""The Open Inference Protocol's calls, whether they come over HTTP or gRPC.

Results have the protocol's JSON form. Tensors are parsed and written by a worker, not here.
"""

from itertools import accumulate, pairwise
from typing import Any

from convlet.backends.interface import TensorInfo
from convlet.system.version import convlet_version
from convlet_service.core.request import Request
from convlet_service.core.service import Buffer, Service
from convlet_service.core.version import ModelVersion
from convlet_service.errors import RequestError, quote
from convlet_service.ipc.messages import (
    Infer,
    InferItem,
    InferReply,
    Respond,
    SplitBatch,
    TaskReply,
)
from convlet_service.ipc.tensors import datatype, dims
from convlet_service.ipc.wire import Payload

Object = dict[str, Any]
# Not "model_repository": it has the index, but models are loaded and unloaded by their folders.
_EXTENSIONS = ["binary_tensor_data", "classification", "model_configuration"]
_STATES = {"ready": "READY", "loading": "LOADING", "failed": "UNAVAILABLE"}


def find(service: Service, request: Request, model: str, wanted: str) -> ModelVersion:
    """The model version that a call names. `wanted` is its version string, which may be empty."""
    entry = service.models.find(model)
    request.model = entry.id
    version = entry.serving()
    # Many clients ask for "1", which is the usual name of an only version.
    if wanted not in ("", "1", current := version.prepared.version):
        message = f"{entry.id} has no version {quote(wanted)}. It serves {current}."
        raise RequestError("unknown_model", message)
    return version


def server_metadata() -> Object:
    return {"name": "convlet", "version": convlet_version(), "extensions": _EXTENSIONS}


def repository_index(service: Service, only_ready: bool) -> list[Object]:
    return [
        {"name": entry.id, "state": _STATES[entry.state], "reason": entry.error or ""}
        | ({"version": entry.version.prepared.version} if entry.version else {})
        for entry in service.models.entries
        if entry.state == "ready" or not only_ready
    ]


def model_metadata(version: ModelVersion) -> Object:
    prepared = version.prepared
    inputs, outputs = (
        [{"name": i.name, "datatype": datatype(i), "shape": [-1, *dims(i)]} for i in infos]
        for infos in ([prepared.input], prepared.outputs)
    )
    names = {"name": prepared.id, "versions": [prepared.version], "platform": "convlet"}
    return {**names, "inputs": inputs, "outputs": outputs}


def model_config(service: Service, version: ModelVersion) -> Object:
    prepared = version.prepared
    layout = prepared.recipe.require_preprocess().layout
    form = f"FORMAT_{layout.upper() if len(prepared.input.shape) == 4 else 'NONE'}"
    return {
        "name": prepared.id,
        "platform": "convlet",
        "backend": "convlet",
        "max_batch_size": service.settings.max_batch,
        "input": [{**_configured(prepared.input), "format": form}],
        "output": [_configured(info) for info in prepared.outputs],
    }


async def infer(
    service: Service, request: Request, version: ModelVersion, task: Infer, bodies: list[Buffer]
) -> tuple[InferReply, Payload]:
    """Runs an inference request, and returns the worker's reply and the response's body.

    `bodies` holds the one request body. It is popped from that list so that the caller keeps no
    reference, and a batch's body is freed as soon as it has been split.
    """
    with version.in_use():
        reply, response = await service.run(request, version, task, bodies.pop())
        if reply.split:
            return await _spread(service, request, version, reply.split, response, task.encoding)
    return reply, response


async def _spread(
    service: Service,
    request: Request,
    version: ModelVersion,
    split: SplitBatch,
    payload: Payload,
    encoding: str,
) -> tuple[InferReply, Payload]:
    """Runs a batch's items on all workers. One failure fails all: the protocol has one status."""
    if len(split.sizes) > service.settings.max_batch:
        raise RequestError("internal_error", "A worker split a batch into too many items.")
    service.budget.release(request)
    service.budget.hold(request, len(payload))
    ends = [0, *accumulate(split.sizes)]
    tasks = [
        (InferItem(split.encoded, split.outputs), payload[start:end])
        for start, end in pairwise(ends)
    ]
    request_details = payload[ends[-1] :]
    payload.clear()

    def keep(number: int, outcome: tuple[TaskReply, Payload] | RequestError) -> Payload:
        if isinstance(outcome, RequestError):
            raise outcome
        service.budget.hold(request, len(outcome[1]))
        return outcome[1]

    outputs = b"".join([*await service.run_each(request, version, tasks, keep), request_details])
    return await service.run(
        request, version, Respond(len(tasks), split.outputs, encoding), outputs
    )


def _configured(info: TensorInfo) -> Object:
    return {"name": info.name, "data_type": f"TYPE_{datatype(info)}", "dims": dims(info)}
