"""The one way from a photo to outputs, layer times and predictions."""

from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from convlet import backends, image, scores
from convlet.backends.interface import Result
from convlet.graph.tensor import Array
from convlet.loading.prepare import Prepared
from convlet.system import native

if TYPE_CHECKING:
    from PIL.Image import Image

Photo: TypeAlias = "bytes | Path | str | Image | Array"


class Runner:
    """A prepared model on its device. Any number of threads may use it at once."""

    def __init__(self, prepared: Prepared) -> None:
        self.prepared = prepared
        self._program = backends.for_device(prepared.device).open(prepared.plan)

    @property
    def adapter(self) -> str | None:
        """The GPU that it runs on."""
        return self._program.adapter

    def tensor(
        self,
        photo: Photo,
        max_pixels: int | None = None,
        decoded: Callable[[], object] = lambda: None,
        crop: image.Box | None = None,
    ) -> Array:
        """The input for a photo. `decoded` is called between decoding and resizing."""
        preprocess = self.prepared.recipe.require_preprocess().with_crops([crop] if crop else [])
        pixels = image.decode(photo, preprocess, max_pixels)
        decoded()
        return image.to_tensor(pixels, preprocess, self.prepared.input)

    def tensors(
        self, photo: Photo, crops: Sequence[image.Box], max_pixels: int | None = None
    ) -> list[Array]:
        """An input for each region, from one decoding.

        A caller that times the steps, or outlives a bad box, does these three itself.
        """
        preprocess = self.prepared.recipe.require_preprocess().with_crops(crops)
        pixels, info = image.decode(photo, preprocess, max_pixels), self.prepared.input
        return [image.to_tensor(pixels, preprocess, info, region) for region in range(len(crops))]

    def run(self, x: Array, threads: int = 1) -> Result:
        """Runs one image, of the shape and type of `prepared.input`."""
        return self._program.run(x, threads)

    def probabilities(self, output: Array) -> Array:
        """A probability for each class, from `Result.outputs[0]`."""
        recipe, quant = self.prepared.recipe, self.prepared.outputs[0].quant
        real = quant.decode(output) if quant else output
        classes = len(recipe.labels) if recipe.labels else max(real.size, 2)
        return scores.probabilities(real, recipe.activation, classes)

    def predictions(
        self, output: Array, top_k: int = 5, threshold: float = 0.0
    ) -> list[scores.Prediction]:
        """The best classes for `Result.outputs[0]`. `top_k` is at least one."""
        labels, _ = self.prepared.recipe.require()
        return scores.best(self.probabilities(output), labels, top_k, threshold)


def preload() -> str:
    """Imports now what the first photo would wait for, and gives the instruction set in use."""
    backends.for_device("cpu")
    for module in ("convlet.image.decoding", "convlet.image.resize", "PIL.JpegImagePlugin"):
        import_module(module)
    return native.isa()
