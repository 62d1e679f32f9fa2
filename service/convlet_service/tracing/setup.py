"""Turns tracing on if OpenTelemetry's standard variables ask for it."""

import os

from convlet.system.packages import install_command
from convlet_service.logs import log
from convlet_service.tracing.record import Tracer


def _variable(*names: str) -> str:
    return next(filter(None, (os.environ.get(f"OTEL_{name}", "").strip() for name in names)), "")


def tracer_if_wanted() -> Tracer | None:
    """A tracer, or None. Problems only give a warning: a cluster may set OTEL_* for every pod."""
    exporters = _variable("TRACES_EXPORTER").lower().replace(" ", "")
    endpoint = _variable("EXPORTER_OTLP_TRACES_ENDPOINT", "EXPORTER_OTLP_ENDPOINT")
    protocol = _variable("EXPORTER_OTLP_TRACES_PROTOCOL", "EXPORTER_OTLP_PROTOCOL")
    off = _variable("SDK_DISABLED").lower() == "true" or exporters == "none"
    if off or not (endpoint or exporters):
        return None
    if "otlp" not in (exporters or "otlp").split(",") or protocol not in ("", "http/protobuf"):
        cause = "Convlet sends only OTLP over http/protobuf, whose usual port is 4318"
    else:
        try:
            from convlet_service.tracing.exporting import OtlpTracer

            return OtlpTracer()
        except ImportError:
            cause = f"its extra is missing: `{install_command('convlet[tracing]')}` adds it"
        except ValueError as error:
            cause = f"an OTEL_* variable is wrong: {str(error).rstrip('.')}"
    log.warning("Tracing is off, because %s.", cause)
    return None
