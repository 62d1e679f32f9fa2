"""How a unit of work may be run, apart from what it computes."""

from typing import Protocol, TypeVar

from convlet.backends.cpu.assembler import Assembler


class Schedule(Protocol):
    """One way to run one unit. Its `str` names it among the unit's others."""

    @property
    def algorithm(self) -> str: ...

    @property
    def cycles(self) -> float: ...

    @property
    def growth(self) -> int:
        """Bytes that its transformed weights take beyond the plain ones."""

    def emit(self, asm: Assembler) -> None: ...


S = TypeVar("S", bound=Schedule)


def cheapest(schedules: list[S]) -> S:
    return min(schedules, key=lambda schedule: schedule.cycles)
