"""The Prometheus metrics. They all live in the front end; workers send timings with each reply.

No label ever takes a value that a client chose, so clients cannot create series.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from prometheus_client import (
    CollectorRegistry,
    Counter,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from convlet_service.metrics.board import BoardSensors
from convlet_service.metrics.histograms import Histogram, HistogramFamily, Histograms

# fmt: off
REQUEST_BUCKETS = (
    0.0001, 0.00025, 0.0005, 0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.03, 0.05,
    0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1, 2.5, 5, 10, 30, 60,
)
# fmt: on
# From a pooling layer on a server to a large convolution on a board.
LAYER_BUCKETS = tuple(float(f"{m}e{e}") for e in range(-6, 0) for m in (2.5, 5, 10))
SCORE_BUCKETS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
MOST_COUNTED_CLASSES = 100
STAGES = ("queue", "decode", "preprocess", "inference")

REQUEST_TIMES = HistogramFamily(
    "convlet_request_duration_seconds",
    "Time from the arrival of a successful request to its answer.",
    REQUEST_BUCKETS,
)
STAGE_TIMES = HistogramFamily(
    "convlet_stage_duration_seconds", "Time of each stage of a request.", REQUEST_BUCKETS
)
LAYER_TIMES = HistogramFamily(
    "convlet_layer_duration_seconds",
    "Time of each layer, under its name in the source model.",
    LAYER_BUCKETS,
)
TOP_SCORES = HistogramFamily(
    "convlet_top_score", "The score of the top class of each image.", SCORE_BUCKETS
)


class _ModelSeries:
    def __init__(self, model: str, layers: Histograms) -> None:
        self.requests = Histogram(REQUEST_TIMES, model=model)
        self.stages = {stage: Histogram(STAGE_TIMES, model=model, stage=stage) for stage in STAGES}
        self.layers = layers
        self.top_scores = Histogram(TOP_SCORES, model=model)
        self.labels: Sequence[str] = ()
        self.predictions: list[Counter] = []  # by index


class Metrics:
    """Counts requests. Whoever has gauges to show registers a collector with `registry`."""

    def __init__(self, sysfs: Path) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self.registry.register(BoardSensors(sysfs))
        ProcessCollector(registry=self.registry)
        self._requests = Counter(
            "convlet_requests",
            "Answered requests to run a model, by HTTP status.",
            ["model", "status"],
            registry=self.registry,
        )
        self._predictions = Counter(
            "convlet_predictions",
            f"Images by their top class, for models of at most {MOST_COUNTED_CLASSES} classes.",
            ["model", "label"],
            registry=self.registry,
        )
        self._blank = Counter(
            "convlet_blank_images",
            "Images that had almost no detail, as behind a covered lens.",
            ["model"],
            registry=self.registry,
        )
        self._counter = cache(self._requests.labels)  # `labels` is slow
        self._series: dict[str, _ModelSeries] = {}

    def add_model(self, model: str, layers: Histograms, labels: Sequence[str] = ()) -> None:
        """Registers a model's version. Series start at 0, so that `rate` sees first requests."""
        self._counter(model, 200)
        self._blank.labels(model)
        series = self._series.setdefault(model, _ModelSeries(model, layers))
        counted = labels if len(labels) <= MOST_COUNTED_CLASSES else ()
        for label in {*series.labels} - {*counted}:
            self._predictions.remove(model, label)
        series.layers, series.labels = layers, counted
        series.predictions = [self._predictions.labels(model, label) for label in counted]

    def remove_model(self, model: str) -> None:
        self._series.pop(model, None)
        self._requests.remove_by_labels({"model": model})
        self._predictions.remove_by_labels({"model": model})
        self._blank.remove_by_labels({"model": model})
        self._counter.cache_clear()

    def count_prediction(self, model: str, index: int, score: float) -> None:
        if series := self._series.get(model):
            series.top_scores.observe(score)
            if 0 <= index < len(series.predictions):
                series.predictions[index].inc()

    def count_blank(self, model: str) -> None:
        if model in self._series:
            self._blank.labels(model).inc()

    def count_request(
        self, model: str, status: int, seconds: float, stages: Mapping[str, float], images: int = 1
    ) -> None:
        self._counter(model, status).inc()
        if status == 200 and (times := self._series.get(model)):
            times.requests.observe(seconds)
            for stage, spent in stages.items():
                times.stages[stage].observe(spent, 1 if stage == "queue" else images)

    def text(self) -> Iterator[bytes]:
        """Yields Prometheus's text format in small pieces. Another thread may call this."""
        yield generate_latest(self.registry)
        models = list(self._series.values())
        yield REQUEST_TIMES.heading
        yield from (model.requests.text() for model in models)
        yield STAGE_TIMES.heading
        yield from (stage.text() for model in models for stage in model.stages.values())
        yield TOP_SCORES.heading
        yield from (model.top_scores.text() for model in models)
        yield LAYER_TIMES.heading
        yield from (model.layers.text() for model in models)
