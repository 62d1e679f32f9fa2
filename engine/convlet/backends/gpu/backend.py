"""The GPU as a `Backend`. Only compiling imports the compiler, and only opening needs a GPU."""

from collections.abc import Mapping
from typing import Any, BinaryIO

from convlet.backends.gpu.program import GpuProgram
from convlet.backends.planfile import PlanFile
from convlet.backends.protocol import Backend
from convlet.graph import Graph
from convlet.system import build


class WebGpu:
    def fingerprint(self) -> str:
        """A plan suits any adapter."""
        return build.engine_stamp()

    def compile(
        self, graph: Graph, file: BinaryIO, choices: Mapping[str, Any], extra: dict[str, Any]
    ) -> None:
        from convlet.backends.gpu.compiler import compile_plan

        compile_plan(graph, file, extra)

    def open(self, plan: PlanFile) -> GpuProgram:
        return GpuProgram(plan.file)


BACKEND: Backend = WebGpu()
