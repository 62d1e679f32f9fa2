"""A plan for the CPU: its constants, and its steps as the native library reads them."""

import math

import numpy as np

from convlet.backends.planfile import CheckedFile, PlanFile
from convlet.errors import DamagedPlan
from convlet.graph import Array
from convlet.system import native


class Plan(PlanFile):
    def __init__(self, file: CheckedFile) -> None:
        super().__init__(file)
        if self.isa not in native.available_isas():
            raise DamagedPlan(f"The plan is for {self.isa}, which this CPU does not run.")
        self.isa_index = native.ISAS.index(self.isa)
        self.constants = native.ffi.from_buffer(self.memory)
        self.steps = native.ffi.cast("convlet_step *", self.constants + self.program["steps_at"])
        self.step_count: int = self.program["step_count"]
        self.scratch_bytes: int = self.program["scratch_bytes"]  # for each thread
        self.group: int = self.program["group"]  # how many images gain from running together
        self._output_offsets: list[int] = self.program["output_offsets"]  # in the arena
        self._output_halves: list[bool] = self.program["output_halves"]

    def output(self, index: int, arena: Array) -> Array:
        """Copies one output from the arena, in the source model's own type."""
        info, memory = self.outputs[index], arena[self._output_offsets[index] :]
        if not self._output_halves[index]:
            return info.restored(memory)
        halves = memory[: 2 * math.prod(info.shape)].view(np.float16)
        return halves.reshape(info.shape).astype(info.dtype)
