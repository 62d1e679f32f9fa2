"""Each board's constants, and the formula that the package's docstring explains."""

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

    one: float  # one thread
    four: float  # four threads on one image, with the whole cache
    busy: float  # four workers, each with its own image and its share of the cache


@dataclass(frozen=True)
class Timing:
    """The constants that turn counts into one board's times."""

    name: str
    seconds_per_cycle: float  # of the model
    cache: int  # bytes of the whole cache
    share: int  # bytes of it that one of four busy workers gets
    one_rate: float  # bytes a second from memory, for one core alone
    all_rate: float  # the same for all cores together

    def __str__(self) -> str:
        return (
            f"{self.name}: {self.seconds_per_cycle * 1e9:.2f} ns per modelled cycle.\n"
            f"  Cache: {self.cache >> 10} KiB, or {self.share >> 10} KiB for a busy worker.\n"
            f"  Memory: {self.one_rate / 1e9} GB/s for one thread, {self.all_rate / 1e9} for four."
        )

    def predict(self, work: Work) -> Times:
        computing = work.cycles * self.seconds_per_cycle
        return Times(
            1e3 * (computing + work.past_cache / self.one_rate),
            1e3 * (computing / CORES + work.past_cache / self.all_rate),
            1e3 * (computing / CORES + work.past_share / self.all_rate),
        )


TIMINGS = {
    PI_5: Timing("Raspberry Pi 5", 1 / 2.4e9, 2560 << 10, 1024 << 10, 7.3e9, 5.4e9),
    # The model has two vector pipes and this core has the width of one, so cycles count double.
    PI_4: Timing("Raspberry Pi 4", 2 / 1.8e9, 1024 << 10, 256 << 10, 3.8e9, 3.2e9),
}
