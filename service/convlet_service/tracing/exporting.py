"""Samples requests, and sends their spans over OTLP from a thread, so that no request waits."""

import logging
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opentelemetry import propagate
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_VERSION, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.trace import INVALID_SPAN_CONTEXT, get_current_span

from convlet.system.version import convlet_version
from convlet_service.tracing.record import Trace
from convlet_service.tracing.spans import RequestSpan

# The processor's sizes count requests here, each of which becomes some dozens of spans.
_QUEUE_SIZE, _BATCH_SIZE = 256, 8
_FLUSH_SECONDS = 3


class _WholeTraces(SpanExporter):
    def __init__(self) -> None:
        self._exporter = OTLPSpanExporter()

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        requests = (span for span in spans if isinstance(span, RequestSpan))
        return self._exporter.export([span for each in requests for span in each.with_children()])

    def shutdown(self) -> None:
        self._exporter.shutdown()  # type: ignore[no-untyped-call]


class OtlpTracer:
    def __init__(self) -> None:
        logging.getLogger("opentelemetry").setLevel(logging.ERROR)  # a line for each lost export
        # It is never the global provider, so FastAPI adds no spans of its own.
        self._provider = provider = TracerProvider(shutdown_on_exit=False)
        own = {SERVICE_VERSION: convlet_version()}
        if str(provider.resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
            own[SERVICE_NAME] = "convlet"
        self._resource = provider.resource.merge(Resource(own))
        self._header_names = propagate.get_global_textmap().fields
        queue = int(os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE") or _QUEUE_SIZE)
        batch = min(int(os.environ.get("OTEL_BSP_MAX_EXPORT_BATCH_SIZE") or _BATCH_SIZE), queue)
        self._processor = BatchSpanProcessor(_WholeTraces(), queue, max_export_batch_size=batch)

    def begin(self, header: Callable[[str], str]) -> Trace:
        headers = {name: value for name in self._header_names if (value := header(name.lower()))}
        context = propagate.extract(headers) if headers else None
        parent = get_current_span(context).get_span_context() if context else INVALID_SPAN_CONTEXT
        id = parent.trace_id if parent.is_valid else self._provider.id_generator.generate_trace_id()
        sampled = self._provider.sampler.should_sample(context, id, "request").decision.is_sampled()  # type: ignore[no-untyped-call]
        return Trace(id, sampled, parent)

    def end(self, trace: Trace, arrival: float, seconds: float, values: Mapping[str, Any]) -> None:
        self._processor.on_end(RequestSpan(trace, arrival, seconds, values, self._resource))

    def close(self) -> None:
        flushing = threading.Thread(target=self._processor.shutdown, daemon=True)
        flushing.start()
        flushing.join(_FLUSH_SECONDS)
