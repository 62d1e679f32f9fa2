"""A prepared model, opened in this process. The library and the service's workers share this."""

import os
import weakref
from pathlib import Path

from convlet import cache, scores
from convlet.backend import Result
from convlet.cpu.context import Context
from convlet.cpu.plan import DamagedPlan, Plan
from convlet.errors import ConvletError
from convlet.graph.tensor import Array
from convlet.prepare import Prepared

DEVICES = ("cpu",)


def check_device(device: str) -> None:
    if device not in DEVICES:
        raise ConvletError(f"there is no device {device!r}. The devices are: {', '.join(DEVICES)}")


def new_context(device: str = "cpu") -> Context:
    """Working memory for one thread at a time. It serves any number of Runners."""
    check_device(device)
    return Context()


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
        self.plan = Plan.open(prepared.plan)

    def run(self, context: Context, x: Array, threads: int = 1) -> Result:
        """Runs one image, of the shape and type of `prepared.input`."""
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
