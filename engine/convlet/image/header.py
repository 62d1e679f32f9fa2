"""Reads a photo's format, size and memory cost from its header alone.

This is plain Python with bounded work, so that limits are checked before any decoder sees the file.
Pillow's `open` will not do: for some formats it runs C code, or allocates the canvas.
"""

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile

from convlet.image import containers
from convlet.image.containers import bounded
from convlet.image.errors import DamagedImage, ImageTooLarge, UnsupportedImage
from convlet.image.preprocess import Preprocess
from convlet.system.text import plain_number

FORMATS = ("JPEG", "PNG", "WebP", "GIF", "BMP", "TIFF", "HEIC", "AVIF")
MAX_PIXELS = 120_000_000  # the default limit, which counts decoded pixels
MAX_SIDE = 250_000  # row buffers and filters grow with a side, however thin the image
_BYTES_PER_SIDE_PIXEL = 200
_DECODER_BYTES = 2 << 20
_LONGEST_LINE = 500  # bytes, in data that an error may describe as text


@dataclass(frozen=True)
class Header:
    format: str
    width: int  # as stored, before any rotation
    height: int
    decode_bytes: int  # an estimate of the peak memory of decoding and resizing


@dataclass(frozen=True)
class _Canvas:
    width: int
    height: int
    pixel_bytes: float  # peak memory per decoded pixel
    fixed_bytes: float = 0  # what decoding at a reduced scale does not save
    several_scans: bool = False  # a JPEG whose coefficients are all kept, at any scale


def probe(
    data: bytes,
    preprocess: Preprocess | None = None,
    max_pixels: int | None = None,
    formats: Sequence[str] = FORMATS,
) -> Header:
    if not data:
        raise DamagedImage("The image is empty: it has no bytes.")
    if (name := format_of(data)) is None:
        raise _unsupported(data, formats)
    if name not in formats:
        raise UnsupportedImage(f"{name} is not accepted here. Use one of {', '.join(formats)}.")
    with reading(name):
        canvas = _CANVASES[name](data)
    width, height = canvas.width, canvas.height
    reducible = name == "JPEG" and width * height > 0
    reduction = preprocess.reduction(height, width) if preprocess and reducible else 1
    check_size(width, height, max_pixels, 1 if canvas.several_scans else reduction)
    memory = width * height * canvas.pixel_bytes / reduction**2 + canvas.fixed_bytes
    memory += max(width, height) * _BYTES_PER_SIDE_PIXEL + len(data) + _DECODER_BYTES
    return Header(name, width, height, int(memory))


