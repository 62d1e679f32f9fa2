"""What the front says to its children, and all that they may say back.

A new kind of request is a `Task`, a `Done` that it names as its reply, and a function in
`children/worker/tasks.py`. Replies hold only what JSON can, and the front checks their types.
"""

import math
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from convlet.loading.info import ModelInfo
from convlet.loading.options import LoadOptions
from convlet_service.errors import STATUS

# Replies of any child.


@dataclass(frozen=True)
class Failed:
    code: str
    sentence: str

    def __post_init__(self) -> None:
        if self.code not in STATUS:
            raise ValueError("unknown error code")


# The compiler.


@dataclass(frozen=True)
class Compile:
    name: str
    options: LoadOptions
    network: dict[str, str] | None  # the variables for the hub's client, or None to stay offline


@dataclass(frozen=True)
class Compiled:
    """Comes with the plan's descriptor."""

    info: ModelInfo


@dataclass(frozen=True)
class NotHere:
    """The reply where an offline `Compile` needs files from the hub."""


@dataclass(frozen=True)
class Download:
    name: str
    options: LoadOptions
    network: dict[str, str]


@dataclass(frozen=True)
class Downloaded:
    pass


# Starting a worker, and giving it models.


@dataclass(frozen=True)
class Start:
    """Comes with two descriptors: of the worker's tickets, and of the locks on the cores."""

    slot: int
    cores: int
    max_pixels: int
    max_batch: int
    max_answer: int  # bytes
    image_formats: tuple[str, ...]


@dataclass(frozen=True)
class Started:
    isa: str


@dataclass(frozen=True)
class Load:
    """Comes with the plan's descriptor."""

    key: int
    prepared: ModelInfo


@dataclass(frozen=True)
class Loaded:
    adapter: str | None  # the GPU, if the model uses one


@dataclass(frozen=True)
class PlanDamaged:
    sentence: str


# Tasks, and their replies.


@dataclass(frozen=True)
class Stages:
    """In seconds."""

    decode: float = 0.0
    preprocess: float = 0.0
    inference: float = 0.0

    def __post_init__(self) -> None:
        if not all(0 <= seconds < math.inf for seconds in vars(self).values()):
            raise ValueError("not a time")


@dataclass(frozen=True)
class Done:
    stages: Stages
    timed_images: int  # for each, the payload ends with one float64 of seconds for each layer


D = TypeVar("D", bound=Done)


class Task(Generic[D]):
    reply: type[D]


class Warm(Task[Done]):
    """Runs a blank input, which brings the weights into memory."""

    reply = Done


class Unload(Task[Done]):
    reply = Done


@dataclass(frozen=True)
class Prediction:
    index: int
    label: str
    score: float

    def __post_init__(self) -> None:
        if not math.isfinite(self.score):
            raise ValueError("not a score")


@dataclass(frozen=True)
class Classified(Done):
    predictions: list[Prediction]


@dataclass(frozen=True)
class Classify(Task[Classified]):
    """The payload is an image."""

    reply = Classified
    top_k: int
    threshold: float


@dataclass(frozen=True)
class Inferred(Done):
    json_length: int  # of a response that has binary tensors after its JSON, else 0


@dataclass(frozen=True)
class Infer(Task[Inferred]):
    """The payload is an Open Inference Protocol request, and the reply's is the response."""

    reply = Inferred
    json_length: int  # 0 for a raw binary request
    encoding: str  # for the response: "gzip", "deflate" or ""


class Order(NamedTuple):
    key: int
    task: Task[Any]
    threads: int  # at most
    memory: int  # the most that decoding may use
    deadline: float  # on the monotonic clock, which processes share
    ticket: int  # 0, or what the worker must claim first: see `tickets.py`


@dataclass(frozen=True)
class NextImage:
    """Sent between the images of a batch, since each has the time limit anew."""


@dataclass(frozen=True)
class NeedsMemory:
    """The reply to an order whose `memory` is too little."""

    size: int
