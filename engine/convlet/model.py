"""`load` and `Model`: the library's public interface."""

import os
import threading
from collections.abc import Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from convlet.errors import ConvletError
from convlet.graph.tensor import Array
from convlet.image import Box
from convlet.image.preprocess import Resize
from convlet.loading.options import LoadOptions
from convlet.loading.prepare import prepare_source
from convlet.loading.source import Source, locate
from convlet.runner import Runner
from convlet.scores import Prediction, embedding
from convlet.system import forks
from convlet.system.cores import usable_cores

if TYPE_CHECKING:
    from PIL.Image import Image

ImageInput: TypeAlias = "str | os.PathLike[str] | bytes | Image | Array"
Region: TypeAlias = Sequence[float]  # x, y, width and height, in pixels of the upright photo


def load(
    model: str | os.PathLike[str],
    *,
    threads: int | None = None,
    device: str | None = None,
    preset: str | None = None,
    labels: str | os.PathLike[str] | None = None,
    weights: str | os.PathLike[str] | None = None,
    size: tuple[int, int] | None = None,
    precision: str | None = None,
    resize: Resize | None = None,
    channels: str | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    crop: Region | None = None,
    scores: str | None = None,
    features: str | None = None,
    output: str | None = None,
    interpolation: str | None = None,
    squash: tuple[int, int] | None = None,
    reduced_decode: bool | None = None,
    crop_frame: tuple[int, int] | None = None,
) -> "Model":
    """Loads a built-in id, a model folder, a model file, "hf:owner/name" or a checkpoint's folder.

    `threads` work on each image, by default one for each usable core. `preset` names the
    preprocessing, and `labels` is a file, "imagenet" or "index". `weights` is the second file of
    a Caffe or ncnn model, and `size` is (height, width) where the model leaves it open.
    `device` is "cpu" or "gpu": by default the model folder's choice, and otherwise the CPU.
    `precision` is "exact", or "fast" for the CPU's quickest 16-bit arithmetic in float layers.
    The other options are the keys of model.toml with the same names.
    """
    options = LoadOptions(
        device=device,
        preset=preset,
        labels=labels,
        weights=weights,
        size=size,
        precision=precision,
        resize=resize,
        channels=channels,
        mean=mean,
        std=std,
        crop=crop,
        scores=scores,
        features=features,
        output=output,
        interpolation=interpolation,
        squash=squash,
        reduced_decode=reduced_decode,
        crop_frame=crop_frame,
    )
    return Model(locate(model, options), threads)


