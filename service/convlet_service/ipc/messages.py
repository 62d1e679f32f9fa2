"""What the front says to its children, and all that they may say back.

A new kind of request is a `Task`, a `Done` that it names as its reply, and a function in
`children/worker/tasks.py`. Replies hold only what JSON can, and the front checks their types.
"""

import math
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from convlet.image import Box, RawFrame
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
    max_pixels: int | None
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
    group: int  # how many images gain from running together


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


class Reading(NamedTuple):
    """How to take a payload that is an image."""

    base64: bool = False
    frame: RawFrame | None = None
    crops: tuple[Box, ...] = ()


PLAIN = Reading()


@dataclass(frozen=True)
class Prediction:
    index: int
    label: str
    score: float

    def __post_init__(self) -> None:
        if not math.isfinite(self.score):
            raise ValueError("not a score")


class Wanted(NamedTuple):
    """What to say about each image. All of it comes from one run."""

    top_k: int = 0  # none for a route that only embeds
    threshold: float = 0
    embedding: bool = False
    normalize: bool = True


@dataclass(frozen=True)
class Finding:
    """About one image. Its embedding, if that is wanted, is in the payload as float32."""

    predictions: list[Prediction]
    blank: bool


@dataclass(frozen=True)
class Classified(Done):
    finding: Finding


@dataclass(frozen=True)
class Classify(Task[Classified]):
    reply = Classified
    wanted: Wanted
    reading: Reading = PLAIN


@dataclass(frozen=True)
class EachClassified(Done):
    results: list[Finding | Failed]


@dataclass(frozen=True)
class ClassifyEach(Task[EachClassified]):
    """Each of the reading's crops."""

    reply = EachClassified
    wanted: Wanted
    reading: Reading


@dataclass(frozen=True)
class Drawn(Done):
    """The payload is a PNG."""

    width: int  # of the whole upright photo
    height: int
    index: int | None = None  # of the class whose heat map it shows


@dataclass(frozen=True)
class Draw(Task[Drawn]):
    """What the model sees."""

    reply = Drawn
    reading: Reading
    heat: bool = False
    index: int | None = None  # of the class to show the heat of. Default: the top class


class DrawWhole(Draw):
    """The whole photo instead, reduced."""


@dataclass(frozen=True)
class Split:
    """The payload is the batch's items, and then what `Respond` needs to know of the request."""

    sizes: list[int]  # of the items
    encoded: bool  # they are image files, not tensors
    outputs: list[int]  # which of the model's are wanted


@dataclass(frozen=True)
class Inferred(Done):
    """The payload is the response, unless the request was a batch and has only been split."""

    json_length: int  # of a response that has binary tensors after its JSON, else 0
    split: Split | None = None


@dataclass(frozen=True)
class Infer(Task[Inferred]):
    """The payload is an Open Inference Protocol request."""

    reply = Inferred
    json_length: int  # 0 for a raw binary request
    encoding: str  # "gzip", "deflate" or "" for the response, or "protobuf" for both ways


@dataclass(frozen=True)
class InferItem(Task[Done]):
    """The payload is one item of a split batch, and the reply's is each wanted output."""

    reply = Done
    encoded: bool
    outputs: list[int]


@dataclass(frozen=True)
class Respond(Task[Inferred]):
    """The payload is that of the `Split`, with each item's outputs in its place."""

    reply = Inferred
    items: int
    outputs: list[int]
    encoding: str


@dataclass(frozen=True)
class EachDone(Done):
    """The payload is each member's own, in a row. None stands for one that must run alone."""

    members: list[Classified | Done | None]
    sizes: list[int]


@dataclass(frozen=True)
class Together(Task[EachDone]):
    """Tasks of one image each, which were waiting at once. The payload is theirs, in a row."""

    reply = EachDone
    members: list[Classify | InferItem]
    sizes: list[int]


class Order(NamedTuple):
    key: int
    task: Task[Any]
    threads: int  # at most
    memory: int  # the most that decoding may use
    deadline: float  # on the monotonic clock, which processes share
    ticket: int  # 0, or what the worker must claim first: see `tickets.py`


@dataclass(frozen=True)
class NextImage:
    """Sent between the regions of an image, since each has the time limit anew."""


@dataclass(frozen=True)
class NeedsMemory:
    """The reply to an order whose `memory` is too little."""

    size: int
