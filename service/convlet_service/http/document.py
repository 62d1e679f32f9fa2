"""Finds the images and the parameters in a JSON body.

Parsing all of it would take three to six times the body's size, while the budget counts the body
only once. So long strings stay where they are, and only the outline around them is parsed. A worker
decodes the base64.
"""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

from convlet.image import format_of
from convlet_service.errors import RequestError, megabytes, quote
from convlet_service.system import MIB

_MOST_VALUES = 10_000  # each becomes a Python object here in the front end, which must not stall
_LONGEST_PARAMETER = 1024  # bytes
_LARGEST_OUTLINE = MIB
_STEP = 1 << 16  # bytes that are converted at a time
_REST_OF_STRING = re.compile(rb'(?:[^"\\]++|\\.)*+(?=")', re.DOTALL)


def is_document(body: bytearray, content_type: str, is_frame: bool) -> bool:
    """Whether the body is JSON. The content decides, since `curl -d` calls everything a form."""
    start = bytes(body[:256])
    if "json" in content_type.partition(";")[0].lower():
        return bool(start) and not format_of(start)
    return not is_frame and start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")


def parse(body: bytearray, names: tuple[str, ...]) -> tuple[dict[str, Any], list[memoryview]]:
    """Returns the parameters, and the images under the keys `names`.

    The images are views into `body`, which is modified in place.
    """
    try:
        _make_utf8(body)
        outline, long_strings = _outline(body)
        document = json.loads(outline, strict=False)  # the base64 command breaks its lines
        if not isinstance(document, dict):
            raise RequestError(
                "bad_request", 'The JSON must be an object, as in {"image": "<base64>"}.'
            )
        texts = list(_take_images(document, names))
        images = {
            text: _unescaped(body, *long_strings[text])
            if text in long_strings
            else memoryview(text.encode(errors="replace"))
            for text in set(texts)
        }
    except json.JSONDecodeError as error:  # its position is not one in the body
        near = quote(error.doc[max(error.pos - 20, 0) : error.pos + 20])
        message = f"The body is not valid JSON: {error.msg.removesuffix(' at')}, near {near}."
        raise RequestError("bad_request", message) from None
    except (ValueError, RecursionError) as error:
        raise RequestError("bad_request", f"The body is not valid JSON: {error}.") from None
    return document, [images[text] for text in texts]


def _make_utf8(body: bytearray) -> None:
    """Converts the body to UTF-8 in place. Windows PowerShell saves files as UTF-16."""
    if not (encoding := json.detect_encoding(body)).startswith("utf-8"):
        decoder, end = codecs.getincrementaldecoder(encoding)(), 0
        for at in range(0, len(body), _STEP):
            piece = decoder.decode(body[at : at + _STEP]).encode()
            if end + len(piece) > at + _STEP:  # it would overwrite what is still to be read
                raise RequestError("bad_request", "Send this JSON as UTF-8.")
            body[end : end + len(piece)] = piece
            end += len(piece)
        del body[end:]


def _outline(body: bytearray) -> tuple[bytes, dict[str, tuple[int, int]]]:
    """The JSON with a placeholder for each long string, and each placeholder's range in `body`."""
    view, at = memoryview(body), 0
    pieces: list[bytes | memoryview] = []
    long_strings = {}
    for count, (start, end) in enumerate(_strings(body)):
        _check_values(count // 2)  # a value may have a key
        if end - start > _LONGEST_PARAMETER:
            description = f"<{end - start} bytes of text, from byte {start}>"
            long_strings[description] = start, end
            pieces += view[at:start], description.encode()
            at = end
    pieces.append(view[at:])
    if sum(map(len, pieces)) > _LARGEST_OUTLINE:
        message = f"The JSON has over {megabytes(_LARGEST_OUTLINE)} beside its images."
        raise RequestError("bad_request", f"{message} An image is one string of base64.")
    outline = b"".join(pieces)
    _check_values(sum(map(outline.count, (b",", b"[", b"{"))))
    return outline, long_strings


def _check_values(count: int) -> None:
    if count > _MOST_VALUES:
        message = f"The JSON has over {_MOST_VALUES} values. An image is one string of base64."
        raise RequestError("bad_request", message)


def _strings(body: bytearray) -> Iterator[tuple[int, int]]:
    """Yields the start and end of each JSON string's content."""
    end = -1
    while start := body.find(b'"', end + 1) + 1:
        end = body.find(b'"', start)
        if end > 0 and body[end - 1] == ord("\\"):  # only then is the slower search needed
            end = found.end() if (found := _REST_OF_STRING.match(body, start)) else -1
        if end < 0:
            raise ValueError(f"the string that starts at byte {start} does not end")
        yield start, end


def _take_images(document: dict[str, Any], names: tuple[str, ...]) -> Iterator[str]:
    """Pops the images from the document, so that only the parameters remain."""
    if not document.keys() & names:
        message = f"The JSON has no {names[0]!r}. Its keys are {quote(list(document))}."
        raise RequestError("missing_image", message)
    for name in names:
        given = document.pop(name, None) or []
        for text in given if isinstance(given, list) else [given]:
            if not isinstance(text, str | None):
                message = f"{name!r} must hold base64 or a data URL, not {quote(text)}."
                raise RequestError("bad_request", message)
            yield text or ""


def _unescaped(body: bytearray, start: int, end: int) -> memoryview:
    """Unescapes a JSON string in place. PHP escapes base64's "/", and .NET its "+"."""
    if (at := body.find(b"\\", start, end)) < 0:
        return memoryview(body)[start:end]
    written = at
    while at < end:
        piece = body[at : min(at + _STEP, end)]
        if at + len(piece) < end and (last := piece.rfind(b"\\", -len(r"\u0000"))) >= 0:
            piece = piece[:last].rstrip(b"\\") or piece  # so that no escape is cut in two
        text = json.loads(f'"{piece.decode("latin-1")}"', strict=False)
        body[written : written + len(text)] = text.encode("ascii", "replace")
        at, written = at + len(piece), written + len(text)
    return memoryview(body)[start:written]
