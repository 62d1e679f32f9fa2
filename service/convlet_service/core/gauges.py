"""The state of the pool and the models, as Prometheus reads it at each scrape."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from platform import machine

from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric

from convlet.system.version import convlet_version
from convlet_service.core.models.registry import Registry
from convlet_service.core.pool.supervisor import WorkerPool
from convlet_service.core.request import BufferBudget
from convlet_service.system import proportional_memory


@dataclass(eq=False)
class Gauges:
    pool: WorkerPool
    models: Registry
    budget: BufferBudget

    def collect(self) -> Iterator[Metric]:
        yield from self._of_pool()
        yield from self._of_models()

    def _of_pool(self) -> Iterator[Metric]:
        pool, held = self.pool, self.budget.held
        yield GaugeMetricFamily("convlet_queue_depth", "Requests that wait.", pool.waiting)
        yield GaugeMetricFamily("convlet_queue_bytes", "Uploads and answers in progress.", held)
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
        memory.add_metric(["front"], proportional_memory(os.getpid()))
        memory.add_metric(["workers"], sum(map(proportional_memory, pool.pids())))
        yield from (build, memory)

    def _of_models(self) -> Iterator[Metric]:
        ready = GaugeMetricFamily("convlet_model_ready", "1 if it serves.", labels=["model"])
        failed = GaugeMetricFamily(
            "convlet_model_load_failed", "1 if its newest files did not load.", labels=["model"]
        )
        info = GaugeMetricFamily(
            "convlet_model_info",
            "The version that serves.",
            labels=["model", "version", "precision"],
        )
        for entry in self.models.entries:
            ready.add_metric([entry.id], entry.state == "ready")
            failed.add_metric([entry.id], entry.error is not None)
            if version := entry.version:
                info.add_metric([entry.id, version.prepared.version, version.prepared.precision], 1)
        yield from (ready, failed, info)
