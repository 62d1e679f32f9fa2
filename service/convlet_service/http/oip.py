"""The Open Inference Protocol of KServe and Triton. A worker reads and writes the tensors."""

from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any, TypeVar

from fastapi import APIRouter, Request
from pydantic import BaseModel, ValidationError
from starlette.responses import Response

from convlet.backends.interface import TensorInfo
from convlet.system.version import convlet_version
from convlet_service.core.service import Service
from convlet_service.core.version import Version
from convlet_service.errors import Refusal, quote
from convlet_service.http.answers import answer
from convlet_service.http.body import read_body
from convlet_service.http.call import Call
from convlet_service.http.schemas import RUN_ERRORS, errors
from convlet_service.ipc.messages import Done, Infer, InferItem, Inferred, Respond, Split
from convlet_service.ipc.tensors import datatype, dims
from convlet_service.ipc.wire import Payload

Object = dict[str, Any]
Handler = TypeVar("Handler", bound=Callable[..., Any])
_JSON_LENGTH = "inference-header-content-length"
# Not "model_repository": it has the index, but models are loaded and unloaded by their folders.
_EXTENSIONS = ["binary_tensor_data", "classification", "model_configuration"]


def _object(*required: str, **properties: Object) -> Object:
    return {"type": "object", "required": required, "properties": properties}


def _one(item: Object) -> Object:
    return {"type": "array", "items": item, "minItems": 1, "maxItems": 1}


_TEXT: Object = {"type": "string"}
_INPUT = _object(
    *("name", "datatype", "shape", "data"),
    name=_TEXT,
    datatype={"enum": ["BYTES", "FP32", "FP16", "UINT8", "INT8"]},
    shape={"type": "array", "items": {"type": "integer", "minimum": 1}},
    data={"type": "array", "items": {}},
)
_OUTPUT = _object("name", name=_TEXT, parameters=_object(classification={"type": "integer"}))
_REQUEST = _object(
    "inputs", id=_TEXT, inputs=_one(_INPUT), outputs={"type": "array", "items": _OUTPUT}
)
_OPENAPI = {
    "requestBody": {"required": True, "content": {"application/json": {"schema": _REQUEST}}}
}


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])

    def for_model(method: str, path: str, **options: Any) -> Callable[[Handler], Handler]:
        """Each of these routes also exists with a version."""

        def add(handler: Handler) -> Handler:
            for middle in ("", "/versions/{version}"):
                route = f"/models/{{model}}{middle}{path}"
                listed = {"responses": RUN_ERRORS, **options, "include_in_schema": not middle}
                router.add_api_route(route, handler, methods=[method], **listed)
            return handler

        return add

    def find(model: str, request: Request) -> Version:
        entry = service.models.find(model)
        Call.of(request.scope).model = entry.id
        version = entry.serving()
        current = version.prepared.version
        # Many clients ask for "1", which is the usual name of an only version.
        if (wanted := request.path_params.get("version", "1")) not in ("1", current):
            sentence = f"{entry.id} has no version {quote(wanted)}. It serves {current}."
            raise Refusal("unknown_model", sentence)
        return version

    @router.get("")
    async def server_metadata() -> Object:
        return {"name": "convlet", "version": convlet_version(), "extensions": _EXTENSIONS}

    @router.get("/health/live")
    async def server_live() -> Object:
        return {"live": True}

    @router.get("/health/ready", responses=errors(503))
    async def server_ready() -> Object:
        service.check_ready()
        return {"ready": True}

    @router.post("/repository/index", responses=errors(400, 408, 413, 415, 503))
    async def repository_index(request: Request) -> list[Object]:
        """Every model or, for the body `{"ready": true}`, those that are ready."""
        body = bytearray()
        await read_body(service, Call.of(request.scope), body.extend)
        only_ready = _wants_only_ready(body)
        states = {"ready": "READY", "loading": "LOADING", "failed": "UNAVAILABLE"}
        return [
            {"name": entry.id, "state": states[entry.state], "reason": entry.error or ""}
            | ({"version": entry.version.prepared.version} if entry.version else {})
            for entry in service.models.entries
            if entry.state == "ready" or not only_ready
        ]

    @for_model("GET", "")
    async def model_metadata(model: str, request: Request) -> Object:
        prepared = find(model, request).prepared
        inputs, outputs = (
            [
                {"name": info.name, "datatype": datatype(info), "shape": [-1, *dims(info)]}
                for info in infos
            ]
            for infos in ([prepared.input], prepared.outputs)
        )
        names = {"name": model, "versions": [prepared.version], "platform": "convlet"}
        return {**names, "inputs": inputs, "outputs": outputs}

    @for_model("GET", "/ready")
    async def model_ready(model: str, request: Request) -> Object:
        find(model, request)
        return {"name": model, "ready": True}

    @for_model("GET", "/config")
    async def model_config(model: str, request: Request) -> Object:
        prepared = find(model, request).prepared
        layout = prepared.recipe.require_preprocess().layout
        form = f"FORMAT_{layout.upper() if len(prepared.input.shape) == 4 else 'NONE'}"
        return {
            "name": model,
            "platform": "convlet",
            "backend": "convlet",
            "max_batch_size": service.settings.max_batch,
            "input": [{**_configured(prepared.input), "format": form}],
            "output": [_configured(info) for info in prepared.outputs],
        }

    @for_model("POST", "/infer", openapi_extra=_OPENAPI)
    async def infer(model: str, request: Request) -> Response:
        """Runs the model's own input tensor, or a BYTES tensor of encoded images."""
        call, body = Call.of(request.scope), bytearray()
        find(model, request)
        service.pool.check_room()
        await read_body(service, call, body.extend)
        encoding = next(filter(call.accepts, ("gzip", "deflate")), "")
        task = Infer(_json_length(call, len(body)), encoding)
        version = find(model, request)
        with version.in_use():
            done, response = await service.run(call, version, task, body)
            if done.split:
                del body
                done, response = await _spread(
                    service, call, version, done.split, response, encoding
                )
        headers = {"content-encoding": encoding} if encoding else {}
        if done.json_length:
            headers[_JSON_LENGTH] = str(done.json_length)
        kind = "application/octet-stream" if done.json_length else "application/json"
        return answer(service, call, response, kind, headers)

    return router


