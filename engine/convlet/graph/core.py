"""The Graph: nodes in running order, and the source model's view of its tensors."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from convlet.graph.operators import Binary, Conv, MatMul, Operator, Pool, Reduce, Unary
from convlet.graph.tensor import Shape, Tensor


@dataclass(frozen=True)
class Value:
    """A tensor as the source model sees it: `tensor.transpose(axes)`."""

    tensor: Tensor
    axes: Shape

    @classmethod
    def of(cls, tensor: Tensor) -> "Value":
        return cls(tensor, tuple(range(len(tensor.shape))))

    @property
    def shape(self) -> Shape:
        return tuple(self.tensor.shape[axis] for axis in self.axes)

    @property
    def rank(self) -> int:
        return len(self.axes)


@dataclass(frozen=True)
class Port:
    """An input or output. Its tensor has the source model's own layout."""

    name: str
    tensor: Tensor
    dtype: str  # the tensor's, or the float type that the source model declares


@dataclass(eq=False)
class Node:
    name: str  # the source model's name for the layer; one layer may make several nodes
    op: Operator
    inputs: tuple[Tensor, ...]
    output: Tensor

    @property
    def kind(self) -> str:
        """The operator as reports and metrics name it."""
        match self.op:
            case Conv(depthwise=True):
                return "depthwise"
            case Conv(pointwise=True) if self.output.size == self.output.shape[-1]:
                return "fully_connected"
            case MatMul():
                return "matmul"
            case Pool(kind):
                return f"{kind}_pool"
            case Reduce(kind):
                return f"reduce_{kind}"
            case Unary(kind) | Binary(kind):
                return kind
        return re.sub(r"(?<=.)(?=[A-Z])", "_", type(self.op).__name__).lower()


@dataclass(frozen=True)
class Metadata:
    """What a model's own files say about its labels and preprocessing."""

    labels: tuple[str, ...] | Literal["imagenet"] | None = None
    mean: tuple[float, ...] | None = None  # in pixel units
    std: tuple[float, ...] | None = None
    # A number is the short side before the centre crop.
    resize: int | Literal["stretch", "fill", "pad"] | None = None
    interpolation: Literal["bilinear", "bicubic"] | None = None
    channels: Literal["rgb", "bgr"] | None = None
    size: tuple[int, int] | None = None  # the height and width that it was exported for
    task: str | None = None  # such as "classify", "detect" or "segment"
    origin: str | None = None  # where all this was read, as in "taken from ..."
    squash: tuple[int, int] | None = None  # what "stretch" goes to, before a centre crop
    unfollowed: str | None = None  # a step that is asked for and that Convlet cannot do
    # The kind of output, where the graph does not show it. "sigmoid" is multi-label.
    output: Literal["sigmoid", "regression"] | None = None
    scores: str | None = None  # the output that the model's author put first, if another is here
    tool: str | None = None  # what made the model, such as "Keras"
    # What was read while model folders had format 1, if that differs. They keep their answers.
    format_1: "Metadata | None" = None

    def revised(self, **changes: Any) -> "Metadata":
        """Returns a copy with changes that folders of format 1 do not see."""
        new = replace(self, **changes)
        return self if new == self else replace(new, format_1=self.format_1 or self)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Metadata":
        """The inverse of `dataclasses.asdict` and a trip through JSON."""
        kept: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()
        }
        kept["format_1"] = kept["format_1"] and cls.from_dict(kept["format_1"])
        return cls(**kept)


@dataclass
class Graph:
    input: Port
    outputs: tuple[Port, ...]
    nodes: list[Node]
    named: dict[str, Value] = field(default_factory=dict)  # by source name; passes empty it
    metadata: Metadata = field(default_factory=Metadata)

    def producers(self) -> dict[Tensor, Node]:
        return {node.output: node for node in self.nodes}

    def readers(self) -> defaultdict[Tensor, list[Node | None]]:
        """Who reads each tensor, once per read. `None` stands for the graph's caller."""
        readers: defaultdict[Tensor, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for tensor in node.inputs:
                readers[tensor].append(node)
        for port in self.outputs:
            readers[port.tensor].append(None)
        return readers
