"""Per-layer histograms as arrays: a hundred `observe` calls would cost a tenth of a small run."""

from collections.abc import Sequence

import numpy as np
from prometheus_client.metrics_core import HistogramMetricFamily
from prometheus_client.utils import floatToGoString

from convlet.loading.info import Layer

# From a pooling layer on a server to a large convolution on a board.
BOUNDS = np.array([float(f"{m}e{e}") for e in range(-6, 0) for m in (2.5, 5, 10)])
_NAMES = [floatToGoString(bound) for bound in (*BOUNDS, np.inf)]  # type: ignore[no-untyped-call]


def family() -> HistogramMetricFamily:
    return HistogramMetricFamily(
        "convlet_layer_duration_seconds",
        "Time of each layer, under its name in the source model.",
        labels=["model", "layer", "op", "algorithm"],
    )


class LayerTimes:
    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers
        self._counts = np.zeros((len(layers), len(_NAMES)), np.int64)
        self._rows = np.arange(len(layers))
        self._sums = np.zeros(len(layers))
        self.runs = 0

    def observe(self, packed: bytes) -> None:
        """Takes one float64 of seconds for each layer."""
        seconds = np.frombuffer(packed)
        self._counts[self._rows, BOUNDS.searchsorted(seconds)] += 1
        self._sums += seconds
        self.runs += 1

    def mean_ms(self) -> Sequence[float | None]:
        return [round(1000 * s / self.runs, 5) if self.runs else None for s in self._sums.tolist()]

    def add_to(self, histogram: HistogramMetricFamily, model: str) -> None:
        rows = zip(self._layers, self._counts.cumsum(1).tolist(), self._sums.tolist(), strict=True)
        for layer, counts, total in rows:
            labels = [model, layer.name, layer.op, layer.algorithm]
            histogram.add_metric(labels, list(zip(_NAMES, counts, strict=True)), total)
