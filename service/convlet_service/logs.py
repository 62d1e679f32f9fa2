"""One line per event on standard error: JSON for collectors, plain text for a terminal."""

import json
import logging
import os
import select
import sys
import time
import traceback
from contextlib import suppress
from functools import lru_cache
from typing import Any

log = logging.getLogger("convlet")


def fields(**values: object) -> dict[str, Any]:
    """A value for logging's `extra=`. Each keyword becomes a key of the log line."""
    return {"fields": values}


def has_room() -> bool:
    """False when writing would block, because whoever reads our log has stopped."""
    return bool(select.select((), (2,), (), 0)[1])


@lru_cache(maxsize=1)
def _utc(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


def _json_line(when: float, level: str, message: str, values: dict[str, Any], trace: str) -> str:
    stamp = f"{_utc(int(when))}.{int(when % 1 * 1000):03}Z"
    line = {"time": stamp, "level": level, "message": message, **values}
    return json.dumps(line | {"traceback": trace} if trace else line)


def _text_line(when: float, level: str, message: str, values: dict[str, Any], trace: str) -> str:
    words = [time.strftime("%H:%M:%S", time.localtime(when))]
    words += [message] if level == "info" else [f"{level}:", message]
    line = " ".join([*words, *(f"{key}={value}" for key, value in values.items())])
    # A name from a client or a file must not start a line or control the terminal.
    line = line if line.isprintable() else line.encode("unicode_escape").decode()
    return f"{line}\n{trace}" if trace else line


class _Handler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.line = _json_line

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        trace = "".join(traceback.format_exception(error)).rstrip() if error else ""
        values = getattr(record, "fields", {})
        self.write(record.levelname.lower(), record.getMessage(), values, trace)

    def write(self, level: str, message: str, values: dict[str, Any], trace: str = "") -> None:
        """Drops the line if the pipe is full, since waiting would stop every request."""
        line = self.line(time.time(), level, message, values, trace)
        with suppress(OSError):
            if has_room():
                os.write(2, f"{line}\n".encode(errors="replace"))


_handler = _Handler()


def log_request(values: dict[str, Any]) -> None:
    """Bypasses `logging`, whose records would be a tenth of the front end's work per request."""
    _handler.write("info", "request", values)


def configure(style: str) -> None:
    if style == "text" or (style == "auto" and sys.stderr.isatty()):
        _handler.line = _text_line
    logging.basicConfig(handlers=[_handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # the client gets these
    log.setLevel(logging.INFO)
