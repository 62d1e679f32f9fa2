"""Finds the images and the parameters in a JSON body. The base64 is left for a worker to decode."""

import json
from typing import Any

from convlet.image import format_of
from convlet_service.errors import Refusal, quote

_MOST_VALUES = 10_000  # each becomes a Python object here in the front, which must not stall


def is_document(body: bytearray, content_type: str, is_frame: bool) -> bool:
    """By its content first, since `curl -d` calls everything a form."""
    start = bytes(body[:256])
    if "json" in content_type.partition(";")[0].lower():
        return bool(start) and not format_of(start)
    return not is_frame and start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")


def parse(body: bytearray) -> dict[str, Any]:
    if sum(map(body.count, (b",", b"[", b"{"))) > _MOST_VALUES:
        sentence = f"The JSON has over {_MOST_VALUES} values. An image is one string of base64."
        raise Refusal("bad_request", sentence)
    try:
        document = json.loads(body, strict=False)  # the base64 command breaks its lines
    except (ValueError, RecursionError) as error:
        raise Refusal("bad_request", f"The body is not valid JSON: {error}.") from None
    if not isinstance(document, dict):
        raise Refusal("bad_request", 'The JSON must be an object, as in {"image": "<base64>"}.')
    return document


def images_in(document: dict[str, Any], names: tuple[str, ...]) -> list[bytes]:
    """Takes them out, so that only the parameters remain."""
    if not document.keys() & names:
        sentence = f"The JSON has no {names[0]!r}. Its keys are {quote(list(document))}."
        raise Refusal("missing_image", sentence)
    images = []
    for name in names:
        given = document.pop(name, None) or []
        for text in given if isinstance(given, list) else [given]:
            if not isinstance(text, str):
                sentence = f"{name!r} must hold base64 or a data URL, not {quote(text)}."
                raise Refusal("bad_request", sentence)
            images.append(text.encode(errors="replace"))
    return images
