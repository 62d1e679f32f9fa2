"""A NumPy view of a Pillow image's own memory. `np.asarray` would copy it twice."""

import ctypes

import numpy as np
from PIL import Image, _imaging

from convlet.graph.tensor import Array

# Pillow exports only an image that lies in one block, and splits at 16 MB by default. A block is
# never allocated larger than its image, so other users of Pillow in this process lose nothing.
_imaging.set_block_size(max(_imaging.get_block_size(), 1 << 30))


class _ArrowArray(ctypes.Structure):
    """The leading fields of the Arrow C data interface's array."""

    _fields_ = (
        ("counts", ctypes.c_int64 * 5),
        ("buffers", ctypes.POINTER(ctypes.c_void_p)),
        ("children", ctypes.POINTER(ctypes.c_void_p)),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Export:
    """Keeps the pixels alive for as long as an array refers to them."""

    def __init__(self, image: Image.Image, shape: tuple[int, int, int]) -> None:
        _, self._capsule = image.__arrow_c_array__()
        array = _ArrowArray.from_address(_capsule_pointer(self._capsule, b"arrow_array"))
        if image.mode == "RGB":  # a list of pixels, whose one child holds the bytes
            array = _ArrowArray.from_address(array.children[0])
        data = (array.buffers[1], True)
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": shape, "data": data}


def view(image: Image.Image) -> Array:
    """Height x width x 1 for a loaded "L" image; for "RGB", x 4 with the last byte unused."""
    shape = (image.height, image.width, 1 if image.mode == "L" else 4)
    # A read-only image borrows its memory, and aligned rows have gaps: neither exports rightly.
    if not image.readonly and _imaging.get_alignment() == 1:
        try:
            return np.asarray(_Export(image, shape))
        except ValueError:
            pass  # in several blocks: a caller made it before this module was imported
    packed = image.tobytes("raw", "L" if image.mode == "L" else "RGBX")
    return np.frombuffer(packed, np.uint8).reshape(shape)
