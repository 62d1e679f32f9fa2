"""Who may use the page, which shows cameras and writes files.

Any site that a browser visits can make it send requests here, with its saved login. So a request is
refused if another site has caused it (cross-site request forgery), or if its Host header is not a
known name of this machine (DNS rebinding).
"""

import base64
import hmac
import ipaddress
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_PROBES = ("/healthz", "/readyz", "/metrics")
# Nobody can register these names in the public DNS.
_PRIVATE_NAME = re.compile(r"[^.]+|.+\.(localhost|local|lan|internal|home\.arpa)")
_MAX_BODY = 1 << 16
_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' blob:; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


def refusal(status: int, code: str, message: str) -> Response:
    """An error response in the same form as the server's."""
    return JSONResponse({"error": message, "code": code}, status)


def is_loopback(host: str) -> bool:
    address = _ip_address(host)
    return address.is_loopback if address else host == "localhost"


@dataclass
class Guard:
    app: ASGIApp
    key: str | None
    hosts: Callable[[], Collection[str]]  # more accepted host names, from watch.toml

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._refusal(scope) or self.app)(scope, receive, send_marked)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if not self._is_known_host(_name(headers.get("host", ""))):
            advice = "If it is this machine's, add it to `hosts` in watch.toml."
            return refusal(403, "strange_host", f"This name is not known here. {advice}")
        follows_link = (scope["method"], scope["path"]) == ("GET", "/")
        if not follows_link and self._is_from_another_site(headers):
            return refusal(403, "other_origin", "Pages of other sites may not use this one.")
        if self.key and scope["path"] not in _PROBES and not self._has_key(headers):
            advice = "Send it as a bearer token, or log in with it as the password."
            response = refusal(401, "unauthorized", f"The API key is missing or wrong. {advice}")
            response.headers["www-authenticate"] = 'Basic realm="Convlet watch", charset="UTF-8"'
            return response
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > _MAX_BODY:
            message = f"A body needs a Content-Length, of at most {_MAX_BODY} bytes."
            return refusal(413, "body_too_large", message)
        return None

    def _is_known_host(self, name: str) -> bool:
        if is_loopback(name) or name in map(str.lower, self.hosts()):
            return True
        return bool(self.key and (_ip_address(name) or _PRIVATE_NAME.fullmatch(name)))

    def _is_from_another_site(self, headers: Headers) -> bool:
        # Browsers send the first header only to localhost and over HTTPS.
        if site := headers.get("sec-fetch-site"):
            return site not in ("same-origin", "none")
        origin = headers.get("origin")
        return origin is not None and origin.partition("://")[2] != headers.get("host")

    def _has_key(self, headers: Headers) -> bool:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        offered = token.strip().encode("latin-1")
        if scheme.lower() == "basic":
            with suppress(ValueError):
                offered = base64.b64decode(offered).partition(b":")[2]
        return hmac.compare_digest(offered, str(self.key).encode(errors="surrogateescape"))


def _name(host: str) -> str:
    """A Host header's name, without its port."""
    return re.sub(r":\d*$", "", host).strip("[]").removesuffix(".").lower()


def _ip_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None
