"""What a back end offers to the rest of the engine, whichever device it runs on."""

from dataclasses import dataclass
from typing import Any, Protocol

from convlet.graph.core import Port
from convlet.graph.tensor import Array, Quant, Shape


@dataclass(frozen=True)
class TensorInfo:
    """An input or output for one image, in the source model's own layout and type."""

    name: str
    shape: Shape
    dtype: str
    quant: Quant | None = None

    @classmethod
    def of(cls, port: Port) -> "TensorInfo":
        return cls(port.name, port.tensor.shape, port.dtype, port.tensor.quant)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "TensorInfo":
        """The inverse of `dataclasses.asdict`, also after a trip through JSON."""
        quant = Quant(**fields["quant"]) if fields["quant"] else None
        return cls(fields["name"], tuple(fields["shape"]), fields["dtype"], quant)


@dataclass(frozen=True)
class Layer:
    """One timed part of a model. Names are unique within the model."""

    name: str
    op: str
    algorithm: str
    shape: Shape  # of the output, NHWC
    flops: int  # as a direct computation counts them: two per multiply-add
    precision: str  # "f32" or "int8"
    multiplies: int = 0  # that the chosen algorithm performs
    schedule: str = ""  # tiles and strips, for people to read


@dataclass(frozen=True)
class Result:
    outputs: list[Array]
    layer_seconds: Array  # float64, in the order of `Program.layers`


class Program(Protocol):
    """A compiled model."""

    input: TensorInfo
    outputs: tuple[TensorInfo, ...]
    layers: tuple[Layer, ...]
