"""Detects truncated files where their decoders cannot.

Half a HEIC decodes to a half-green photo, and half an animation still has its first frame. A JPEG
that lacks only its end marker has every pixel, and does not decode. Two cuts go undetected in a
JPEG: one within its last two 8 x 8 blocks, and one that was given a new end marker.
"""

import struct
from collections import deque
from collections.abc import Callable, Iterator

from convlet.image import containers
from convlet.image.header import cut_off, reading

_MAX_TIFF_PAGES = 1000  # checked; it also ends a loop of pages
_ONES = b"\xff\0" * 8  # as much as a JPEG's decoder reads ahead. No Huffman code is all ones


def check_whole(name: str, data: bytes) -> None:
    with reading(name):
        if any(end > len(data) for end in _DECLARED_ENDS[name](data)):
            raise cut_off(name)


def jpeg_endings(data: bytes) -> list[bytes]:
    """Returns the endings to try appending. A complete file decodes alike with each of them."""
    if data.endswith(containers.JPEG_END):
        return [b""]
    with reading("JPEG"):
        segments = dict(containers.jpeg_segments(data))
        if data.find(containers.JPEG_END, segments[0xDA]) >= 0:  # a trailer follows it
            return [b""]
        if 0xC2 not in segments:
            # An end marker would have missing rows filled with grey. Without one, the decoder
            # stops at the last row, or else runs out of data.
            return [_ONES]
        # A progressive JPEG is decoded only at its end marker. If its last scan is whole, what
        # stands between the two is never read.
        if _finished_coefficients(data) < 64 * data[segments[0xC2] + 5]:
            raise cut_off("JPEG")
        return [containers.JPEG_END, bytes(range(255)) * 16 + containers.JPEG_END]


def _finished_coefficients(data: bytes) -> int:
    """Counts the coefficients whose last bit is in a progressive JPEG, over all components."""
    count = 0
    for at in containers.bounded(containers.jpeg_scans(data)):
        components = data[at]
        first, last, bits = struct.unpack_from("3B", data, at + 1 + 2 * components)
        count += components * (last - first + 1) if bits & 15 == 0 else 0
    return count


def _jpeg(data: bytes) -> Iterator[int]:
    """The decoder notices a cut in the first picture. An MPO's index lists the others."""
    # Editors leave stale indexes behind, so one counts only if a picture starts and does not end.
    ended = max(0, data.rfind(containers.JPEG_END))
    if data.find(b"\xff\xd8", ended) < 0 and data.find(b"\xff\xda", ended) < 0:
        return
    for marker, at in containers.jpeg_segments(data):
        if marker == 0xE2 and data.startswith(b"MPF\0", at):
            index = data[at + 4 : at + 0xFFFF]
            entries = bytes(containers.TiffDirectory(index).values(0xB002))
            layout = "<4xII4x" if index.startswith(b"II") else ">4xII4x"
            pictures = struct.iter_unpack(layout, entries)
            yield from (at + 4 + offset + size for size, offset in pictures if offset)


def _png(data: bytes) -> Iterator[int]:
    """The decoder notices missing rows, so only an animation needs its closing chunk."""
    animated = False
    for kind, _, end in containers.png_chunks(data):
        if kind == b"IEND":
            return
        animated |= kind == b"acTL"
        yield end
    if animated:
        raise EOFError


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


_DECLARED_ENDS: dict[str, Callable[[bytes], Iterator[int]]] = {
    "JPEG": _jpeg,
    "PNG": _png,
    "WebP": lambda data: iter([8 + int.from_bytes(data[4:8], "little")]),
    "GIF": lambda data: _walk(containers.gif_blocks(data)),
    "BMP": lambda data: iter(()),  # one picture, and its decoder notices
    "TIFF": _tiff,
    "HEIC": _heif,
    "AVIF": _heif,
}
