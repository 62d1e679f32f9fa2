"""Finds the cut-off files that their decoders would accept.

Half a HEIC decodes to a half-green photo, and half an animation still has its first frame.
"""

import struct
from collections import deque
from collections.abc import Callable, Iterator

from convlet.image import containers
from convlet.image.header import cut_off, reading

_MAX_TIFF_PAGES = 1000  # checked; it also ends a loop of pages


def check_whole(name: str, data: bytes) -> None:
    with reading(name):
        if any(end > len(data) for end in _PROMISED_ENDS[name](data)):
            raise cut_off(name)


def _jpeg(data: bytes) -> Iterator[int]:
    """The decoder notices a cut in the first picture. An MPO's index lists the others."""
    # Editors leave stale indexes behind, so one counts only if a picture starts and does not end.
    ended = max(0, data.rfind(b"\xff\xd9"))
    if data.find(b"\xff\xd8", ended) < 0 and data.find(b"\xff\xda", ended) < 0:
        return
    for marker, at in containers.jpeg_segments(data):
        if marker == 0xE2 and data.startswith(b"MPF\0", at):
            index = data[at + 4 : at + 0xFFFF]
            entries = bytes(containers.TiffDirectory(index).values(0xB002))
            layout = "<4xII4x" if index.startswith(b"II") else ">4xII4x"
            pictures = struct.iter_unpack(layout, entries)
            yield from (at + 4 + offset + size for size, offset in pictures if offset)


def _walk(parts: Iterator[object]) -> Iterator[int]:
    """For formats that state no length: the walk itself fails at a cut."""
    deque(parts, maxlen=0)
    return iter(())


def _tiff(data: bytes) -> Iterator[int]:
    at = None
    for _ in range(_MAX_TIFF_PAGES):
        page = containers.TiffDirectory(data, at)
        for offsets, lengths in ((273, 279), (324, 325)):  # of strips, of tiles
            yield from map(sum, zip(page.values(offsets), page.values(lengths), strict=False))
        if not (at := page.next):
            return


def _heif(data: bytes) -> Iterator[int]:
    for kind, _, end in containers.bounded(containers.boxes(data, 0, len(data))):
        if kind in (b"meta", b"moov", b"mdat"):  # phones append trailers that are not boxes
            yield end
    # A box may also run "to the end of the file", so ask where each item's bytes lie.
    yield from containers.bounded(_heif_extents(data))


def _heif_extents(data: bytes) -> Iterator[int]:
    at, end = containers.find_box(data, b"meta", b"iloc")

    def take(size: int) -> int:
        nonlocal at
        at += size
        if at > end:
            raise EOFError
        return int.from_bytes(data[at - size : at])

    version = take(4) >> 24
    (offset_size, length_size), (base_size, index_size) = divmod(take(1), 16), divmod(take(1), 16)
    id_size = 4 if version == 2 else 2
    for _ in range(take(id_size)):
        take(id_size + (4 if version else 2))  # the item, and which data it lies in
        base = take(base_size)
        for _ in range(take(2)):
            take(index_size if version else 0)
            yield base + take(offset_size) + take(length_size)


_PROMISED_ENDS: dict[str, Callable[[bytes], Iterator[int]]] = {
    "JPEG": _jpeg,
    "PNG": lambda data: _walk(containers.png_chunks(data)),
    "WebP": lambda data: iter([8 + int.from_bytes(data[4:8], "little")]),
    "GIF": lambda data: _walk(containers.gif_blocks(data)),
    "BMP": lambda data: iter(()),  # one picture, and its decoder notices
    "TIFF": _tiff,
    "HEIC": _heif,
    "AVIF": _heif,
}
