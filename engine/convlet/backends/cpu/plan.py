"""A plan for the CPU: its constants, and its steps as the native library reads them."""

from convlet.backends.planfile import CheckedFile, PlanFile
from convlet.errors import DamagedPlan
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
        self.group: int = self.program["group"]  # the images that gain from running together
        self.output_offsets: list[int] = self.program["output_offsets"]  # in the arena
