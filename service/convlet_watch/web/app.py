"""The page and the public routes. Those under /api are the page's own, and may change."""

import asyncio
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from prometheus_client.core import Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from convlet.errors import ConvletError
from convlet_watch.learning.photos import INBOX
from convlet_watch.outputs.metrics import camera_metrics, other_metrics, sensor_metrics
from convlet_watch.watcher import Watcher
from convlet_watch.web import api
from convlet_watch.web.access import Guard, refusal

_PAGE = Path(__file__).with_name("page")
_SERVER_PAGE = str(files("convlet_service") / "http" / "page")  # its styles, and region drawing
_GET_AND_HEAD = ["GET", "HEAD"]


def create_app(watcher: Watcher, key: str | None) -> ASGIApp:
    errors = (ConvletError, OSError, RequestValidationError, HTTPException)
    app = FastAPI(openapi_url=None, exception_handlers=dict.fromkeys(errors, _answer_error))
    app.include_router(api.routes(watcher), prefix="/api")
    app.mount("/watch", StaticFiles(directory=_PAGE))
    app.mount("/page", StaticFiles(directory=_SERVER_PAGE))

    @app.api_route("/", methods=_GET_AND_HEAD)
    async def page() -> Response:
        return FileResponse(_PAGE / "index.html")

    @app.api_route("/sensors", methods=_GET_AND_HEAD)
    async def sensors() -> Response:
        return JSONResponse({"sensors": watcher.readings()})

    @app.api_route("/healthz", methods=_GET_AND_HEAD)
    async def health() -> Response:
        return JSONResponse({"status": "ok"})

    @app.api_route("/readyz", methods=_GET_AND_HEAD)
    async def readiness() -> Response:
        """One camera that is away must not take the page, or the other sensors, out of service."""
        problem = watcher.client.problem
        return refusal(503, "not_ready", problem) if problem else JSONResponse({"status": "ready"})

    @app.api_route("/metrics", methods=_GET_AND_HEAD)
    async def metrics() -> Response:
        inboxes = {
            name: len(await asyncio.to_thread(model.photos.at, INBOX))
            for name, model in watcher.models().items()
        }
        families = [
            *camera_metrics(watcher.cameras.values()),
            *sensor_metrics(watcher.sensors.values()),
            *other_metrics(watcher.client.problem is None, watcher.publisher, inboxes),
        ]
        return Response(generate_latest(_Scrape(families)), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return Guard(app, key, lambda: watcher.config.hosts)


@dataclass
class _Scrape:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


async def _answer_error(request: Request, error: Exception) -> Response:
    match error:
        case HTTPException(status_code=status):
            code = {404: "not_found", 405: "method_not_allowed"}.get(status, "bad_request")
            return refusal(status, code, f"{error.detail}.")
        case RequestValidationError():
            first = error.errors()[0]
            cause = first["msg"].removeprefix("Value error, ")
            field = next(key for key in reversed(first["loc"]) if isinstance(key, str))
            return refusal(422, "invalid_parameter", f"{field.capitalize()}: {cause}.")
        case OSError():
            return refusal(507, "not_written", f"Nothing was changed: {error.strerror}.")
    return refusal(409, "refused", str(error))