async def _spread(
    service: Service, call: Call, version: Version, split: Split, payload: Payload, encoding: str
) -> tuple[Inferred, Payload]:
    """Runs the items of a batch on all workers. The protocol has one status for them all."""
    if len(split.sizes) > service.settings.max_batch:
        raise Refusal("internal_error", "A worker split a batch into too many items.")
    service.budget.release(call)
    service.budget.hold(call, len(payload))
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
        service.budget.hold(call, len(outcome[1]))
        return outcome[1]

    outputs = b"".join([*await service.run_each(call, version, tasks, keep), wish])
    return await service.run(call, version, Respond(len(tasks), split.outputs, encoding), outputs)


def _configured(info: TensorInfo) -> Object:
    return {"name": info.name, "data_type": f"TYPE_{datatype(info)}", "dims": dims(info)}


def _json_length(call: Call, size: int) -> int:
    given = call.header(_JSON_LENGTH.encode()) or str(size)
    if not (given.isdecimal() and len(given) < 20 and int(given) <= size):
        sentence = f"{_JSON_LENGTH.title()} is {quote(given)}, but the body has {size} bytes."
        raise Refusal("bad_request", sentence)
    return int(given)


class _IndexRequest(BaseModel, strict=True):
    ready: bool = False


def _wants_only_ready(body: bytearray) -> bool:
    if len(body) <= 1024:
        with suppress(ValidationError):
            return _IndexRequest.model_validate_json(body.strip() or b"{}").ready
    raise Refusal("bad_request", """The body must be empty, or as in {"ready": true}.""")
