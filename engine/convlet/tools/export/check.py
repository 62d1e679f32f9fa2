"""Compares an export with the original PyTorch model, on synthetic inputs."""

from collections.abc import Callable

import numpy as np
from PIL import Image

from convlet.errors import ConvletError
from convlet.graph import Array
from convlet.runner import Runner

TOLERANCE = 1e-3  # of the largest output
# On average. Crops can be placed a pixel apart, which a smooth picture hardly shows.
_LEVELS = 2.0


def outputs(name: str, runner: Runner, original: Callable[[Array], Array]) -> None:
    """Compares the outputs on two inputs, neither of which was used to trace the export."""
    shape = runner.prepared.input.shape
    noise = np.random.default_rng(0).standard_normal(shape, np.float32)
    photo = runner.tensor(_picture()) if runner.prepared.recipe.preprocess else -noise
    for x in (photo, noise):
        expected, actual = original(x), runner.run(x).outputs[0]
        error, largest = np.abs(actual - expected).max(), np.abs(expected).max()
        if not error <= TOLERANCE * largest:
            raise ConvletError(
                f"the export of {name} is {error:.2g} away from PyTorch, on outputs of up to "
                f"{largest:.2g}, so it has not been added"
            )


def preprocessing(name: str, runner: Runner, original: Callable[[Image.Image], Array]) -> None:
    preprocess = runner.prepared.recipe.require_preprocess()
    picture = _picture().convert("L" if preprocess.channels == "gray" else "RGB")
    expected, actual = original(picture), runner.tensor(picture)
    level = 1 / np.mean(preprocess.std or 1)
    if actual.shape != expected.shape or not np.abs(actual - expected).mean() <= _LEVELS * level:
        raise ConvletError(
            f"the preprocessing of {name} is not what Convlet reads in its configuration, so it "
            "has not been added. Give --size, and check the preprocessing in the new model.toml."
        )


def _picture() -> Image.Image:
    patches = np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8)
    return Image.fromarray(patches).resize((640, 480), Image.Resampling.BICUBIC)
