"""From modelled cycles and bytes to a board's predicted time:

    time = cycles x pace / threads + bytes / rate

Only the rates were fitted, and to ncnn's published times alone. `fit` shows how well.
"""

from dataclasses import dataclass
from typing import NamedTuple

CORES = 4
PI_5, PI_4 = "cortex-a76", "cortex-a72"


class Work(NamedTuple):
    """What one inference takes."""

    cycles: int
    past_cache: int  # bytes that move between the board's whole cache and its memory
    past_share: int  # the same for one core's share of the cache


class Times(NamedTuple):
    """Milliseconds for each image."""

    one: float  # thread
    four: float  # threads on one image, with the whole cache
    busy: float  # four workers, each with its own image and its share of the cache


@dataclass(frozen=True)
class Timing:
    name: str
    pace: float  # seconds for a modelled cycle
    cache: int  # bytes
    share: int
    one_rate: float  # bytes a second, for one core alone
    all_rate: float  # and for all of them together

    def predict(self, work: Work) -> Times:
        computing = work.cycles * self.pace
        return Times(
            1e3 * (computing + work.past_cache / self.one_rate),
            1e3 * (computing / CORES + work.past_cache / self.all_rate),
            1e3 * (computing / CORES + work.past_share / self.all_rate),
        )


TIMINGS = {
    PI_5: Timing("Raspberry Pi 5", 1 / 2.4e9, 2560 << 10, 1024 << 10, 7.3e9, 5.4e9),
    # Cycles are priced for two vector pipes, and this core's arithmetic has the width of one.
    PI_4: Timing("Raspberry Pi 4", 2 / 1.8e9, 1024 << 10, 256 << 10, 3.8e9, 3.2e9),
}
