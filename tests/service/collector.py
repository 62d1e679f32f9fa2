"""An OTLP receiver on loopback, which decodes with OpenTelemetry's published messages."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class Collector(ThreadingHTTPServer):
    def __init__(self, decode) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.traces = defaultdict(list)  # spans, by the trace's id in hexadecimal
        self.resource, self.decode = {}, decode
        self.answering = threading.Event()
        self.answering.set()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.answering.wait(120)
        assert self.path == "/v1/traces"
        found, body = defaultdict(list), body if self.server.decode else b""
        for group in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.server.resource = attributes(group.resource)
            for span in (span for scope in group.scope_spans for span in scope.spans):
                found[span.trace_id.hex()].append(span)
        self.server.traces.update(found)
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def attributes(owner):
    return {each.key: each.value.ListFields()[0][1] for each in owner.attributes}


@contextmanager
def collecting(decode: bool = True) -> Iterator[Collector]:
    """Without `decode` it only answers, as a benchmark wants."""
    with Collector(decode) as collector:
        threading.Thread(target=collector.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield collector
        finally:
            collector.answering.set()
            collector.shutdown()
