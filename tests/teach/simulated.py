"""Simulated nights and covered lenses, as a camera would send them. The benchmarks use them too.

They are made on whole frames, and share no code with the copies that `teach` learns from.
"""

import io
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageFilter

from convlet.graph import Array


def jpeg(frame: Image.Image) -> bytes:
    file = io.BytesIO()
    frame.save(file, "JPEG", quality=85)
    return file.getvalue()


def _captured(levels: Array, noise: float, random: np.random.Generator) -> bytes:
    levels = levels + noise * random.standard_normal(levels.shape, np.float32)
    return jpeg(Image.fromarray(levels.clip(0, 255).astype(np.uint8)))


def nights(frame: Image.Image, seed: int) -> Iterator[bytes]:
    """A quarter of the light with noise, and then blurred, noisy grey."""
    random = np.random.default_rng(seed)
    yield _captured(np.asarray(frame, np.float32) / 4, random.uniform(2, 7), random)
    grey = frame.convert("L").filter(ImageFilter.GaussianBlur(random.uniform(1, 2)))
    levels = np.asarray(grey, np.float32) * random.uniform(0.6, 1)
    yield _captured(levels, random.uniform(4, 10), random)


def covered(frame: Image.Image, seed: int) -> Iterator[bytes]:
    """Black, white, fog, a finger and tape."""
    random, (width, height) = np.random.default_rng(seed), frame.size
    y, x = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j][..., None]  # type: ignore[misc]
    blurred = np.asarray(frame.filter(ImageFilter.GaussianBlur(width / 50)))
    for levels in (
        random.uniform(0, 15),
        random.uniform(235, 255),
        0.1 * blurred + random.uniform(130, 200),
        np.exp(-x * x - y * y) * (200, 50, 30) * random.uniform(0.4, 1),
        np.array([150, 120, 70]) * random.uniform(0.3, 1.2) + 6 * np.sin(y * random.uniform(9, 99)),
    ):
        yield _captured(np.broadcast_to(levels, blurred.shape), random.uniform(0, 6), random)
