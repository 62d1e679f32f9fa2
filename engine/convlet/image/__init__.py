"""Decodes and preprocesses photos into a model's input tensor.

Pillow and the native library are imported only when a photo is first decoded. So a process that
needs only the types and names here, such as the server's front process, never loads a decoder.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from convlet.image.errors import DamagedImage, ImageTooLarge, UnsupportedImage
from convlet.image.frames import BadFrame, RawFrame
from convlet.image.header import FORMATS, MAX_PIXELS, Header, format_of, probe
from convlet.image.preprocess import Preprocess
from convlet.image.regions import BadRegion, Box

if TYPE_CHECKING:
    from convlet.image.decoding import Decoded, decode, decode_probed
    from convlet.image.detail import is_blank
    from convlet.image.drawing import as_png, as_seen, reduced, under_heat
    from convlet.image.resize import to_tensor

__all__ = [
    "FORMATS",
    "MAX_PIXELS",
    "BadFrame",
    "BadRegion",
    "Box",
    "DamagedImage",
    "Decoded",
    "Header",
    "ImageTooLarge",
    "Preprocess",
    "RawFrame",
    "UnsupportedImage",
    "as_png",
    "as_seen",
    "decode",
    "decode_probed",
    "format_of",
    "is_blank",
    "probe",
    "reduced",
    "to_tensor",
    "under_heat",
]

_LAZY = {
    **dict.fromkeys(("Decoded", "decode", "decode_probed"), "decoding"),
    **dict.fromkeys(("as_png", "as_seen", "reduced", "under_heat"), "drawing"),
    "is_blank": "detail",
    "to_tensor": "resize",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
    return globals()[name]
