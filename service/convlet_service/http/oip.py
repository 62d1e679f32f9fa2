"""The Open Inference Protocol of KServe and Triton, over HTTP."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from fastapi import APIRouter, Request
from pydantic import BaseModel, ValidationError
from starlette.responses import Response

from convlet_service.core import oip
from convlet_service.core.oip import Object
from convlet_service.core.service import Buffer, Service
from convlet_service.core.version import ModelVersion
from convlet_service.errors import RequestError, quote
from convlet_service.http.answers import answer
from convlet_service.http.body import read_body
from convlet_service.http.call import HttpCall
from convlet_service.http.schemas import RUN_ERRORS, errors
from convlet_service.ipc.messages import Infer

Handler = TypeVar("Handler", bound=Callable[..., Any])
_JSON_LENGTH = "inference-header-content-length"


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

    def find(model: str, request: Request) -> ModelVersion:
        wanted = request.path_params.get("version", "")
        return oip.find(service, HttpCall.of(request.scope), model, wanted)

    @router.get("")
    async def server_metadata() -> Object:
        return oip.server_metadata()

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
        await read_body(service, HttpCall.of(request.scope), body.extend)
        return oip.repository_index(service, _wants_only_ready(body))

    @for_model("GET", "")
    async def model_metadata(model: str, request: Request) -> Object:
        return oip.model_metadata(find(model, request))

    @for_model("GET", "/ready")
    async def model_ready(model: str, request: Request) -> Object:
        find(model, request)
        return {"name": model, "ready": True}

    @for_model("GET", "/config")
    async def model_config(model: str, request: Request) -> Object:
        return oip.model_config(service, find(model, request))

    @for_model("POST", "/infer", openapi_extra=_OPENAPI)
    async def infer(model: str, request: Request) -> Response:
        """Runs the model's own input tensor, or a BYTES tensor of encoded images."""
        call, body = HttpCall.of(request.scope), bytearray()
        find(model, request)
        service.pool.check_room()
        await read_body(service, call, body.extend)
        encoding = next(filter(call.accepts, ("gzip", "deflate")), "")
        task = Infer(_json_length(call, len(body)), encoding)
        bodies: list[Buffer] = [body]
        del body
        reply, response = await oip.infer(service, call, find(model, request), task, bodies)
        headers = {"content-encoding": encoding} if encoding else {}
        if reply.json_length:
            headers[_JSON_LENGTH] = str(reply.json_length)
        kind = "application/octet-stream" if reply.json_length else "application/json"
        return answer(service, call, response, kind, headers)

    return router


def _json_length(call: HttpCall, size: int) -> int:
    given = call.header(_JSON_LENGTH.encode()) or str(size)
    if not (given.isdecimal() and len(given) < 20 and int(given) <= size):
        message = f"{_JSON_LENGTH.title()} is {quote(given)}, but the body has {size} bytes."
        raise RequestError("bad_request", message)
    return int(given)


class _IndexRequest(BaseModel, strict=True):
    ready: bool = False


def _wants_only_ready(body: bytearray) -> bool:
    if len(body) <= 1024:
        with suppress(ValidationError):
            return _IndexRequest.model_validate_json(body.strip() or b"{}").ready
    raise RequestError("bad_request", """The body must be empty, or as in {"ready": true}.""")
