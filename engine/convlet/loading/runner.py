"""A prepared model, opened in this process. The library and the service's workers share this."""

import os
import weakref
from pathlib import Path

from convlet import scores
from convlet.backends.cpu.context import Context
from convlet.backends.cpu.plan import Plan
from convlet.backends.gpu.program import Program
from convlet.backends.interface import Result
from convlet.backends.planfile import DamagedPlan
from convlet.graph.tensor import Array
from convlet.loading.prepare import Prepared
from convlet.system import cache


class Runner:
    """Safe to share between threads. It does not close a descriptor in `prepared.plan`.

    Raises `DamagedPlan` if the plan has gone or is damaged; preparing it again mends that.
    """

    def __init__(self, prepared: Prepared) -> None:
        self.prepared = prepared
        if isinstance(prepared.plan, Path):
            try:
                weakref.finalize(self, os.close, cache.hold(prepared.plan))
            except OSError as error:
                raise DamagedPlan(f"cannot open {prepared.plan}: {error.strerror}") from None
        self.plan = (Program if prepared.device == "gpu" else Plan).open(prepared.plan)

    @property
    def adapter(self) -> str | None:
        """The GPU that it runs on."""
        return self.plan.adapter if isinstance(self.plan, Program) else None

    def run(self, context: Context, x: Array, threads: int = 1) -> Result:
        """Runs one image, of the shape and type of `prepared.input`. A GPU needs no context."""
        if isinstance(self.plan, Program):
            return self.plan.run(x)
        return context.run(self.plan, x, threads)

    def predictions(
        self, output: Array, top_k: int = 5, threshold: float = 0.0
    ) -> list[scores.Prediction]:
        """The best classes for `Result.outputs[0]`. `top_k` is at least one."""
        settings, quant = self.prepared.settings, self.prepared.outputs[0].quant
        labels, _ = settings.require()
        real = quant.decode(output) if quant else output
        probabilities = scores.probabilities(real, settings.activation, len(labels))
        return scores.best(probabilities, labels, top_k, threshold)
