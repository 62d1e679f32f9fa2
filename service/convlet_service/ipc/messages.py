"""The messages that the front end sends to its children, and all the replies that they may send.

A new kind of request needs a `Task`, a `TaskReply` that it names as its reply, and a function in
`children/worker/tasks.py`. Replies hold only what JSON can, and the front end checks their types.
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
    message: str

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
class NeedsDownload:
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
    """Comes with two descriptors: the worker's tickets, and the file of core locks."""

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
    message: str


# Tasks, and their replies.


@dataclass(frozen=True)
class StageTimes:
    """In seconds."""

    decode: float = 0.0
    preprocess: float = 0.0
    inference: float = 0.0

    def __post_init__(self) -> None:
        if not all(0 <= seconds < math.inf for seconds in vars(self).values()):
            raise ValueError("not a time")


@dataclass(frozen=True)
class TaskReply:
    stages: StageTimes
    timed_images: int  # the payload ends with this many rows of layer times, as float64 seconds


ReplyT = TypeVar("ReplyT", bound=TaskReply)


class Task(Generic[ReplyT]):
    reply: type[ReplyT]


class Warm(Task[TaskReply]):
    """Runs a blank input, which brings the weights into memory."""

    reply = TaskReply


class Unload(Task[TaskReply]):
    reply = TaskReply


class ImageSpec(NamedTuple):
    """How to read a payload that is an image, and which regions of it to use."""

    base64: bool = False
    frame: RawFrame | None = None
    crops: tuple[Box, ...] = ()


PLAIN_FILE = ImageSpec()


@dataclass(frozen=True)
class Prediction:
    index: int
    label: str
    score: float

    def __post_init__(self) -> None:
        if not math.isfinite(self.score):
            raise ValueError("not a score")


class ResultOptions(NamedTuple):
    """What to return for each image. All of it comes from one run of the model."""

    top_k: int = 0  # 0 for a route that only embeds
    threshold: float = 0
    embedding: bool = False
    normalize: bool = True


@dataclass(frozen=True)
class ImageResult:
    """The result for one image. Its embedding, if requested, is in the payload as float32."""

    predictions: list[Prediction]
    blank: bool


@dataclass(frozen=True)
class ClassifyReply(TaskReply):
    result: ImageResult


@dataclass(frozen=True)
class Classify(Task[ClassifyReply]):
    reply = ClassifyReply
    wanted: ResultOptions
    spec: ImageSpec = PLAIN_FILE


@dataclass(frozen=True)
class RegionsReply(TaskReply):
    results: list[ImageResult | Failed]


@dataclass(frozen=True)
class ClassifyRegions(Task[RegionsReply]):
    """Classifies each crop of one image, decoding that image only once."""

    reply = RegionsReply
    wanted: ResultOptions
    spec: ImageSpec


@dataclass(frozen=True)
class DrawReply(TaskReply):
    """The payload is a PNG."""

    width: int  # of the whole upright photo
    height: int
    index: int | None = None  # of the class whose heat map it shows


@dataclass(frozen=True)
class Draw(Task[DrawReply]):
    """Draws the model's input as a PNG, optionally under a heat map."""

    reply = DrawReply
    spec: ImageSpec
    heat: bool = False
    index: int | None = None  # of the class to show the heat of. Default: the top class


class DrawWhole(Draw):
    """Draws the whole photo instead, scaled down."""


@dataclass(frozen=True)
class SplitBatch:
    """An inference request that a worker has split into items, for all workers to share.

    The payload is the items, followed by what `Respond` needs to know about the request.
    """

    sizes: list[int]  # of the items
    encoded: bool  # they are image files, not tensors
    outputs: list[int]  # the indices of the requested outputs


@dataclass(frozen=True)
class InferReply(TaskReply):
    """The payload is the response, unless the request was a batch and has only been split."""

    json_length: int  # of a response that has binary tensors after its JSON, else 0
    split: SplitBatch | None = None


@dataclass(frozen=True)
class Infer(Task[InferReply]):
    """The payload is an Open Inference Protocol request."""

    reply = InferReply
    json_length: int  # 0 for a raw binary request
    encoding: str  # "gzip", "deflate" or "" for the response, or "protobuf" for both ways


@dataclass(frozen=True)
class InferItem(Task[TaskReply]):
    """Runs one item of a split batch. The reply's payload is the requested outputs."""

    reply = TaskReply
    encoded: bool
    outputs: list[int]


@dataclass(frozen=True)
class Respond(Task[InferReply]):
    """Writes a batch's response. The payload is the `SplitBatch`'s, with outputs for items."""

    reply = InferReply
    items: int
    outputs: list[int]
    encoding: str


@dataclass(frozen=True)
class GroupReply(TaskReply):
    """The payload is the members' payloads, concatenated. None means: run this one alone."""

    members: list[ClassifyReply | TaskReply | None]
    sizes: list[int]


@dataclass(frozen=True)
class RunGroup(Task[GroupReply]):
    """Runs several one-image tasks at once. The payload is their payloads, concatenated."""

    reply = GroupReply
    members: list[Classify | InferItem]
    sizes: list[int]


class Order(NamedTuple):
    """A task as it is sent to a worker, with the model version's key and the task's limits."""

    key: int
    task: Task[Any]
    threads: int  # at most
    memory: int  # the most that decoding may use
    deadline: float  # on the monotonic clock, which processes share
    ticket: int  # 0, or what the worker must claim first: see `tickets.py`


@dataclass(frozen=True)
class NextImage:
    """Sent between the regions of an image, to restart the worker's time limit."""


@dataclass(frozen=True)
class NeedsMemory:
    """The reply to an order whose `memory` is too little."""

    size: int
