"""The Prometheus metrics. The front owns them all; workers send timings with each answer."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from platform import machine
from typing import TYPE_CHECKING

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric

from convlet_service import system
from convlet_service.metrics import board

if TYPE_CHECKING:
    from convlet_service.core.pool.supervisor import Pool

# fmt: off
REQUEST_BUCKETS = (
    0.0001, 0.00025, 0.0005, 0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.03, 0.05,
    0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1, 2.5, 5, 10, 30, 60,
)
# fmt: on
STAGES = ("queue", "decode", "preprocess", "inference")


@cache
def convlet_version() -> str:
    with suppress(PackageNotFoundError):
        return version("convlet")
    return "unknown"  # run from a source tree


class Metrics:
    def __init__(self, sysfs: Path, pool: "Pool") -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._sysfs, self._pool = sysfs, pool
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self.queue_bytes = Gauge(
            "convlet_queue_bytes", "Bodies of the requests in progress.", registry=self.registry
        )
        self._requests = Counter(
            "convlet_requests",
            "Answered requests to classify or infer, by HTTP status.",
            ["model", "status"],
            registry=self.registry,
        )
        self._durations = Histogram(
            "convlet_request_duration_seconds",
            "Time from the arrival of a successful request to its answer.",
            ["model"],
            registry=self.registry,
            buckets=REQUEST_BUCKETS,
        )
        self._stages = Histogram(
            "convlet_stage_duration_seconds",
            "Time of each stage of a request.",
            ["model", "stage"],
            registry=self.registry,
            buckets=REQUEST_BUCKETS,
        )
        self._series = cache(lambda metric, *labels: metric.labels(*labels))  # which is slow

    def add_model(self, model: str) -> None:
        """Series that start at zero let `rate` see the first requests."""
        self._requests.labels(model, 200)
        self._durations.labels(model)
        for stage in STAGES:
            self._stages.labels(model, stage)

    def remove_model(self, model: str) -> None:
        for metric in (self._requests, self._durations, self._stages):
            metric.remove_by_labels({"model": model})
        self._series.cache_clear()

    def count_request(self, model: str, status: int, seconds: float) -> None:
        self._series(self._requests, model, status).inc()
        if status == 200:
            self._series(self._durations, model).observe(seconds)

    def observe_stage(self, model: str, stage: str, seconds: float) -> None:
        self._series(self._stages, model, stage).observe(seconds)

    def collect(self) -> Iterable[Metric]:
        pool = self._pool
        yield GaugeMetricFamily("convlet_queue_depth", "Requests that wait.", len(pool.queue))
        yield GaugeMetricFamily("convlet_workers", "Size of the worker pool.", pool.size)
        yield GaugeMetricFamily("convlet_workers_busy", "Workers with a request.", pool.busy)
        yield CounterMetricFamily("convlet_worker_restarts", "Workers replaced.", pool.restarts)
        build = GaugeMetricFamily(
            "convlet_build_info",
            "Convlet's version, and the instruction set of its kernels.",
            labels=["version", "isa", "arch"],
        )
        if pool.isa:
            build.add_metric([convlet_version(), pool.isa, machine()], 1)
        memory = GaugeMetricFamily(
            "convlet_memory_bytes", "Proportional set size (PSS).", labels=["process"]
        )
        workers = [child.pid for child in list(pool.children.values())]
        memory.add_metric(["front"], system.proportional_memory(os.getpid()))
        memory.add_metric(["workers"], sum(map(system.proportional_memory, workers)))
        yield from (build, memory, board.temperatures(self._sysfs), *board.clocks(self._sysfs))
