"""The counts behind the documented tables. `make bench` compares a real board's times with them."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from benchmarks.armcount.prediction import Work

FILE = Path(__file__).with_name("record.json")


class Entry(NamedTuple):
    cycles: int
    past_cache: int
    past_share: int
    weight_bytes: int
    error: float | None

    @property
    def work(self) -> Work:
        return Work(self.cycles, self.past_cache, self.past_share)


def read() -> dict[str, Entry]:
    """By case, as in "cortex-a76:convlet-fast:resnet18"."""
    return {case: Entry(*fields) for case, fields in json.loads(FILE.read_text()).items()}


def update(entries: Iterable[tuple[str, Entry]]) -> None:
    """Saves each entry as soon as it arrives, since counting them all takes long."""
    for case, entry in entries:
        known = sorted((read() | {case: entry}).items())
        lines = (f"  {json.dumps(name)}: {json.dumps(fields)}" for name, fields in known)
        FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
