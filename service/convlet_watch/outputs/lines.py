"""A line of JSON on standard output for each change."""

import json
import os
import select
from contextlib import suppress
from datetime import UTC, datetime

from convlet_watch.sensors.sensor import Reading


def print_change(reading: Reading) -> None:
    """Drops the line if standard output is blocked, since waiting would stop every sensor."""
    line = json.dumps({"time": datetime.now(UTC).isoformat(timespec="milliseconds"), **reading})
    with suppress(OSError):
        if select.select((), (1,), (), 0)[1]:
            os.write(1, f"{line}\n".encode())
