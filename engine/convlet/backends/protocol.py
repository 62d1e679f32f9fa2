"""What every back end does. `interface` has the values that pass through these calls."""

from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO, Protocol

from convlet.backends.interface import Result
from convlet.backends.planfile import PlanFile
from convlet.graph import Array, Graph


class Program(Protocol):
    """A plan that is ready to run on its device. Any number of threads may use it at once."""

    @property
    def adapter(self) -> str | None:
        """The name of the GPU that it runs on, or None on the CPU."""

    @property
    def group(self) -> int:
        """How many images `run_many` takes through the plan together. 1 if that gains nothing."""

    def run(self, x: Array, threads: int = 1, *, outputs: int | None = None) -> Result:
        """Runs one image, in the layout and type of the source model.

        If `outputs` is given, the result has only that many outputs, counted from the first.
        """

    def run_many(
        self, xs: Sequence[Array], threads: int = 1, *, outputs: int | None = None
    ) -> list[Result]:
        """Runs several images. Each gets the same bits as from `run`, but a group shares weights.

        It needs working memory for one group, however many images there are.
        """


class Backend(Protocol):
    def fingerprint(self) -> str:
        """A string that changes whenever the same graph and choices would give another plan."""

    def compile(
        self, graph: Graph, file: BinaryIO, choices: Mapping[str, Any], extra: dict[str, Any]
    ) -> None:
        """Writes the plan of an optimised graph. `extra` is JSON that travels with it.

        `choices` holds the "precision".
        """

    def open(self, plan: PlanFile) -> Program:
        """Makes a plan ready to run. The program keeps the plan's file open."""
