"""What every back end does. `interface` has the values that pass through these calls."""

from collections.abc import Mapping
from typing import Any, BinaryIO, Protocol

from convlet.backends.interface import Result
from convlet.backends.planfile import PlanFile
from convlet.graph import Array, Graph


class Program(Protocol):
    """A plan that is ready to run on its device. Any number of threads may use it at once."""

    @property
    def adapter(self) -> str | None:
        """The GPU that it runs on."""

    def run(self, x: Array, threads: int = 1) -> Result:
        """Runs one image, in the layout and type of the source model."""


class Backend(Protocol):
    def fingerprint(self) -> str:
        """Differs whenever the same graph and choices would compile to another plan."""

    def compile(
        self, graph: Graph, file: BinaryIO, choices: Mapping[str, Any], extra: dict[str, Any]
    ) -> None:
        """Writes the plan of an optimised graph. `extra` is JSON that travels with it.

        `choices` holds those load options that are set and are declared as `compiled`.
        """

    def open(self, plan: PlanFile) -> Program:
        """The program keeps the plan open."""
