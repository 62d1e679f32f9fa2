"""POST /classify. It reads its own parameters and body, so its OpenAPI entry is spelled out."""

from contextlib import closing, suppress
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request
from pydantic import ValidationError
from pydantic_core import to_json
from starlette.responses import Response
from starlette.types import Scope

from convlet_service.core.models.entry import Entry
from convlet_service.core.service import Service
from convlet_service.errors import Refusal, quote
from convlet_service.http.answers import answer
from convlet_service.http.body import read_body
from convlet_service.http.call import Call
from convlet_service.http.form import Form
from convlet_service.http.schemas import RUN_ERRORS, Answer, Options
from convlet_service.ipc.messages import Classify

_FIELDS = Options.model_json_schema()["properties"]
_FILE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "required": ["image"], "properties": {"image": _FILE}}
_OPENAPI = {
    "parameters": [{"name": name, "in": "query", "schema": s} for name, s in _FIELDS.items()],
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": {"schema": _FORM},
            "application/octet-stream": {"schema": _FILE},
        },
    },
}


def routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["Classify"])

    @router.post(
        "/classify",
        name="classify",
        response_model=Answer,
        responses=RUN_ERRORS,
        openapi_extra=_OPENAPI,
    )
    async def documented(request: Request) -> Response:
        """Classifies a JPEG, PNG, WebP, GIF, BMP, TIFF, HEIC or AVIF image.

        Send it as the form field `image` (or `file`), or as the raw body. The parameters may also
        be fields of the form.
        """
        return await classify(service, request.scope)

    return router


async def classify(service: Service, scope: Scope) -> Response:
    call = Call.of(scope)
    entry, given, form = await read_photos(service, scope)
    options = _validate(given)
    image, version = form.image(), entry.serving()
    done, _ = await service.run(call, version, Classify(options.top_k, options.threshold), image)
    body = {
        "model": entry.id,
        "version": version.prepared.version,
        "predictions": list(map(vars, done.predictions)),
        "timing_ms": call.timing_ms(),
    }
    return answer(service, call, to_json(body), "application/json")


async def read_photos(service: Service, scope: Scope) -> tuple[Entry, dict[str, str], Form]:
    """What every route for photos starts with: the model, the parameters and the upload."""
    call, query = Call.of(scope), dict(parse_qsl(scope["query_string"].decode(errors="replace")))
    with suppress(Refusal):  # the form may yet name the model
        call.model = service.models.find(query.get("model")).id
    service.pool.check_room()
    with closing(Form(call.header(b"content-type"))) as form:
        await read_body(service, call, form.write)
    call.model = ""
    given = form.fields() | query
    entry = service.models.find(given.get("model"))
    call.model = entry.id
    return entry, given, form


def _validate(given: dict[str, str]) -> Options:
    try:
        return Options.model_validate({name: value for name, value in given.items() if value})
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        rule = {"top_k": "a whole number of at least 1", "threshold": "a number from 0 to 1"}[name]
        sentence = f"{name} must be {rule}, not {quote(given[name])}."
        raise Refusal("invalid_parameter", sentence) from None
