"""What is kept of a request until its spans are made. Nothing here needs OpenTelemetry."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from convlet.backends.interface import Layer

MOST_LAYER_SPANS = 2000  # of one request. A batch's further images show only their stages


class TimedJob(NamedTuple):
    """The times of one job. `created` and `ended` are on the monotonic clock."""

    created: float
    waited: float
    ended: float
    stages: Mapping[str, float]  # none if it failed
    layers: Sequence[Layer]
    layer_seconds: bytes | bytearray  # a float64 for each layer of each image


@dataclass
class Trace:
    id: int
    sampled: bool
    parent: Any  # the caller's SpanContext, which may be an invalid one
    jobs: list[TimedJob] = field(default_factory=list)
    _layer_spans: int = 0

    def add(self, job: TimedJob) -> None:
        self._layer_spans += len(job.layer_seconds) // 8
        fits = self._layer_spans <= MOST_LAYER_SPANS
        self.jobs.append(job if fits else job._replace(layer_seconds=b""))


class Tracer(Protocol):
    def begin(self, header: Callable[[str], str]) -> Trace:
        """`header` gives a header of the request by its name, or an empty text."""

    def end(self, trace: Trace, arrival: float, seconds: float, values: Mapping[str, Any]) -> None:
        """For a sampled trace. `values` are those of the request's log line."""

    def close(self) -> None:
        """Sends what waits, but gives up within seconds."""
