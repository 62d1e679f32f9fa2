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
    """As many as there have been callers at once. Unlike a list, it can be held weakly."""


# All programs share them, so that many models need one arena. They go with the last program.
_shared = weakref.WeakValueDictionary[str, _IdleContexts]()


class CpuProgram:
    adapter = None
    group = 1

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._idle = _shared.setdefault("contexts", _IdleContexts())

    def run(self, x: Array, threads: int = 1, *, outputs: int | None = None) -> Result:
        try:
            context = self._idle.pop()
        except IndexError:
            context = Context()
        try:
            return context.run(self.plan, x, threads, outputs)
        finally:
            self._idle.append(context)

    def run_many(
        self, xs: Sequence[Array], threads: int = 1, *, outputs: int | None = None
    ) -> list[Result]:
        return [self.run(x, threads, outputs=outputs) for x in xs]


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
