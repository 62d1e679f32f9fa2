"""What the model sees of a photo, and how much of it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from convlet.backends.interface import TensorInfo
from convlet.image import Preprocess, decode, to_tensor
from convlet.tools.photos import map_photos, spread

SAMPLE = 15


def share_seen(photos: Sequence[Path], preprocess: Preprocess) -> float:
    """What the centre crop leaves of a typical photo or its region, along the side it cuts most."""

    def share(photo: Path) -> float:
        decoded = decode(photo.read_bytes(), preprocess)
        size = (decoded.region(preprocess.crops[0]) if preprocess.crops else decoded).size
        return float(min(*np.divide(preprocess.size, preprocess.resized(*size)), 1))

    shares = [s for s in map_photos(share, spread(photos, SAMPLE)) if isinstance(s, float)]
    return float(np.median(shares or [1]))


def as_seen(photo: Path, preprocess: Preprocess) -> Image.Image:
    """The model's input, as a picture."""
    preprocess = replace(preprocess, layout="nhwc")
    info = TensorInfo(
        "", (1, *preprocess.size, 1 if preprocess.channels == "gray" else 3), "float32"
    )
    x = to_tensor(decode(photo.read_bytes(), preprocess), preprocess, info)[0]
    levels = np.rint(x * (preprocess.std or 1) + (preprocess.mean or 0)).clip(0, 255)
    rgb = levels[..., ::-1] if preprocess.channels == "bgr" else levels
    return Image.fromarray(np.broadcast_to(rgb, (*preprocess.size, 3)).astype(np.uint8))


def whole(photo: Path, side: int) -> Image.Image:
    """Upright and in sRGB, with a short side of no less than `side` if the photo has that."""
    pixels = decode(photo.read_bytes(), Preprocess((side, side))).pixels
    skip = max(min(pixels.shape[:2]) // (4 * side), 1)  # spares copying a large photo
    pixels = pixels[::skip, ::skip]
    return Image.fromarray(pixels[..., :3] if pixels.shape[2] > 1 else pixels[..., 0])
