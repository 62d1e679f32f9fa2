"""POST /explain: what the model saw, and where it found a class."""

import json

from fastapi import APIRouter, Request
from starlette.responses import Response

from convlet_service.core.service import Service
from convlet_service.errors import RequestError
from convlet_service.http.answers import answer
from convlet_service.http.parameters import ExplainParameters, openapi
from convlet_service.http.schemas import RUN_ERRORS
from convlet_service.http.upload import Upload, read_upload
from convlet_service.ipc.messages import Draw, DrawWhole

EXPOSED_HEADERS = ("x-class-index", "x-image-size", "x-warnings")
_PNG = {"content": {"image/png": {"schema": {"type": "string", "format": "binary"}}}}


def routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["Photos"], responses=RUN_ERRORS)

    @router.post(
        "/explain",
        response_class=Response,
        responses={200: _PNG},
        openapi_extra=openapi(ExplainParameters),
    )
    async def explain(request: Request) -> Response:
        """A PNG of exactly what the model saw, under a heat map of where it found a class."""
        upload = await read_upload(service, request.scope, ExplainParameters)
        options, task = upload.options, Draw(upload.spec)
        if options.whole:
            task = DrawWhole(upload.spec)
        elif options.heat:
            _check_heat(upload)
            task = Draw(upload.spec, heat=True, index=options.index)
        reply, png = await service.run(upload.call, upload.version, task, upload.images[0])
        headers = {"x-image-size": f"{reply.width}x{reply.height}"}
        if reply.index is not None:
            headers["x-class-index"] = str(reply.index)
        if upload.warnings:
            headers["x-warnings"] = json.dumps(upload.warnings)
        return answer(service, upload.call, png, "image/png", headers)

    return router


def _check_heat(upload: Upload[ExplainParameters]) -> None:
    prepared, index = upload.version.prepared, upload.options.index
    labels = prepared.recipe.labels or ()
    if labels and index is not None and index >= len(labels):
        message = f"class must be below {len(labels)}, the number of classes, not {index}."
        raise RequestError("invalid_parameter", message)
    if reason := prepared.extras.no_heat if labels else "it has no classes":
        raise RequestError(
            "no_heat_map", f"{prepared.id} has no heat map: {reason}. Ask with heat=false."
        )
