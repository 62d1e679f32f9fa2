"""Where images that run together share the reading of weights."""

from convlet.backends.cpu.scheduling import traffic
from convlet.backends.cpu.scheduling.schedules import (
    BlockSchedule,
    ConvSchedule,
    GemmSchedule,
    Schedule,
)
from convlet.backends.cpu.target import GROUP, Target

# Weights over tensors. Where memory is quick, prefetching hides the reading of fewer weights than
# this, and on a Zen 3 sharing them made ResNet-50 a few percent slower.
_MOSTLY_WEIGHTS = 12


def shares_weights(schedule: Schedule, target: Target) -> bool:
    """Taking turns keeps a task's weights in the cache, but may push the images' tensors out."""
    if not isinstance(schedule, ConvSchedule | BlockSchedule):
        return False
    crowding = 1 + traffic.lost(GROUP * schedule.tensor_bytes, target)
    least = schedule.tensor_bytes * (crowding if target.is_board else _MOSTLY_WEIGHTS)
    if schedule.weight_bytes <= max(least, target.l2 // 4):
        return False
    return traffic.lost(_task_bytes(schedule), target) < 0.5


def _task_bytes(schedule: ConvSchedule | BlockSchedule) -> float:
    """A task's weights, and what the images need again in the next task."""
    weights, own = schedule.weight_bytes, traffic.scratch_bytes(schedule)
    if isinstance(schedule, BlockSchedule):
        return weights * schedule.strips / schedule.tasks + GROUP * (own + schedule.tensor_bytes)
    if isinstance(schedule, GemmSchedule):
        source = schedule.conv.source.nbytes / schedule.pixel_splits if schedule.parts > 1 else 0
        return weights / schedule.panel_splits + GROUP * (traffic.patch_bytes(schedule) + source)
    if schedule.by_position:  # its tasks have nothing in common
        return (weights + own) / schedule.positions
    return weights / schedule.panel_splits + GROUP * own