def check_size(width: int, height: int, max_pixels: int | None, reduction: int = 1) -> None:
    """Checks the limits. `max_pixels` counts full-size pixels, and the default decoded ones."""
    found = f"The image is {width} x {height} pixels"
    if width <= 0 or height <= 0:
        raise DamagedImage(f"{found}, so there is nothing in it.")
    if width * height > (MAX_PIXELS * reduction**2 if max_pixels is None else max_pixels):
        limit = f"{plain_number((max_pixels or MAX_PIXELS) / 1e6, 6)} megapixels"
        raise ImageTooLarge(f"{found}, over the limit of {limit}. Scale it down.")
    if max(width, height) > MAX_SIDE:
        raise ImageTooLarge(f"{found}, over the limit of {MAX_SIDE} a side. Scale it down.")


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Converts the exceptions from parsing a broken file into `DamagedImage`."""
    try:
        yield
    except (EOFError, IndexError, OverflowError, struct.error):
        raise cut_off(name) from None
    except ValueError as error:
        raise damaged(name, error) from None


def cut_off(name: str) -> DamagedImage:
    return DamagedImage(f"The {name} image is cut off (truncated). Use the whole file.")


def damaged(name: str, cause: object) -> DamagedImage:
    return DamagedImage(f"The {name} image is damaged: {str(cause).strip().rstrip('.')}.")


_SIGNATURES = re.compile(
    rb"(?P<JPEG>\xff\xd8\xff)|(?P<PNG>\x89PNG\r\n\x1a\n)|(?P<WebP>RIFF....WEBP)|(?P<GIF>GIF8[79]a)"
    rb"|(?P<BMP>BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0)|(?P<TIFF>II[*+]\0|MM\0[*+])",
    re.DOTALL,
)

# What people send by mistake, so that the error can name it.
_OTHERS = {
    rb"%PDF": "a PDF document",
    rb"PK\x03\x04": "a ZIP archive",
    rb"....ftyp": "a video or a camera's raw file",
    rb"\xff\x0a|....JXL ": "a JPEG XL image",
    rb"\xff\x4f\xff\x51|....jP  ": "a JPEG 2000 image",
    rb"8BPS": "a Photoshop document",
    rb"\s*(<\?xml.*)?<svg": "an SVG drawing",
    rb"\s*<(?i:!doctype html|html)": "an HTML page",
    rb"data:image/|/9j/|iVBORw0K": "base64 text",
    rb"version https://git-lfs": "a Git LFS pointer",
    rb"(?i:[^\0\n]+\.(jpe?g|png|webp|gif|bmp|tiff?|heic|avif))\Z": "a file's name or address",
}


def format_of(data: bytes) -> str | None:
    """The supported format that the first 256 bytes announce, if any."""
    if (match := _SIGNATURES.match(data)) and match.lastgroup:
        return match.lastgroup
    if data[4:8] == b"ftyp":
        end = min(int.from_bytes(data[:4]), 256)
        for brand in (data[at : at + 4] for at in range(8, end, 4)):
            if brand in (b"avif", b"avis"):
                return "AVIF"
            if brand in (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx"):
                return "HEIC"
    return None


def _unsupported(data: bytes, formats: Sequence[str]) -> UnsupportedImage:
    kinds = (kind for start, kind in _OTHERS.items() if re.match(start, data[:512], re.DOTALL))
    kind = next(kinds, "text" if _is_text(data[:4096]) else None)
    found = f"This is {kind}, not a supported image" if kind else "This is not a supported image"
    return UnsupportedImage(f"{found}. Use one of {', '.join(formats)}.")


def _is_text(start: bytes) -> bool:
    """Raw pixels may all be printable too, but they do not come in short lines."""
    has_controls = re.search(rb"[\0-\x08\x0e-\x1f]", start)
    return not has_controls and all(len(line) <= _LONGEST_LINE for line in start.splitlines())


def _jpeg(data: bytes) -> _Canvas:
    frame = progressive = scan = 0
    for marker, scan in bounded(containers.jpeg_segments(data)):
        if 0xC0 <= marker <= 0xCF and marker not in (0xC4, 0xC8, 0xCC):
            frame, progressive = scan, marker & 3 == 2
            if data[frame] != 8 or marker & 3 == 3:
                raise UnsupportedImage("This JPEG is lossless or not 8-bit. Save it as a PNG.")
    if not frame:
        raise ValueError("it has no frame header")
    height, width, count = struct.unpack_from(">HHB", data, frame + 1)
    coefficients = 0.0
    if several_scans := bool(progressive) or data[scan] < count:
        blocks = [(byte >> 4) * (byte & 15) for byte in data[frame + 7 : frame + 6 + 3 * count : 3]]
        coefficients = 2 * width * height * sum(blocks) / max([1, *blocks])
    copy = 0 if data.endswith(containers.JPEG_END) else len(data)  # with an ending added
    return _Canvas(width, height, {1: 1, 3: 4}.get(count, 8), coefficients + copy, several_scans)


def _png(data: bytes) -> _Canvas:
    width, height, _, colour = struct.unpack_from(">IIBB", data, 16)
    kinds = (kind for kind, _, _ in bounded(containers.png_chunks(data)))
    chunks = set(takewhile(b"IDAT".__ne__, kinds))
    plain = colour in (0, 2) and not chunks & {b"tRNS", b"acTL"}
    return _Canvas(width, height, 4 if plain else 13, len(data))  # a copy, without its metadata


def _webp(data: bytes) -> _Canvas:
    kind, fields = struct.unpack_from("4s4x10s", data, 12)
    if kind == b"VP8X":
        width, height = (int.from_bytes(fields[at : at + 3], "little") + 1 for at in (4, 7))
    elif kind == b"VP8L":
        bits = int.from_bytes(fields[1:5], "little")
        width, height = (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    else:
        width, height = (side & 0x3FFF for side in struct.unpack_from("<HH", fields, 6))
    return _Canvas(width, height, 17)


def _gif(data: bytes) -> _Canvas:
    frame = next(filter(None, bounded(containers.gif_blocks(data))), None)
    if frame is None:
        raise EOFError
    width, height = struct.unpack_from("<HH", data, 6)
    left, top, columns, rows = struct.unpack_from("<4H", data, frame + 1)
    return _Canvas(max(width, left + columns), max(height, top + rows), 10)


def _bmp(data: bytes) -> _Canvas:
    width, height = struct.unpack_from("<HH" if data[14] == 12 else "<ii", data, 18)
    return _Canvas(width, abs(height), 8)


def _tiff(data: bytes) -> _Canvas:
    page = containers.TiffDirectory(data)
    width, height = page.value(256), page.value(257)
    # One strip or tile is held as stored, and a tile may be larger than the image.
    stored = max(4, page.value(258, 1) * page.value(277, 1) / 8)
    piece = page.value(322) * page.value(323) or width * min(height, page.value(278, height))
    # Pillow reads every tag, and makes several objects for each strip or tile.
    tags = sum(
        min(n, len(data)) * (500 if t in (273, 324) else 8) for t, n in page.counts().items()
    )
    return _Canvas(width, height, 9, abs(piece * stored) + tags)


def _heif(data: bytes, pixel_bytes: int) -> _Canvas:
    """Measures the largest image in the file. The others are the photo's tiles and previews."""
    sizes, heavy = [(0, 0)], False
    properties = containers.boxes(data, *containers.find_box(data, b"meta", b"iprp", b"ipco"))
    for kind, at, end in bounded(properties):
        if end > len(data):
            raise EOFError
        if kind == b"ispe":
            sizes.append(struct.unpack_from(">II", data, at + 4))
        elif kind == b"pixi":
            heavy |= data[at + 5] > 8  # bits a sample
        elif kind == b"auxC":
            heavy |= re.search(rb"alpha|auxid:1", data[at : at + 64]) is not None
    width, height = max(sizes, key=lambda size: size[0] * size[1])
    return _Canvas(width, height, pixel_bytes + (6 if heavy else 0))


_CANVASES: dict[str, Callable[[bytes], _Canvas]] = {
    "JPEG": _jpeg,
    "PNG": _png,
    "WebP": _webp,
    "GIF": _gif,
    "BMP": _bmp,
    "TIFF": _tiff,
    "HEIC": lambda data: _heif(data, 13),
    "AVIF": lambda data: _heif(data, 11),
}
