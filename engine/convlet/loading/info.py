"""What is known about a prepared model, in plain values that can go to another process as JSON."""

from collections import Counter
from dataclasses import asdict, dataclass, fields
from typing import Any

from convlet.backends.interface import Layer, Seal, TensorInfo
from convlet.graph.tensor import Array
from convlet.loading.recipe import Recipe

__all__ = ["Array", "Layer", "ModelInfo", "TensorInfo"]


@dataclass(frozen=True)
class ModelInfo:
    id: str
    version: str  # a hash of the model's content and of what its manifest chooses
    device: str
    input: TensorInfo
    outputs: tuple[TensorInfo, ...]
    layers: tuple[Layer, ...]
    recipe: Recipe  # labels, preprocessing and how scores are made
    files: tuple[str, ...]  # that it was made from, except the hub's, which never change
    seal: Seal  # of its plan

    @property
    def precision(self) -> str:
        """Whichever does most of the arithmetic: "f32", "int16", "fp16" or "int8"."""
        flops = Counter({"f32": 0})  # first, so that it wins a tie
        for layer in self.layers:
            flops[layer.precision] += layer.flops
        return max(flops, key=flops.__getitem__)

    def as_fields(self) -> dict[str, Any]:
        """The fields as they are, without those that a subclass adds."""
        return {each.name: getattr(self, each.name) for each in fields(ModelInfo)}

    def to_dict(self) -> dict[str, Any]:
        """For `json.dumps`."""
        return asdict(ModelInfo(**self.as_fields()))

    @staticmethod
    def from_dict(plain: dict[str, Any]) -> "ModelInfo":
        """The inverse of `to_dict`, also after a trip through JSON."""
        rebuilt: dict[str, Any] = {
            "input": TensorInfo.from_dict(plain["input"]),
            "outputs": tuple(map(TensorInfo.from_dict, plain["outputs"])),
            "layers": tuple(map(Layer.from_dict, plain["layers"])),
            "recipe": Recipe.from_dict(plain["recipe"]),
            "files": tuple(plain["files"]),
            "seal": Seal(**plain["seal"]),
        }
        return ModelInfo(**plain | rebuilt)
