"""How large a plan's weights may become."""

from convlet.backends.cpu.scheduling.schedules import Schedule
from convlet.backends.cpu.target import Target

# Transformed weights may make a plan larger by this much, or by a sixteenth of a smaller memory.
MAX_GROWTH = 64 << 20


class WeightBudget:
    """Limits how much Winograd and FFT weights may enlarge a plan.

    Layers draw on it in running order, since early ones have the most pixels for each weight.
    """

    def __init__(self, target: Target, max_growth: int | None) -> None:
        self._room = min(MAX_GROWTH, target.memory // 16) if max_growth is None else max_growth
        self._saved = max_growth or 0

    def allowed_exact(self, schedules: list[Schedule]) -> list[Schedule]:
        """The schedules whose growth fits in what is left."""
        return [s for s in schedules if s.growth <= self._room]

    def allowed_fast(self, schedules: list[Schedule], exact: Schedule) -> list[Schedule]:
        """The schedules that keep a fast plan no larger than the exact one."""
        return [s for s in schedules if s.weight_bytes <= exact.weight_bytes + self._saved]

    def spend(self, chosen: Schedule, exact: Schedule) -> None:
        """Records a choice. `exact` is the schedule that an exact plan has for the same unit."""
        self._room -= exact.growth
        self._saved += exact.weight_bytes - chosen.weight_bytes
