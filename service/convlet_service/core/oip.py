"""What the Open Inference Protocol's calls mean, whether they come over HTTP or gRPC.

Answers have the protocol's JSON form. A worker reads and writes the tensors.
"""

from itertools import accumulate, pairwise
from typing import Any

from convlet.backends.interface import TensorInfo
from convlet.system.version import convlet_version
from convlet_service.core.request import Request
from convlet_service.core.service import Sent, Service
from convlet_service.core.version import Version
from convlet_service.errors import Refusal, quote
from convlet_service.ipc.messages import Done, Infer, InferItem, Inferred, Respond, Split
from convlet_service.ipc.tensors import datatype, dims
from convlet_service.ipc.wire import Payload

Object = dict[str, Any]
# Not "model_repository": it has the index, but models are loaded and unloaded by their folders.
_EXTENSIONS = ["binary_tensor_data", "classification", "model_configuration"]
_STATES = {"ready": "READY", "loading": "LOADING", "failed": "UNAVAILABLE"}


def find(service: Service, request: Request, model: str, wanted: str) -> Version:
    entry = service.models.find(model)
    request.model = entry.id
    version = entry.serving()
    # Many clients ask for "1", which is the usual name of an only version.
    if wanted not in ("", "1", current := version.prepared.version):
        sentence = f"{entry.id} has no version {quote(wanted)}. It serves {current}."
        raise Refusal("unknown_model", sentence)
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


def model_metadata(version: Version) -> Object:
    prepared = version.prepared
    inputs, outputs = (
        [{"name": i.name, "datatype": datatype(i), "shape": [-1, *dims(i)]} for i in infos]
        for infos in ([prepared.input], prepared.outputs)
    )
    names = {"name": prepared.id, "versions": [prepared.version], "platform": "convlet"}
    return {**names, "inputs": inputs, "outputs": outputs}


def model_config(service: Service, version: Version) -> Object:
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
    service: Service, request: Request, version: Version, task: Infer, bodies: list[Sent]
) -> tuple[Inferred, Payload]:
    """Takes the body out of `bodies`, so that a batch's is freed once it has been split."""
    with version.in_use():
        done, response = await service.run(request, version, task, bodies.pop())
        if done.split:
            return await _spread(service, request, version, done.split, response, task.encoding)
    return done, response


async def _spread(
    service: Service,
    request: Request,
    version: Version,
    split: Split,
    payload: Payload,
    encoding: str,
) -> tuple[Inferred, Payload]:
    """Runs the items of a batch on all workers. The protocol has one status for them all."""
    if len(split.sizes) > service.settings.max_batch:
        raise Refusal("internal_error", "A worker split a batch into too many items.")
    service.budget.release(request)
    service.budget.hold(request, len(payload))
    ends = [0, *accumulate(split.sizes)]
    tasks = [
        (InferItem(split.encoded, split.outputs), payload[start:end])
        for start, end in pairwise(ends)
    ]
    wish = payload[ends[-1] :]
    payload.clear()

    def keep(number: int, outcome: tuple[Done, Payload] | Refusal) -> Payload:
        if isinstance(outcome, Refusal):
            raise outcome
        service.budget.hold(request, len(outcome[1]))
        return outcome[1]

    outputs = b"".join([*await service.run_each(request, version, tasks, keep), wish])
    return await service.run(
        request, version, Respond(len(tasks), split.outputs, encoding), outputs
    )


def _configured(info: TensorInfo) -> Object:
    return {"name": info.name, "data_type": f"TYPE_{datatype(info)}", "dims": dims(info)}
