"""The Prometheus metrics. The front owns them all; workers send timings with each answer."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from prometheus_client import (
    CollectorRegistry,
    Counter,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from convlet_service.metrics.board import Board
from convlet_service.metrics.histograms import Family, Histogram, Histograms

# fmt: off
REQUEST_BUCKETS = (
    0.0001, 0.00025, 0.0005, 0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.03, 0.05,
    0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1, 2.5, 5, 10, 30, 60,
)
# fmt: on
# From a pooling layer on a server to a large convolution on a board.
LAYER_BUCKETS = tuple(float(f"{m}e{e}") for e in range(-6, 0) for m in (2.5, 5, 10))
STAGES = ("queue", "decode", "preprocess", "inference")

REQUEST_TIMES = Family(
    "convlet_request_duration_seconds",
    "Time from the arrival of a successful request to its answer.",
    REQUEST_BUCKETS,
)
STAGE_TIMES = Family(
    "convlet_stage_duration_seconds", "Time of each stage of a request.", REQUEST_BUCKETS
)
LAYER_TIMES = Family(
    "convlet_layer_duration_seconds",
    "Time of each layer, under its name in the source model.",
    LAYER_BUCKETS,
)


@cache
def convlet_version() -> str:
    with suppress(PackageNotFoundError):
        return version("convlet")
    return "unknown"  # run from a source tree


class _ModelTimes:
    def __init__(self, model: str, layers: Histograms) -> None:
        self.requests = Histogram(REQUEST_TIMES, model=model)
        self.stages = {stage: Histogram(STAGE_TIMES, model=model, stage=stage) for stage in STAGES}
        self.layers = layers


class Metrics:
    """Counts requests. Whoever has gauges to show registers a collector with `registry`."""

    def __init__(self, sysfs: Path) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self.registry.register(Board(sysfs))
        ProcessCollector(registry=self.registry)
        self._requests = Counter(
            "convlet_requests",
            "Answered requests to classify or infer, by HTTP status.",
            ["model", "status"],
            registry=self.registry,
        )
        self._counter = cache(self._requests.labels)  # which is slow
        self._times: dict[str, _ModelTimes] = {}

    def add_model(self, model: str, layers: Histograms) -> None:
        """Also for a new version. Series that start at zero let `rate` see the first requests."""
        self._counter(model, 200)
        self._times.setdefault(model, _ModelTimes(model, layers)).layers = layers

    def remove_model(self, model: str) -> None:
        self._times.pop(model, None)
        self._requests.remove_by_labels({"model": model})
        self._counter.cache_clear()

    def count_request(
        self, model: str, status: int, seconds: float, stages: Mapping[str, float]
    ) -> None:
        self._counter(model, status).inc()
        if status == 200 and (times := self._times.get(model)):
            times.requests.observe(seconds)
            for stage, spent in stages.items():
                times.stages[stage].observe(spent)

    def text(self) -> Iterator[bytes]:
        """Prometheus's text format, in pieces that each take a moment. Safe in another thread."""
        yield generate_latest(self.registry)
        models = list(self._times.values())
        yield REQUEST_TIMES.heading
        yield from (model.requests.text() for model in models)
        yield STAGE_TIMES.heading
        yield from (stage.text() for model in models for stage in model.stages.values())
        yield LAYER_TIMES.heading
        yield from (model.layers.text() for model in models)
