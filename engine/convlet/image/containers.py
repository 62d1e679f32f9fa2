"""Walks over the structure of image files, without touching their pixels.

Each raises EOFError, IndexError or struct.error where the data ends too early.
"""

import re
import struct
from collections.abc import Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
JPEG_END = b"\xff\xd9"

# Real files have dozens of parts before their pixels, and a few thousand at the very most.
_MAX_HEADER_PARTS = 10_000
_JPEG_MARKER = re.compile(rb"\xff[^\0\xd0-\xd7\xff]")  # that ends a scan's data
_TIFF_INTEGERS = {1: "B", 3: "H", 4: "I", 7: "B", 8: "h", 9: "i", 16: "Q"}


def bounded(parts: Iterator[T]) -> Iterator[T]:
    """Keeps a header made of millions of empty parts from stalling its reader."""
    yield from islice(parts, _MAX_HEADER_PARTS)
    if next(parts, None) is not None:
        raise ValueError("its header does not end")


def jpeg_segments(data: bytes, at: int = 2) -> Iterator[tuple[int, int]]:
    """Yields each marker and the offset of its content, up to and including the next scan's."""
    marker = 0
    while marker != 0xDA:
        at = data.find(b"\xff", at)  # cameras leave stray bytes between segments
        if at < 0:
            raise EOFError
        marker = data[at + 1]
        yield marker, at + 4
        has_length = 0xC0 <= marker < 0xFF and not 0xD0 <= marker <= 0xD9
        at += 2 + struct.unpack_from(">H", data, at + 2)[0] if has_length else 1


def jpeg_scans(data: bytes) -> Iterator[int]:
    """The offset of each scan's header, in a JPEG that has no end marker."""
    marker = _JPEG_MARKER.search(data, 2)
    while marker:
        *_, (_, at) = bounded(jpeg_segments(data, marker.start()))
        yield at
        marker = _JPEG_MARKER.search(data, at)


def png_chunks(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Yields the type, start and end of each chunk, including the closing one if there is one."""
    at, kind = 8, b""
    while kind != b"IEND" and at != len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        yield kind, at, at + 12 + length
        at += 12 + length


def gif_blocks(data: bytes) -> Iterator[int]:
    """The offset of each frame's descriptor, and zero for every other step of the walk."""

    def palette_bytes(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    at = 13 + palette_bytes(data[10])
    while at != len(data) and (kind := data[at]) != ord(";"):  # some writers omit the trailer
        yield at if kind == ord(",") else 0
        if kind not in b",!":
            at += 1
            continue
        at += 11 + palette_bytes(data[at + 9]) if kind == ord(",") else 2
        while length := data[at]:
            yield 0
            at += 1 + length
        at += 1


def boxes(data: bytes, start: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    """The type, and the start and end of the content, of each HEIF box in a range."""
    while start + 8 <= end:
        length, kind = struct.unpack_from(">I4s", data, start)
        content = start + 8
        if length == 1:
            length, content = struct.unpack_from(">Q", data, content)[0], content + 8
        stop = max(start + length, content) if length else end
        yield kind, content, stop
        start = stop


def find_box(data: bytes, *path: bytes) -> tuple[int, int]:
    start, end = 0, len(data)
    for wanted in path:
        found = next((box for box in bounded(boxes(data, start, end)) if box[0] == wanted), None)
        if found is None:
            raise EOFError
        start, end = found[1] + (4 if wanted == b"meta" else 0), found[2]  # meta has a version
    return start, end


class TiffDirectory:
    """The integer tags of one TIFF directory, classic or big: by default the first."""

    def __init__(self, data: bytes, at: int | None = None) -> None:
        self._data = data
        self._order = "<" if data.startswith(b"II") else ">"
        big = b"+" in data[2:4]
        self._offset = self._order + ("Q" if big else "I")
        word = self._word = struct.calcsize(self._offset)
        at = self._read(self._offset, word) if at is None else at
        count = self._read(self._order + ("Q" if big else "H"), at)
        first, stride = at + (8 if big else 2), 4 + 2 * word
        entries = range(first, first + count * stride, stride)
        self._entries = {self._read(self._order + "H", e): e for e in bounded(iter(entries))}
        self.next = self._read(self._offset, entries.stop)  # zero after the last page

    def counts(self) -> dict[int, int]:
        """How many values each tag claims."""
        return {tag: self._read(self._offset, entry + 4) for tag, entry in self._entries.items()}

    def values(self, tag: int, limit: int = _MAX_HEADER_PARTS) -> tuple[int, ...]:
        entry = self._entries.get(tag)
        code = entry and _TIFF_INTEGERS.get(self._read(self._order + "H", entry + 2))
        if not entry or not code:
            return ()
        count, at = self._read(self._offset, entry + 4), entry + 4 + self._word
        if count * struct.calcsize(code) > self._word:
            at = self._read(self._offset, at)
        return struct.unpack_from(f"{self._order}{min(count, limit)}{code}", self._data, at)

    def value(self, tag: int, default: int = 0) -> int:
        return (self.values(tag, 1) or (default,))[0]

    def _read(self, layout: str, at: int) -> int:
        value: int = struct.unpack_from(layout, self._data, at)[0]
        return value
