"""Removes a PNG's colour profile and text chunks before Pillow sees them.

Pillow would inflate them all, and reject the photo if one exceeds a megabyte. That limit is for the
whole process, and a higher one would let a small file cost much memory.
"""

import io
import zlib
from collections.abc import Iterator

from PIL.PngImagePlugin import MAX_TEXT_CHUNK

from convlet.image.containers import png_chunks

_METADATA = (b"iCCP", b"tEXt", b"zTXt", b"iTXt")
_WITH_ORIENTATION = (b"XML:com.adobe.xmp", b"Raw profile type exif", b"exif")  # texts' keywords


def without_unused(data: bytes) -> bytes:
    """The same bytes if nothing is to be left out, or else a copy."""
    kept, at, view = io.BytesIO(), 0, memoryview(data)
    for start, end in _unused(data):
        kept.write(view[at:start])
        at = end
    if not at:
        return data
    kept.write(view[at:])
    return kept.getvalue()


def _unused(data: bytes) -> Iterator[tuple[int, int]]:
    wanted = set(_WITH_ORIENTATION)
    for kind, start, end in png_chunks(data):
        if kind in _METADATA:
            keyword = data[start + 8 : min(start + 88, end)].partition(b"\0")[0]
            if keyword not in wanted or not _fits(kind, data[start + 9 + len(keyword) : end - 4]):
                yield start, end
            wanted.discard(keyword)


def _fits(kind: bytes, content: bytes) -> bool:
    """Whether a text chunk inflates within Pillow's limit. `content` follows the keyword."""
    if kind == b"tEXt" or (kind == b"iTXt" and content.startswith(b"\0")):  # not compressed
        return True
    stream = content[2:].split(b"\0", 2)[-1] if kind == b"iTXt" else content[1:]
    try:
        return len(zlib.decompressobj().decompress(stream, MAX_TEXT_CHUNK)) < MAX_TEXT_CHUNK
    except zlib.error:
        return False
