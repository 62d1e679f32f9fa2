"""From the base64 that JSON carries to the bytes of an image."""

import base64
import re

from convlet_service.errors import RequestError

_DATA_URL = re.compile(rb"\s*data:[^,]{0,200},")
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def from_base64(text: bytes) -> bytes:
    """Also from a data URL. Either alphabet will do, with or without line breaks and padding."""
    if text.startswith((b"http://", b"https://")):
        message = "The image is a link, which the server does not fetch. Send its base64."
        raise RequestError("bad_request", message)
    start = found.end() if (found := _DATA_URL.match(text)) else 0
    digits = text[start:].translate(_URL_SAFE, b" \t\r\n")
    try:
        return base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
    except ValueError as error:
        raise RequestError("bad_request", f"The image is not valid base64: {error}.") from None
