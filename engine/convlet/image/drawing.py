"""Pictures for people: what a model was given, and where it found a class."""

import io

import numpy as np
from PIL import Image

from convlet.backends.interface import TensorInfo
from convlet.graph.tensor import Array
from convlet.image.decoding import Decoded
from convlet.image.preprocess import Preprocess
from convlet.image.resize import to_tensor

_WARM, _HOT = np.array([255, 220, 0]), np.array([255, 0, 0])
_OPACITY = 0.65  # at the hottest point


def as_seen(x: Array, preprocess: Preprocess, info: TensorInfo) -> Array:
    """A model's input as RGB pixels again: `to_tensor` backwards, but for the resizing."""
    if preprocess.layout == "nchw":
        values = x.reshape(-1, *preprocess.size).transpose(1, 2, 0)
    else:
        values = x.reshape(*preprocess.size, -1)
    if info.dtype != "uint8" or preprocess.mean or preprocess.std:
        values = info.quant.decode(values) if info.quant else values.astype(np.float32)
        values = values * np.array(preprocess.std or 1) + np.array(preprocess.mean or 0)
    pixels = np.broadcast_to(np.rint(values).clip(0, 255), (*preprocess.size, 3))
    return np.asarray(pixels[..., :: -1 if preprocess.channels == "bgr" else 1], np.uint8)


def reduced(decoded: Decoded, side: int) -> Array:
    """A whole photo as RGB pixels, at most `side` of them each way."""
    size = Preprocess((min(side, max(decoded.size)),) * 2, "pad").resized(*decoded.size)
    return to_tensor(decoded, Preprocess(size, layout="nhwc"), TensorInfo("", (*size, 3), "uint8"))


def under_heat(pixels: Array, scores: Array) -> Array:
    """Clear up to the mean of the positions' scores, then yellow, and red at the highest."""
    for _ in ("down", "across"):  # lone positions are noisy, a transformer's above all
        padded = np.pad(scores, ((1, 1), (0, 0)), "edge")
        scores = ((padded[:-2] + 2 * padded[1:-1] + padded[2:]) / 4).T
    above = np.nan_to_num(scores - scores.mean()).astype(np.float32)
    if above.max() <= 1e-4 * np.abs(scores).max():  # equal but for rounding
        return pixels
    height, width = pixels.shape[:2]
    smooth = np.asarray(Image.fromarray(above).resize((width, height), Image.Resampling.BICUBIC))
    heat = (smooth / smooth.max()).clip(0, 1)[..., None]
    colour = _WARM + heat * (_HOT - _WARM)
    return np.asarray(np.rint(pixels + _OPACITY * heat * (colour - pixels)), np.uint8)


def as_png(pixels: Array) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()
