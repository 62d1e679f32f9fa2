"""POST /classify and POST /embed, each for one image or for a batch."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from fastapi import APIRouter, Request
from pydantic_core import to_json
from starlette.responses import Response
from starlette.types import Scope

from convlet_service.core.service import Buffer, Service
from convlet_service.errors import RequestError
from convlet_service.http.answers import answer
from convlet_service.http.parameters import ClassifyParameters, EmbedParameters, openapi
from convlet_service.http.schemas import (
    RUN_ERRORS,
    Answer,
    BatchAnswer,
    BatchEmbedding,
    Embedding,
)
from convlet_service.http.upload import Upload, read_upload
from convlet_service.ipc.messages import (
    Classify,
    ClassifyRegions,
    ClassifyReply,
    Failed,
    ImageResult,
    RegionsReply,
    ResultOptions,
    Task,
)
from convlet_service.ipc.wire import Payload

_REGIONS_PER_JOB = 16  # more would share a decoding, but keep a worker from other requests
_MOST_PREDICTIONS = 65_536  # in one answer
_MOST_FEATURES = 1 << 20


def routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["Photos"], responses=RUN_ERRORS)

    @router.post(
        "/classify",
        name="classify",
        response_model=Answer,
        openapi_extra=openapi(ClassifyParameters),
    )
    async def documented(request: Request) -> Response:
        """Classifies a JPEG, PNG, WebP, GIF, BMP, TIFF, HEIC or AVIF image, or a raw frame.

        Send it as the form field `image` (or `file`), as the raw body, or in JSON. The parameters
        may also be in the form or the JSON.
        """
        return await classify(service, request.scope)

    @router.post(
        "/classify/batch",
        response_model=BatchAnswer,
        openapi_extra=openapi(ClassifyParameters, batch=True),
    )
    async def classify_batch(request: Request) -> Response:
        """Classifies several images, or several regions of one. A bad one fails only itself."""
        upload = await read_upload(service, request.scope, ClassifyParameters, batch=True)
        return await _answer_each(service, upload)

    @router.post("/embed", response_model=Embedding, openapi_extra=openapi(EmbedParameters))
    async def embed(request: Request) -> Response:
        """The model's features for an image, which is sent as for `/classify`."""
        return await _answer_one(
            service, await read_upload(service, request.scope, EmbedParameters)
        )

    @router.post(
        "/embed/batch",
        response_model=BatchEmbedding,
        openapi_extra=openapi(EmbedParameters, batch=True),
    )
    async def embed_batch(request: Request) -> Response:
        """The features of several images or regions, which are sent as for `/classify/batch`."""
        upload = await read_upload(service, request.scope, EmbedParameters, batch=True)
        return await _answer_each(service, upload)

    return router


async def classify(service: Service, scope: Scope) -> Response:
    return await _answer_one(service, await read_upload(service, scope, ClassifyParameters))


async def _answer_one(service: Service, upload: Upload[Any]) -> Response:
    task = Classify(_wanted(upload, items=1), upload.spec)
    reply, vectors = await service.run(upload.call, upload.version, task, upload.images[0])
    [result] = _results(service, upload, task.wanted, [reply.result], vectors)
    return upload.answer(service, **result)


async def _answer_each(service: Service, upload: Upload[Any]) -> Response:
    spec, crops = upload.spec, upload.spec.crops
    upload.call.images = max(len(upload.images), len(crops))
    wanted = _wanted(upload, upload.call.images)
    tasks: list[tuple[Task[Any], Buffer]]
    if len(crops) > 1:
        parts = [crops[at : at + _REGIONS_PER_JOB] for at in range(0, len(crops), _REGIONS_PER_JOB)]
        [photo] = upload.images
        tasks = [(ClassifyRegions(wanted, spec._replace(crops=part)), photo) for part in parts]
        counts = list(map(len, parts))
    else:
        tasks = [(Classify(wanted, spec), image) for image in upload.images]
        counts = [1] * len(tasks)

    def keep(
        number: int, outcome: tuple[ClassifyReply | RegionsReply, Payload] | RequestError
    ) -> bytes:
        """Keeps results as JSON, which is much smaller than objects and has a known size."""
        if isinstance(outcome, RequestError):
            results: list[Any] = [outcome.body()] * counts[number]
        else:
            reply, vectors = outcome
            found = [reply.result] if isinstance(reply, ClassifyReply) else reply.results
            results = list(_results(service, upload, wanted, found, vectors))
        if len(results) != counts[number]:
            raise RequestError("internal_error", "A worker gave the wrong number of results.")
        service.budget.hold(upload.call, len(text := to_json(results)))
        return text[1:-1]

    results = await service.run_each(upload.call, upload.version, tasks, keep)
    before, _, after = upload.json(results=[]).partition(b'"results":[')
    body = b"".join([before, b'"results":[', b",".join(results), after])
    return answer(service, upload.call, body, "application/json")


def _wanted(upload: Upload[ClassifyParameters | EmbedParameters], items: int) -> ResultOptions:
    """What to ask the worker for. Raises if the model cannot give it, or if it is too much."""
    options, version = upload.options, upload.version
    if isinstance(options, EmbedParameters):
        wanted = ResultOptions(embedding=True, normalize=options.normalize)
    else:
        wanted = ResultOptions(options.top_k, options.threshold, options.embedding)
        asked = items * min(options.top_k, len(version.labels()))
        if items > 1 and asked > _MOST_PREDICTIONS:
            message = f"The answer would have {asked} predictions, over the limit of "
            raise RequestError("bad_request", f"{message}{_MOST_PREDICTIONS}. Lower top_k.")
    if wanted.embedding and (asked := items * version.feature_count()) > _MOST_FEATURES:
        message = f"The embeddings would have {asked} numbers, over the limit of {_MOST_FEATURES}."
        raise RequestError("bad_request", f"{message} Send fewer images, or choose other features.")
    return wanted


def _results(
    service: Service,
    upload: Upload[Any],
    wanted: ResultOptions,
    found: Sequence[ImageResult | Failed],
    vectors: Payload,
) -> Iterator[dict[str, Any]]:
    """Yields each image's entry in the response, and counts it in the metrics."""
    model, metrics = upload.call.model, service.metrics
    embeddings = _embeddings(vectors, upload.version.prepared.extras.feature_count)
    for each in found:
        if isinstance(each, Failed):
            yield RequestError(each.code, each.message).body()
            continue
        result: dict[str, Any] = {}
        if wanted.top_k:
            for top in each.predictions[:1]:  # even if the threshold keeps it from the answer
                metrics.count_prediction(model, top.index, top.score)
            result["predictions"] = [
                vars(p) for p in each.predictions if p.score >= wanted.threshold
            ]
        if wanted.embedding:
            result["embedding"] = next(embeddings)
        if each.blank:
            metrics.count_blank(model)
            result["blank"] = True
        yield result


def _embeddings(vectors: Payload, width: int) -> Iterator[list[float]]:
    """Yields the worker's vectors. Raises if one is missing or not finite."""
    for start in range(0, len(vectors) - 4 * width + 1, 4 * width):
        if not np.isfinite(vector := np.frombuffer(vectors, np.float32, width, start)).all():
            break
        yield vector.tolist()
    raise RequestError("internal_error", "A worker sent embeddings that make no sense.")
