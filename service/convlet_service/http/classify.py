"""POST /classify, and POST /classify/batch."""

from fastapi import APIRouter, Request
from pydantic_core import to_json
from starlette.responses import Response
from starlette.types import Scope

from convlet_service.core.service import Service
from convlet_service.errors import Refusal
from convlet_service.http.answers import answer
from convlet_service.http.parameters import ClassifyParameters, openapi
from convlet_service.http.schemas import RUN_ERRORS, Answer, BatchAnswer
from convlet_service.http.upload import Upload, read_upload
from convlet_service.ipc.messages import (
    Classify,
    ClassifyEach,
    EachClassified,
    Failed,
    Prediction,
)
from convlet_service.ipc.wire import Payload

_REGIONS_PER_JOB = 16  # they share one decoding, and keep a worker from others for that long
_MOST_PREDICTIONS = 65_536  # in one answer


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
        results = await _classify_each(service, upload)
        before, _, after = upload.json(results=[]).partition(b'"results":[')
        body = b"".join([before, b'"results":[', b",".join(results), after])
        return answer(service, upload.call, body, "application/json")

    return router


async def classify(service: Service, scope: Scope) -> Response:
    upload = await read_upload(service, scope, ClassifyParameters)
    upload.version.labels()
    task = Classify(upload.options.top_k, upload.options.threshold, upload.reading)
    done, _ = await service.run(upload.call, upload.version, task, upload.images[0])
    return upload.answer(service, predictions=_counted(service, upload, done.predictions))


def _counted(
    service: Service, upload: Upload[ClassifyParameters], predictions: list[Prediction]
) -> list[dict[str, object]]:
    """The top class counts in the metrics even where the threshold keeps it from the answer."""
    if predictions:
        top = predictions[0]
        service.metrics.count_prediction(upload.call.model, top.index, top.score)
    return [vars(each) for each in predictions if each.score >= upload.options.threshold]


async def _classify_each(service: Service, upload: Upload[ClassifyParameters]) -> list[bytes]:
    """The results as JSON, which is a fraction of their size as objects, and can be counted."""
    options, reading, crops = upload.options, upload.reading, upload.reading.crops
    items = upload.call.images = max(len(upload.images), len(crops))
    if (asked := items * min(options.top_k, len(upload.version.labels()))) > _MOST_PREDICTIONS:
        sentence = f"The answer would have {asked} predictions, over the limit of "
        raise Refusal("bad_request", f"{sentence}{_MOST_PREDICTIONS}. Lower top_k.")
    starts = range(0, len(crops), _REGIONS_PER_JOB)
    groups = [crops[start : start + _REGIONS_PER_JOB] for start in starts] or [()]
    tasks = [
        (ClassifyEach(options.top_k, options.threshold, reading._replace(crops=group)), image)
        for image in upload.images
        for group in groups
    ]

    def keep(number: int, outcome: tuple[EachClassified, Payload] | Refusal) -> bytes:
        count = max(1, len(tasks[number][0].reading.crops))
        if isinstance(outcome, Refusal):
            text = to_json([outcome.body()] * count)
        elif len(outcome[0].results) != count:
            raise Refusal("internal_error", "A worker gave the wrong number of results.")
        else:
            text = to_json(list(map(described, outcome[0].results)))
        service.budget.hold(upload.call, len(text))
        return text[1:-1]

    def described(result: list[Prediction] | Failed) -> object:
        if isinstance(result, Failed):
            return Refusal(result.code, result.sentence).body()
        return {"predictions": _counted(service, upload, result)}

    return await service.run_each(upload.call, upload.version, tasks, keep)
