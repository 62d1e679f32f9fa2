"""Pictures that `teach` generates: augmented copies of photos, and pictures of no class.

All are RGB bytes, rows x columns x 3, and depend only on their seed.
"""

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from convlet.graph import Array

SHAPES, BLURS, COVERS = 40, 64, 32  # how many pictures of each kind
_SIDE = 224
_COVER_COLOURS = ((0, 0, 0), (255, 255, 255), (150, 150, 150), (160, 80, 50))  # the last is skin


def darker(photo: Image.Image, random: np.random.Generator) -> Array:
    """The photo as it would look at dusk."""
    return _noisy(np.asarray(photo) * random.uniform(0.15, 0.5), random.uniform(0, 8), random)


def infrared(photo: Image.Image, random: np.random.Generator) -> Array:
    """The photo as a camera's night mode would show it: grey, blurry and grainy."""
    blur = ImageFilter.GaussianBlur(random.uniform(0, 0.015) * min(photo.size))
    grey = np.atleast_3d(np.asarray(photo.convert("L").filter(blur))) * random.uniform(0.4, 1.1)
    return _noisy(grey, random.uniform(0, 14), random).repeat(3, axis=2)


def shifted(photo: Image.Image, random: np.random.Generator) -> Array:
    """The photo as it would look after a knock to the camera."""
    kept = random.uniform(0.82, 0.94)
    corner = random.uniform(0, 1 - kept, 2) * photo.size
    box = (*corner.tolist(), *(corner + kept * np.array(photo.size)).tolist())
    return np.asarray(photo.resize(photo.size, Image.Resampling.BILINEAR, box))


AUGMENTATIONS = (darker, infrared, shifted)


def shapes(seed: int) -> Array:
    """Overlapping shapes of all sizes, which have the edges and textures of an unrelated photo."""
    random = np.random.default_rng(seed)

    def colour() -> tuple[int, ...]:
        return tuple(random.integers(0, 256, 3).tolist())

    picture = Image.new("RGB", (_SIDE, _SIDE), colour())
    draw = ImageDraw.Draw(picture)
    sizes = _SIDE * random.uniform(0.15, 0.9, int(random.integers(10, 150))) ** 2.5
    for size in np.sort(sizes)[::-1]:
        centre, kind = random.uniform(0, _SIDE, 2), random.integers(3)
        half = size * random.uniform(0.3, 1, 2)
        if kind < 2:
            (draw.ellipse, draw.rectangle)[kind]([*(centre - half), *(centre + half)], colour())
        else:
            corners = centre + 1.5 * random.uniform(-size, size, (3, 2))
            draw.polygon(corners.ravel().tolist(), colour())
    picture = ImageEnhance.Color(picture).enhance(random.uniform(0.1, 1))
    return np.asarray(picture.filter(ImageFilter.GaussianBlur(random.uniform(0, 2.5))))


def blur(seed: int) -> Array:
    """Shapes as a small region of a frame would show them: soft, grainy and low in contrast."""
    random = np.random.default_rng(1000 + seed)
    side = int(random.uniform(24, 90))
    small = Image.fromarray(shapes(100 + seed)).resize((side, side), Image.Resampling.BOX)
    mean = np.asarray(small).mean(axis=(0, 1))
    levels = mean + (np.asarray(small) - mean) * random.uniform(0.4, 1)
    levels += random.normal(0, random.uniform(2, 18), (side, side, 1))
    grainy = Image.fromarray(levels.clip(0, 255).astype(np.uint8))
    return np.asarray(grainy.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC))


def cover(seed: int) -> Array:
    """What a covered or dazzled lens gives: shading, noise, and the streaks of tape or cloth."""
    random = np.random.default_rng(seed)
    colour, streaked, level = np.unravel_index(seed, (len(_COVER_COLOURS), 2, 4))

    def smooth(rows: int, columns: int, height: float) -> Array:
        coarse = Image.fromarray(random.uniform(-height, height, (rows, columns)).astype("f"))
        return np.atleast_3d(np.asarray(coarse.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)))

    streaks = smooth(int(random.integers(4, 40)), 2, 10 * int(streaked))
    levels = smooth(2, 2, 25) + (streaks.swapaxes(0, 1) if colour % 2 != level % 2 else streaks)
    return _noisy(levels + np.array(_COVER_COLOURS[colour]), int(level) ** 2, random)


def _noisy(levels: Array, deviation: float, random: np.random.Generator) -> Array:
    """Adds noise whose grain is one to two pixels wide, as it is after compression."""
    height, width, channels = levels.shape
    grain = random.uniform(1, 2)
    coarse = random.standard_normal(
        (channels, int(height / grain) + 1, int(width / grain) + 1), np.float32
    )
    planes = [
        Image.fromarray(each).resize((width, height), Image.Resampling.BILINEAR) for each in coarse
    ]
    noise = np.dstack([np.asarray(plane) for plane in planes])
    return np.asarray(np.rint(levels + deviation * noise).clip(0, 255), np.uint8)