class Model:
    """A compiled classifier, made by `load`. Any number of threads may use it at once."""

    def __init__(self, source: Source, threads: int | None = None) -> None:
        self._source = source
        self._threads = usable_cores() if threads is None else _positive("threads", threads)
        with forks.postponed():
            self._runner = Runner(prepare_source(source))
        self._extractors: dict[str, Runner] = {}
        self._compiling = threading.Lock()

    def __repr__(self) -> str:
        return f"<convlet.Model {self.id}, input {self.input_dtype} {self.input_shape}>"

    @property
    def id(self) -> str:
        return self._source.id

    @property
    def labels(self) -> tuple[str, ...] | None:
        """The class names by index, or None if the model has none."""
        return self._runner.prepared.recipe.labels

    @property
    def input_shape(self) -> tuple[int, ...]:
        """What `run` takes for one image, with the batch axis first."""
        return self._runner.prepared.input.shape

    @property
    def input_dtype(self) -> str:
        return self._runner.prepared.input.dtype

    def classify(
        self,
        image: ImageInput,
        top_k: int = 5,
        threshold: float = 0.0,
        *,
        crop: Region | None = None,
    ) -> list[Prediction]:
        """Returns the `top_k` best classes, leaving out those that score below `threshold`.

        `image` is a file, its bytes, a PIL image, or a uint8 array in RGB order or of grey. `crop`
        is a region (x, y, width, height), in pixels of the upright photo.
        """
        top_k = _positive("top_k", top_k)
        if not (isinstance(threshold, Real) and 0 <= threshold <= 1):
            raise ConvletError(f"threshold must be a number from 0 to 1, not {threshold!r}")
        self._runner.prepared.recipe.require()
        x = self.preprocess(image, crop=crop)
        return self._runner.predictions(self._run_one(self._runner, x), top_k, threshold)

    def embed(
        self, image: ImageInput, *, normalize: bool = True, crop: Region | None = None
    ) -> Array:
        """Returns the model's embedding as a float32 vector, of unit length with `normalize`."""
        result = self._runner.run(self.preprocess(image, crop=crop), self._threads, "features")
        return embedding(self._runner.features(result), normalize)

    def preprocess(self, image: ImageInput, *, crop: Region | None = None) -> Array:
        """What `classify` gives the model for an image: the array that `run` and `extract` take."""
        photo = os.fspath(image) if isinstance(image, os.PathLike) else image
        with forks.postponed():  # each format's first photo imports its decoder
            return self._runner.tensor(photo, crop=None if crop is None else Box.of(crop))

    def run(self, x: ArrayLike) -> Array:
        """The first output for a batch of any size. Both have the model's own layout and type."""
        return self._run(self._runner, x)

    def extract(self, x: ArrayLike, name: str) -> Array:
        """The tensor `name` as float32. The first call for a name compiles the model for it."""
        if not isinstance(name, str):
            raise ConvletError(f"the name of a tensor is a string, not {name!r}")
        return self._run(self._extractor(name), x)

    def _extractor(self, name: str) -> Runner:
        """Returns a runner whose only output is the tensor `name`, compiling it on first use."""
        if name not in self._extractors:  # a compiled extractor is returned without the lock
            with forks.postponed(), self._compiling:
                if name not in self._extractors:
                    runner = Runner(prepare_source(self._source, (name,)))
                    if runner.prepared.version != self._runner.prepared.version:
                        raise ConvletError(f"the files of {self.id} have changed. Load it again.")
                    self._extractors[name] = runner
        return self._extractors[name]

    def _run(self, runner: Runner, x: ArrayLike) -> Array:
        batch, info = self._checked(x), runner.prepared.outputs[0]
        if batch.shape == self.input_shape:
            return self._run_one(runner, batch)
        result = np.empty((len(batch), *info.shape), info.dtype)
        for first in range(0, len(batch), runner.group):
            xs = np.asarray(batch[first : first + runner.group, None], self.input_dtype, order="C")
            for row, each in enumerate(runner.run_many(list(xs), self._threads), first):
                result[row] = each.outputs[0]
        return result[:, 0] if info.shape[:1] == (1,) else result

    def _run_one(self, runner: Runner, x: Array) -> Array:
        x = np.asarray(x, self.input_dtype, order="C")
        return runner.run(x, self._threads).outputs[0]

    def _checked(self, x: ArrayLike) -> Array:
        try:
            batch = np.asarray(x)
        except (TypeError, ValueError) as error:
            raise ConvletError(f"the input is not an array: {error}") from None
        shape, dtype = self.input_shape, np.dtype(self.input_dtype)
        batched = shape[:1] == (1,)  # false if the graph computes across its first axis
        if batch.shape != shape and not (batched and batch.ndim and batch.shape[1:] == shape[1:]):
            expected = ", ".join(map(str, ("batch", *shape[1:]) if batched else shape))
            raise ConvletError(
                f"the input has shape {batch.shape}, but {self.id} takes ({expected})"
            )
        # Between integers and floats, a cast would hide a missing normalisation or quantisation.
        if batch.dtype != dtype and not batch.dtype.kind == dtype.kind == "f":
            raise ConvletError(f"the input is {batch.dtype}, but {self.id} takes {dtype}")
        return batch


def _positive(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise ConvletError(f"{name} must be a whole number of at least 1, not {value!r}")
    return int(value)
