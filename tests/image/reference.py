"""The preprocessing that models are trained with."""

import numpy as np
from PIL import Image

FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}


def torchvision(image, size, short_side, interpolation="bilinear"):
    """Resize(short_side) and CenterCrop(size), as torchvision does them on a PIL image."""
    height, width = size
    if short_side != "stretch":
        long_side = int(short_side * max(image.size) / min(image.size))
        is_portrait = image.width <= image.height
        width, height = (short_side, long_side) if is_portrait else (long_side, short_side)
    resized = np.asarray(image.resize((width, height), FILTERS[interpolation]).convert("RGB"))
    top, left = round((height - size[0]) / 2), round((width - size[1]) / 2)
    return resized[None, top : top + size[0], left : left + size[1]].astype(int)
