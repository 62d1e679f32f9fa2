"""Histograms that are cheap to fill and to print.

Thirty models have some 45,000 buckets. prometheus_client makes objects for each at every scrape,
which holds the interpreter's lock for half a second. These give its text from a template.
"""

import threading
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

import numpy as np
from prometheus_client.utils import floatToGoString

Labels = tuple[bytes, bytes]  # printed: those that sort before `le`, and those after
_BEFORE, _AFTER = b"\xfe", b"\xff"  # bytes that UTF-8 never uses
_MOST_UNCOUNTED = 32 * 1024  # bytes
_LARGEST = 1e9
_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})


class HistogramFamily:
    """A histogram metric's name and buckets, and the template that prints each of its series."""

    def __init__(self, name: str, meaning: str, bounds: Sequence[float]) -> None:
        self.bounds = bounds
        self.heading = f"# HELP {name} {meaning}\n# TYPE {name} histogram\n".encode()
        before, after = _BEFORE.decode("latin-1"), _AFTER.decode("latin-1")
        edges = map(floatToGoString, (*bounds, np.inf))
        lines = [f'{name}_bucket{{{before}le="{edge}",{after}}} %d.0\n' for edge in edges]
        lines += [f"{name}_count{{{before}{after}}} %d.0\n", f"{name}_sum{{{before}{after}}} %r\n"]
        self._template = "".join(lines).encode("latin-1")

    def text(self, labels: Labels, cumulative: Sequence[int], total: float) -> bytes:
        numbers = self._template % (*cumulative, cumulative[-1], total)
        return numbers.replace(_BEFORE, labels[0]).replace(_AFTER, labels[1])


def _printed(labels: Mapping[str, str]) -> Labels:
    pairs = {name: f'{name}="{labels[name].translate(_ESCAPES)}"' for name in sorted(labels)}
    before = "".join(f"{pair}," for name, pair in pairs.items() if name < "le")
    after = ",".join(pair for name, pair in pairs.items() if name > "le")
    return before.encode(errors="replace"), after.encode(errors="replace")


class Histogram:
    """One series of a family."""

    def __init__(self, family: HistogramFamily, **labels: str) -> None:
        self._family, self._labels = family, _printed(labels)
        self._counts = [0] * (len(family.bounds) + 1)
        self._sum = 0.0

    def observe(self, value: float, shared_by: int = 1) -> None:
        """Records a value. A total `shared_by` several items counts as that many equal shares."""
        self._counts[bisect_left(self._family.bounds, value / shared_by)] += shared_by
        self._sum += value

    def text(self) -> bytes:
        return self._family.text(self._labels, list(accumulate(self._counts)), self._sum)


class Histograms:
    """Series that are always observed together, as a model's layers are, in one array.

    Observations are counted many at a time, since NumPy's calls cost more than their work here.
    """

    def __init__(self, family: HistogramFamily, labels: Iterable[Mapping[str, str]]) -> None:
        self._family, self._labels = family, list(map(_printed, labels))
        self._counts = np.zeros((len(self._labels), len(family.bounds) + 1), np.int64)
        self._sums = np.zeros(len(self._labels))
        self._uncounted = bytearray()
        self._lock = threading.Lock()  # a scrape reads in a thread of its own

    def observe(self, packed: bytes | bytearray) -> None:
        """Takes one float64 for each series, or several such rows."""
        with self._lock:
            self._uncounted += packed
            if len(self._uncounted) >= _MOST_UNCOUNTED:
                self._count()

    def totals(self) -> tuple[int, list[float]]:
        """The number of observations, and the sum of each series."""
        with self._lock:
            self._count()
            return int(self._counts[:1].sum()), self._sums.tolist()

    def text(self) -> bytes:
        with self._lock:
            self._count()
            cumulative, sums = self._counts.cumsum(1).tolist(), self._sums.tolist()
        return b"".join(map(self._family.text, self._labels, cumulative, sums))

    def _count(self) -> None:
        if not self._uncounted:
            return
        rows = np.frombuffer(self._uncounted).reshape(-1, len(self._labels))
        rows = rows[((rows >= 0) & (rows < _LARGEST)).all(axis=1)]  # one NaN would spoil a sum
        buckets = np.searchsorted(self._family.bounds, rows)
        np.add.at(self._counts, (np.arange(len(self._labels)), buckets), 1)
        self._sums += rows.sum(axis=0)
        self._uncounted = bytearray()
