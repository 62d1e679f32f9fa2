"""The spans of one request: its stages, and under the inference its layers.

Workers send how long each part took and not when it began. So the parts of a job are laid end to
end, up to the moment of its answer.
"""

import math
import time
from array import array
from collections.abc import Iterator, Mapping
from itertools import cycle
from random import getrandbits
from typing import Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from convlet.system.version import convlet_version
from convlet_service.tracing.record import TimedJob, Trace

_SCOPE = InstrumentationScope("convlet", convlet_version())
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_LONGEST = 3600  # seconds. A worker is not trusted


def _nanoseconds(seconds: float) -> int:
    return round(1e9 * seconds) if math.isfinite(seconds) and 0 < seconds < _LONGEST else 0


class RequestSpan(ReadableSpan):
    """A request's root span. It makes the others on export, so a trace is sent or dropped whole."""

    def __init__(
        self,
        trace: Trace,
        arrival: float,
        seconds: float,
        values: Mapping[str, Any],
        resource: Resource,
    ) -> None:
        self._trace, self._arrival = trace, arrival
        self._start = time.time_ns() - _nanoseconds(time.monotonic() - arrival)
        name, attributes = _described(values)
        failed = values["status"] >= 500
        super().__init__(
            name,
            self._new_context(),
            trace.parent if trace.parent.is_valid else None,
            resource,
            attributes,
            kind=SpanKind.SERVER,
            status=Status(StatusCode.ERROR, values.get("error")) if failed else Status(),
            start_time=self._start,
            end_time=self._start + _nanoseconds(seconds),
            instrumentation_scope=_SCOPE,
        )

    def with_children(self) -> Iterator[ReadableSpan]:
        yield self
        for job in self._trace.jobs:
            yield from self._of_job(job)

    def _of_job(self, job: TimedJob) -> Iterator[ReadableSpan]:
        layers = list(map(_nanoseconds, array("d", job.layer_seconds)))
        stages = {name: _nanoseconds(seconds) for name, seconds in job.stages.items()}
        if layers:
            stages["inference"] = sum(layers)
        created, ended = (
            self._start + _nanoseconds(t - self._arrival) for t in (job.created, job.ended)
        )
        now = max(created, ended - sum(stages.values()))
        yield self._child(self, "queue", created, min(_nanoseconds(job.waited), now - created))
        for name, length in stages.items():
            yield (stage := self._child(self, name, now, length))
            now += length
        now -= sum(layers)  # back to the start of the inference, which is the last stage
        for layer, length in zip(cycle(job.layers), layers):
            about = {"convlet.op": layer.op, "convlet.algorithm": layer.algorithm}
            yield self._child(stage, layer.name, now, length, about)
            now += length

    def _child(
        self,
        parent: ReadableSpan,
        name: str,
        start: int,
        length: int,
        attributes: Mapping[str, str] | None = None,
    ) -> ReadableSpan:
        return ReadableSpan(
            name,
            self._new_context(),
            parent.context,
            self.resource,
            attributes,
            start_time=start,
            end_time=start + length,
            instrumentation_scope=_SCOPE,
        )

    def _new_context(self) -> SpanContext:
        state = self._trace.parent.trace_state
        return SpanContext(self._trace.id, getrandbits(64) or 1, False, _SAMPLED, state)


def _described(values: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The name and attributes, by OpenTelemetry's conventions for servers."""
    path: str = values["path"]
    attributes = {
        "client.address": values["client"],
        "convlet.request_id": values["request_id"],
        "convlet.model": values.get("model"),
        "error.type": values.get("code"),
    }
    if values["method"] == "gRPC":
        name = path.lstrip("/")
        attributes |= {"rpc.system.name": "grpc", "rpc.method": name}
    else:
        route = "/v2/models/{id}/infer" if path.endswith("/infer") else path
        name = f"{values['method']} {route}"
        attributes |= {"http.request.method": values["method"], "http.route": route}
        attributes |= {"url.path": path, "http.response.status_code": values["status"]}
    return name, {key: value for key, value in attributes.items() if value}
