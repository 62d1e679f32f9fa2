"""Puts the routes, the web page and the middleware together."""

from pathlib import Path

from fastapi import Request
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import FileResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from convlet_service.core.service import Service
from convlet_service.errors import Refusal, quote
from convlet_service.http import classify, oip, status
from convlet_service.http.body import Uploads
from convlet_service.http.call import Call
from convlet_service.http.middleware import UNEXPECTED, Accounting, RequireKey, refuse
from convlet_service.metrics import convlet_version

_PAGE = Path(__file__).with_name("page")
_PAGE_POLICY = {"content-security-policy": "default-src 'self'; img-src 'self' blob:"}


def create_app(service: Service) -> ASGIApp:
    settings = service.settings
    app = _routes(service)
    if settings.api_key:
        app = RequireKey(app, settings.api_key.get_secret_value())
    if settings.cors_origins:  # outside the key's check, since a preflight carries no key
        app = CORSMiddleware(
            app,
            allow_origins=settings.cors_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["x-request-id", "server-timing", "retry-after"],
        )
    return Accounting(app, service)


def _routes(service: Service) -> ASGIApp:
    app = FastAPIOffline(
        title="Convlet",
        summary="Image classification",
        version=convlet_version(),
        redoc_url=None,
        static_url="/docs/static",
        swagger_ui_parameters={"validatorUrl": None},
        exception_handlers=dict.fromkeys((Refusal, HTTPException, Exception), _answer_error),
    )
    uploads = Uploads(service.settings)
    service.metrics.queue_bytes.set_function(lambda: uploads.held)
    shortcut = classify.Shortcut(app, service, uploads)
    shortcut.describe_in(app)
    app.include_router(status.routes(service))
    app.include_router(oip.routes(service, uploads))
    app.mount("/page", StaticFiles(directory=_PAGE))

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(_PAGE / "index.html", headers=_PAGE_POLICY)

    return shortcut


async def _answer_error(request: Request, error: Exception) -> Response:
    call, path = Call.of(request.scope), quote(request.scope["path"])
    match error:
        case Refusal():
            return refuse(call, error)
        case HTTPException(status_code=405):
            sentence = f"{path} does not take {request.method}. See /docs."
            response = refuse(call, Refusal("method_not_allowed", sentence))
            response.headers.update(error.headers or {})
            return response
        case HTTPException():
            return refuse(call, Refusal("not_found", f"There is nothing at {path}. See /docs."))
    return refuse(call, Refusal("internal_error", UNEXPECTED))
