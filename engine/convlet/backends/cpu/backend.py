"""The CPU as a `Backend`. Only compiling imports the compiler."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

from convlet.backends.cpu import target
from convlet.backends.cpu.context import Context
from convlet.backends.cpu.plan import Plan
from convlet.backends.interface import Result
from convlet.backends.planfile import PlanFile
from convlet.backends.protocol import Backend
from convlet.graph import Array, Graph


class _IdleContexts(list[Context]):
    """The contexts that no thread is using. It is a subclass to allow weak references."""


# All programs share the idle contexts, so that many models need only one arena for each concurrent
# caller. The contexts are freed with the last program.
_shared = weakref.WeakValueDictionary[str, _IdleContexts]()


class CpuProgram:
    adapter = None

    def __init__(self, plan: Plan) -> None:
        self.plan, self.group = plan, plan.group
        self._idle = _shared.setdefault("contexts", _IdleContexts())

    def run(self, x: Array, threads: int = 1, *, outputs: int | None = None) -> Result:
        return self.run_many([x], threads, outputs=outputs)[0]

    def run_many(
        self, xs: Sequence[Array], threads: int = 1, *, outputs: int | None = None
    ) -> list[Result]:
        try:
            context = self._idle.pop()
        except IndexError:
            context = Context()
        try:
            results = []
            for first in range(0, len(xs), self.group):
                group = xs[first : first + self.group]
                results += context.run_together(self.plan, group, threads, outputs)
            return results
        finally:
            self._idle.append(context)


class Cpu:
    def fingerprint(self) -> str:
        return target.fingerprint()

    def compile(
        self, graph: Graph, file: BinaryIO, choices: Mapping[str, Any], extra: dict[str, Any]
    ) -> None:
        from convlet.backends.cpu.compiler import compile_plan

        compile_plan(graph, file, extra, precision=choices.get("precision", "exact"))

    def open(self, plan: PlanFile) -> CpuProgram:
        return CpuProgram(Plan(plan.file))


BACKEND: Backend = Cpu()
