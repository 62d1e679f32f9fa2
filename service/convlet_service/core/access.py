"""Whether a client has the API key."""

import base64
import hmac
from contextlib import suppress

from convlet_service.errors import RequestError


def has_key(authorization: bytes, key: str) -> bool:
    """Checks an Authorization header. Programs send a bearer token, and browsers a password."""
    return hmac.compare_digest(_offered(authorization), key.encode(errors="surrogateescape"))


def unauthorized(advice: str = "Send it as 'Authorization: Bearer <key>'.") -> RequestError:
    return RequestError("unauthorized", f"The API key is missing or wrong. {advice}")


def _offered(authorization: bytes) -> bytes:
    scheme, _, token = authorization.partition(b" ")
    if scheme.lower() == b"bearer":
        return token.strip()
    if scheme.lower() == b"basic":
        with suppress(ValueError):
            return base64.b64decode(token).partition(b":")[2]
    return b""
