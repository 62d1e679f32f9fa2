"""Puts the routes, the web page and the middleware together."""

from importlib.resources import files
from pathlib import Path

from fastapi import Depends, FastAPI, Request
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import FileResponse, HTMLResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from convlet.system.version import convlet_version
from convlet_service.core.service import Service
from convlet_service.errors import UNEXPECTED, RequestError, quote
from convlet_service.http import classify, explain, oip, status
from convlet_service.http.answers import error_response
from convlet_service.http.call import HttpCall
from convlet_service.http.middleware import Accounting, RequireKey

_PAGE = Path(__file__).with_name("page")
_PAGE_POLICY = {"content-security-policy": "default-src 'self'; img-src 'self' blob:"}
# A browser refuses to fetch() relative to an address that holds a login.
_BASE_WITHOUT_LOGIN = (
    b"<base><script>"
    b"document.querySelector('base').href = location.origin + location.pathname"
    b"</script>"
)


def create_app(service: Service) -> ASGIApp:
    settings = service.settings
    app = _with_shortcut(_routes(service), service)
    if settings.api_key:
        app = RequireKey(app, settings.api_key.get_secret_value())
    if settings.cors_origins:  # outside the key's check, since a preflight carries no key
        app = CORSMiddleware(
            app,
            allow_origins=settings.cors_origins,
            allow_methods=["GET", "HEAD", "POST"],
            allow_headers=["*"],
            expose_headers=[
                "x-request-id",
                "server-timing",
                "retry-after",
                *explain.EXPOSED_HEADERS,
            ],
        )
    return Accounting(app, service)


def _routes(service: Service) -> ASGIApp:
    app = FastAPI(
        title="Convlet",
        summary="Image classification",
        version=convlet_version(),
        docs_url=None,
        redoc_url=None,
        servers=[{"url": "."}],  # like every link here, relative: a proxy may add a prefix
        exception_handlers=dict.fromkeys((RequestError, HTTPException, Exception), _answer_error),
    )
    # Only for the reference's Authorize button: `RequireKey` does the checking.
    key = HTTPBearer(scheme_name="key", description="CONVLET_API_KEY", auto_error=False)
    security = [Depends(key)] if service.settings.api_key else []
    for module in (classify, explain, status, oip):
        app.include_router(module.routes(service), dependencies=security)
    app.mount("/page", StaticFiles(directory=_PAGE))
    app.mount("/docs/static", StaticFiles(directory=str(files("fastapi_offline") / "static")))

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(_PAGE / "index.html", headers=_PAGE_POLICY)

    @app.get("/docs", include_in_schema=False)
    async def reference() -> Response:
        html = get_swagger_ui_html(
            title="Convlet - Swagger UI",
            openapi_url="openapi.json",
            swagger_js_url="docs/static/swagger-ui-bundle.js",
            swagger_css_url="docs/static/swagger-ui.css",
            swagger_favicon_url="docs/static/favicon.png",
            swagger_ui_parameters={"validatorUrl": None},
        ).body
        return HTMLResponse(bytes(html).replace(b"</head>", _BASE_WITHOUT_LOGIN + b"</head>"))

    return app


def _with_shortcut(routes: ASGIApp, service: Service) -> ASGIApp:
    """Lets POST /classify bypass FastAPI, whose routing would be a third of the work here."""

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if (scope["method"], scope["path"]) != ("POST", "/classify"):
            return await routes(scope, receive, send)
        try:
            response = await classify.classify(service, scope)
        except RequestError as error:
            response = error_response(HttpCall.of(scope), error)
        await response(scope, receive, send)

    return app


async def _answer_error(request: Request, error: Exception) -> Response:
    call, path = HttpCall.of(request.scope), quote(request.scope["path"])
    match error:
        case RequestError():
            return error_response(call, error)
        case HTTPException(status_code=405):
            message = f"{path} does not take {call.method}. See /docs."
            response = error_response(call, RequestError("method_not_allowed", message))
            response.headers.update(error.headers or {})
            return response
        case HTTPException():
            return error_response(
                call, RequestError("not_found", f"There is nothing at {path}. See /docs.")
            )
    return error_response(call, RequestError("internal_error", UNEXPECTED))
