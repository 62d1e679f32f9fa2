"""What is served and how it is doing: /models, the probes and /metrics."""

from dataclasses import asdict

from fastapi import APIRouter, Request
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.responses import PlainTextResponse, Response

from convlet_service.core.models.entry import ServedModel
from convlet_service.core.service import Service
from convlet_service.http.answers import PIECE, PacedResponse, pieces
from convlet_service.http.call import HttpCall
from convlet_service.http.schemas import Input, Model, ModelDetails, Models, Step, errors
from convlet_service.metrics.scrape import Scrapes


def routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["Status"])
    scrapes = Scrapes(service.metrics)

    def describe(entry: ServedModel) -> Model:
        default = entry is service.models.default()
        model = Model(id=entry.id, state=entry.state, default=default, error=entry.error)
        if entry.version:
            prepared = entry.version.prepared
            model.version, model.precision = prepared.version, prepared.precision
            model.device, model.adapter = prepared.device, entry.version.adapter
            model.input = Input(**asdict(prepared.input))
            model.classes = len(prepared.recipe.labels or ())
        return model

    @router.get("/models")
    async def list_models() -> Models:
        """Every model, with its load error if it has one."""
        return Models(models=[describe(entry) for entry in service.models.entries])

    @router.get("/models/{id}", responses=errors(404, 422, 503))
    async def show_model(id: str) -> ModelDetails:
        """One model, with its steps and their mean times."""
        entry = service.models.find(id)
        details = ModelDetails(**dict(describe(entry)))
        if version := entry.version:
            runs, seconds = version.times.totals()
            details.runs, details.made = runs, version.prepared.made
            steps = version.prepared.recipe.require_preprocess()
            details.resize = steps.resize
            details.crop = list(steps.crops[0]) if steps.crops else None
            details.crop_frame = list(steps.crop_frame) if steps.crop_frame else None
            details.steps = [
                Step(**vars(layer), mean_ms=round(1000 * total / runs, 5) if runs else None)
                for layer, total in zip(version.prepared.layers, seconds, strict=True)
            ]
        return details

    @router.get("/healthz")
    async def alive() -> dict[str, str]:
        """Answers for as long as the server runs."""
        return {"status": "ok"}

    @router.get("/readyz", responses=errors(503))
    async def ready() -> dict[str, str]:
        """Succeeds if at least one model serves and the server is not shutting down."""
        service.check_ready()
        return {"status": "ok"}

    @router.get("/metrics", response_class=PlainTextResponse)
    async def metrics(request: Request) -> Response:
        """Prometheus metrics."""
        call, rendering = HttpCall.of(request.scope), await scrapes.latest()
        call.connection.hold_answer(len(rendering.gzipped) + 3 * PIECE)  # with zlib's buffers
        headers = {"content-type": CONTENT_TYPE_PLAIN_0_0_4, "vary": "accept-encoding"}
        if not call.accepts("gzip"):
            return PacedResponse(rendering.plain(PIECE), rendering.plain_length, headers)
        headers["content-encoding"] = "gzip"
        return PacedResponse(pieces(rendering.gzipped), len(rendering.gzipped), headers)

    return router
