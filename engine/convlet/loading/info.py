"""What is known about a prepared model, in plain values that can go to another process as JSON.

The server's front process holds these, so this module imports no parser and no native code.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Literal, TypeAlias

from convlet.backends.interface import Layer, Seal, TensorInfo
from convlet.errors import ConvletError
from convlet.image.preprocess import Preprocess

Made: TypeAlias = dict[str, str | bool | int | float]  # model.toml's [made]


class CannotClassify(ConvletError):
    """Neither the model nor its manifest gives labels, or preprocessing."""


@dataclass(frozen=True)
class Recipe:
    """A model's labels, preprocessing and final activation. Raw tensors run without them."""

    output: str  # as in the manifest: "logits", "probabilities", "sigmoid" or "regression"
    activation: Literal["softmax", "sigmoid", "none"]  # what turns the output into scores
    labels: tuple[str, ...] | None
    preprocess: Preprocess | None
    no_labels: str = ""  # the error message if `labels` is None
    no_preprocess: str = ""

    def require_preprocess(self) -> Preprocess:
        if self.preprocess is None:
            raise CannotClassify(self.no_preprocess)
        return self.preprocess

    def require(self) -> tuple[tuple[str, ...], Preprocess]:
        """Returns the labels and preprocessing, or raises one error for all that is missing."""
        if self.labels is None or self.preprocess is None:
            raise CannotClassify(
                " ".join(dict.fromkeys([self.no_preprocess, self.no_labels])).strip()
            )
        return self.labels, self.preprocess


@dataclass(frozen=True)
class Extras:
    """What a plan gives after the model's own outputs: its features, and then its last maps."""

    first: int  # the index of the first of them among the plan's outputs
    no_features: str = ""  # why it lacks them, if it does
    no_heat: str = ""
    feature_count: int = 0
    heat_plan_end: int = 0  # the file starts with the heat map's plan, which ends at this offset

    @property
    def first_map(self) -> int:
        return self.first + (not self.no_features)


@dataclass(frozen=True)
class ModelInfo:
    id: str
    version: str  # a hash of the model's content and of what its manifest chooses
    device: str
    input: TensorInfo
    outputs: tuple[TensorInfo, ...]  # the model's own, with the scores first
    extras: Extras
    layers: tuple[Layer, ...]
    recipe: Recipe
    made: Made
    files: tuple[str, ...]  # that it was made from, except the hub's, which never change
    seal: Seal  # of its plan

    @property
    def precision(self) -> str:
        """Whichever does most of the arithmetic: "f32", "int16", "fp16" or "int8"."""
        flops = Counter({"f32": 0})  # first, so that it wins a tie
        for layer in self.layers:
            flops[layer.precision] += layer.flops
        return max(flops, key=flops.__getitem__)
