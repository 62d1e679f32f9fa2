"""POST /embed and POST /explain, which run a model's other plans."""

import json

from fastapi import APIRouter, Request
from starlette.responses import Response

from convlet_service.core.service import Service
from convlet_service.errors import Refusal
from convlet_service.http.answers import answer
from convlet_service.http.parameters import EmbedParameters, ExplainParameters, openapi
from convlet_service.http.schemas import RUN_ERRORS, Embedding
from convlet_service.http.upload import Upload, read_upload
from convlet_service.ipc.messages import Classify, Draw, DrawWhole, Embed

EXPOSED_HEADERS = ("x-class-index", "x-image-size", "x-warnings")
_PNG = {"content": {"image/png": {"schema": {"type": "string", "format": "binary"}}}}


def routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["Photos"], responses=RUN_ERRORS)

    @router.post("/embed", response_model=Embedding, openapi_extra=openapi(EmbedParameters))
    async def embed(request: Request) -> Response:
        """The model's features for an image, which is sent as for `/classify`."""
        upload = await read_upload(service, request.scope, EmbedParameters)
        call, task = upload.call, Embed(upload.options.normalize, upload.reading)
        with upload.version.in_use():
            features = await service.variant(call, upload.version, "features")
            done, _ = await service.run(call, features, task, upload.images[0])
        return upload.answer(service, embedding=done.vector)

    @router.post(
        "/explain",
        response_class=Response,
        responses={200: _PNG},
        openapi_extra=openapi(ExplainParameters),
    )
    async def explain(request: Request) -> Response:
        """A PNG of exactly what the model saw, under a heat map of where it found a class."""
        upload = await read_upload(service, request.scope, ExplainParameters)
        headers, version = {}, upload.version
        task: Draw = Draw(None, upload.reading)
        with upload.version.in_use():
            if upload.options.whole:
                task = DrawWhole(None, upload.reading)
            elif upload.options.heat:
                _check_class(upload)
                version = await service.variant(upload.call, version, "heat")
                task = Draw(await _chosen_class(service, upload), upload.reading)
                headers["x-class-index"] = str(task.index)
            done, png = await service.run(upload.call, version, task, upload.images[0])
        headers["x-image-size"] = f"{done.width}x{done.height}"
        if upload.warnings:
            headers["x-warnings"] = json.dumps(upload.warnings)
        return answer(service, upload.call, png, "image/png", headers)

    return router


def _check_class(upload: Upload[ExplainParameters]) -> None:
    prepared, index = upload.version.prepared, upload.options.index
    if not (labels := prepared.recipe.labels):
        sentence = f"{prepared.id} has no heat map: it has no classes. Ask with heat=false."
        raise Refusal("no_heat_map", sentence)
    if index is not None and index >= len(labels):
        sentence = f"class must be below {len(labels)}, the number of classes, not {index}."
        raise Refusal("invalid_parameter", sentence)


async def _chosen_class(service: Service, upload: Upload[ExplainParameters]) -> int:
    if upload.options.index is not None:
        return upload.options.index
    task = Classify(1, 0, upload.reading)
    done, _ = await service.run(upload.call, upload.version, task, upload.images[0])
    return done.predictions[0].index if done.predictions else 0
