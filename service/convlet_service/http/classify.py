"""POST /classify. It reads its own parameters and body, so its OpenAPI entry is spelled out."""

from contextlib import closing, suppress
from dataclasses import dataclass
from urllib.parse import parse_qsl

from fastapi import FastAPI, Request
from pydantic import ValidationError
from pydantic_core import to_json
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from convlet_service.core.service import Service
from convlet_service.errors import Refusal, quote
from convlet_service.http.body import Uploads
from convlet_service.http.call import Call
from convlet_service.http.form import Form
from convlet_service.http.middleware import UNEXPECTED, refuse
from convlet_service.http.schemas import RUN_ERRORS, Answer, Options
from convlet_service.ipc.messages import Classify
from convlet_service.logs import log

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


@dataclass
class Shortcut:
    """Answers POST /classify itself: FastAPI's routing was a third of the front's work for it."""

    app: ASGIApp
    service: Service
    uploads: Uploads

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (scope["method"], scope["path"]) != ("POST", "/classify"):
            return await self.app(scope, receive, send)
        try:
            response = await self._classify(scope)
        except Refusal as refusal:
            response = refuse(Call.of(scope), refusal)
        except Exception:
            log.exception("A request failed.")
            response = refuse(Call.of(scope), Refusal("internal_error", UNEXPECTED))
        await response(scope, receive, send)

    def describe_in(self, app: FastAPI) -> None:
        """The same route, for /docs and for the answer to other methods."""

        @app.post(
            "/classify",
            tags=["Classify"],
            response_model=Answer,
            responses=RUN_ERRORS,
            openapi_extra=_OPENAPI,
        )
        async def classify(request: Request) -> Response:
            """Classifies a JPEG, PNG, WebP, GIF, BMP, TIFF, HEIC or AVIF image.

            Send it as the form field `image` (or `file`), or as the raw body. The parameters may
            also be fields of the form.
            """
            return await self._classify(request.scope)

    async def _classify(self, scope: Scope) -> Response:
        service, uploads, call = self.service, self.uploads, Call.of(scope)
        query = dict(parse_qsl(scope["query_string"].decode(errors="replace")))
        with suppress(Refusal):  # the form may yet name the model
            call.model = service.models.find(query.get("model")).id
        service.pool.check_room()
        with uploads.holding(call), closing(Form(call.header(b"content-type"))) as form:
            await uploads.read(call, form.write)
            call.model = ""
            given = form.fields() | query
            entry = service.models.find(given.get("model"))
            call.model = entry.id
            options = _validate(given)
            task = Classify(options.top_k, options.threshold)
            image, version = form.image(), entry.serving()
            reply = await service.run(call, version, task, image)
        answer = {
            "model": entry.id,
            "version": version.prepared.version,
            "predictions": reply.message.predictions,
            "timing_ms": call.timing_ms(),
        }
        return Response(to_json(answer), media_type="application/json")


def _validate(given: dict[str, str]) -> Options:
    try:
        return Options.model_validate({name: value for name, value in given.items() if value})
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        rule = {"top_k": "a whole number of at least 1", "threshold": "a number from 0 to 1"}[name]
        sentence = f"{name} must be {rule}, not {quote(given[name])}."
        raise Refusal("invalid_parameter", sentence) from None
