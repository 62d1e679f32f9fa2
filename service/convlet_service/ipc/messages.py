"""What the front and a worker say to each other. A failure is answered with a `Refusal`."""

from dataclasses import dataclass
from typing import NamedTuple

from convlet.loading.info import ModelInfo


@dataclass(frozen=True)
class Limits:
    """The first message. The reply names the instruction set."""

    max_pixels: int
    max_batch: int


@dataclass(frozen=True)
class Load:
    """Comes with the plan's descriptor. The reply names the GPU, if the model uses one."""

    key: int
    prepared: ModelInfo


@dataclass(frozen=True)
class Warm:
    """Runs a blank input, which brings the weights into memory."""


@dataclass(frozen=True)
class Unload:
    pass


@dataclass(frozen=True)
class Classify:
    """The payload is an image."""

    top_k: int
    threshold: float


@dataclass(frozen=True)
class Infer:
    """The payload is an Open Inference Protocol request, and the reply's is the response."""

    json_length: int
    encoding: str  # for the response: "gzip", "deflate" or ""


Task = Warm | Unload | Classify | Infer


class Order(NamedTuple):
    key: int
    task: Task
    threads: int
    memory: int  # the most that decoding may use


class NeedsMemory(Exception):
    """The reply to an order whose `memory` is too little."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.size = size


class Done(NamedTuple):
    stages: dict[str, float]  # seconds
    layer_seconds: list[bytes]  # for each image, one float64 for each layer
    predictions: list[dict[str, object]]
    json_length: int  # of a response that has binary tensors after its JSON, else 0
