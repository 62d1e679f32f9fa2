"""One line per event on standard error: JSON for collectors, plain text for a terminal."""

import json
import logging
import select
import sys
import time
from typing import Any

log = logging.getLogger("convlet")


def fields(**values: object) -> dict[str, Any]:
    """For `extra=`: values that get keys of their own in the line."""
    return {"fields": values}


def has_room() -> bool:
    """False when writing would block, because whoever reads our log has stopped."""
    return bool(select.select((), (2,), (), 0)[1])


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        second = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        line = {
            "time": f"{second}.{int(record.msecs):03}Z",
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


class TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        level = [f"{record.levelname.lower()}:"] if record.levelno > logging.INFO else []
        values = (f"{key}={value}" for key, value in getattr(record, "fields", {}).items())
        line = " ".join([self.formatTime(record, "%H:%M:%S"), *level, record.message, *values])
        # A name from a client or a file must not start a line or steer the terminal.
        return line if line.isprintable() else line.encode("unicode_escape").decode()


def configure(style: str) -> None:
    text = style == "text" or (style == "auto" and sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(TextFormatter() if text else JsonFormatter())
    # A full pipe drops lines; waiting for it would stop every request.
    handler.addFilter(lambda _: has_room())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging.captureWarnings(True)
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # the client is told
    log.setLevel(logging.INFO)
