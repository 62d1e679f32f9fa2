"""Bytes in, input tensor out.

The service's front imports this package to read headers, so Pillow and the native library load
only when a photo is first decoded.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from convlet.image.errors import DamagedImage, ImageTooLarge, UnsupportedImage
from convlet.image.header import MAX_PIXELS, Header, probe
from convlet.image.preprocess import Preprocess

if TYPE_CHECKING:
    from convlet.image.decoding import Decoded, decode
    from convlet.image.resize import to_tensor

__all__ = [
    "MAX_PIXELS",
    "DamagedImage",
    "Decoded",
    "Header",
    "ImageTooLarge",
    "Preprocess",
    "UnsupportedImage",
    "decode",
    "probe",
    "to_tensor",
]

_LAZY = {"Decoded": "decoding", "decode": "decoding", "to_tensor": "resize"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
    return globals()[name]
