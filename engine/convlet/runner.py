"""Runs a prepared model: from a photo to outputs, predictions, features and heat maps."""

import mmap
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from convlet import backends, image, scores
from convlet.backends.interface import Result
from convlet.backends.planfile import PlanFile
from convlet.errors import ConvletError
from convlet.graph.tensor import Array
from convlet.loading.prepare import Prepared
from convlet.system import native

if TYPE_CHECKING:
    from PIL.Image import Image

ImageInput: TypeAlias = "bytes | Path | str | Image | Array"
# How much of a run is copied out: the model's own outputs, also the features, or also the maps.
Keep: TypeAlias = Literal["outputs", "features", "maps"]


class Runner:
    """A prepared model on its device. Any number of threads may use it at once."""

    def __init__(self, prepared: Prepared) -> None:
        self.prepared, plan, extras = prepared, prepared.plan, prepared.extras
        backend = backends.for_device(prepared.device)
        self._program = backend.open(plan)
        self._kept = {"outputs": extras.first, "features": extras.first_map, "maps": None}
        if not extras.no_heat:
            # Release the heat map plan's pages until it is first run, which is usually never.
            plan.memory.madvise(mmap.MADV_DONTNEED, 0, extras.heat_plan_end & -mmap.PAGESIZE)
            self._heat_plan = PlanFile(plan.file.earlier(extras.heat_plan_end))
            self._heat_program = backend.open(self._heat_plan)

    @property
    def adapter(self) -> str | None:
        """The GPU that it runs on."""
        return self._program.adapter

    def tensor(self, photo: ImageInput, crop: image.Box | None = None) -> Array:
        """Decodes and preprocesses a photo, or a region of it, into the model's input."""
        preprocess = self.prepared.recipe.require_preprocess().with_crops([crop] if crop else [])
        return image.to_tensor(image.decode(photo, preprocess), preprocess, self.prepared.input)

    def run(self, x: Array, threads: int = 1, keep: Keep = "outputs") -> Result:
        """Runs one image, of the shape and type of `prepared.input`."""
        return self._program.run(x, threads, outputs=self._kept[keep])

    @property
    def group(self) -> int:
        """How many images gain from running together, because they share the reading of weights."""
        return self._program.group

    def run_many(
        self, xs: Sequence[Array], threads: int = 1, keep: Keep = "outputs"
    ) -> list[Result]:
        """Runs several images together. Each result equals that of `run`, bit for bit."""
        return self._program.run_many(xs, threads, outputs=self._kept[keep])

    def features(self, result: Result) -> Array:
        """Returns the feature vector, as floats, from a run with `keep="features"` or "maps"."""
        if reason := self.prepared.extras.no_features:
            raise ConvletError(f"{self.prepared.id} cannot embed: {reason}")
        return self._as_floats(result, self.prepared.extras.first).reshape(-1)

    def heat(self, result: Result, threads: int = 1) -> Array:
        """Returns logits as rows x columns x classes, from a run with `keep="maps"`."""
        if reason := self.prepared.extras.no_heat:
            raise ConvletError(f"{self.prepared.id} has no heat map: {reason}.")
        _, rows, columns, _ = shape = self._heat_plan.input.shape
        indices = range(self.prepared.extras.first_map, len(result.outputs))
        maps = [self._as_floats(result, index) for index in indices]
        # A transformer's class token and registers come before its patches.
        patches = [each.reshape(-1, each.shape[-1])[-rows * columns :] for each in maps]
        heat = self._heat_program.run(np.hstack(patches).reshape(shape), threads).outputs[0]
        return heat.reshape(rows, columns, -1)

    def _as_floats(self, result: Result, index: int) -> Array:
        output, quant = result.outputs[index], self.prepared.plan.outputs[index].quant
        return quant.decode(output) if quant else output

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
