"""Picks the layers in which a group of images shares each task, and so reads its weights once."""

from convlet.backends.cpu.scheduling import traffic
from convlet.backends.cpu.scheduling.schedules import (
    BlockSchedule,
    ConvSchedule,
    GemmSchedule,
    Schedule,
)
from convlet.backends.cpu.target import GROUP, Target

# A layer's bytes of weights over its bytes of tensors. Where memory is fast, prefetching hides the
# reading of weights below this ratio, and sharing them is a few percent slower (ResNet-50, Zen 3).
_MIN_WEIGHT_RATIO = 12


def shares_weights(schedule: Schedule, target: Target) -> bool:
    """Whether sharing pays. It keeps a task's weights cached, but may evict the tensors."""
    if not isinstance(schedule, ConvSchedule | BlockSchedule):
        return False
    crowding = 1 + traffic.evicted(GROUP * schedule.tensor_bytes, target)
    least = schedule.tensor_bytes * (crowding if target.is_board else _MIN_WEIGHT_RATIO)
    if schedule.weight_bytes <= max(least, target.l2 // 4):
        return False
    return traffic.evicted(_task_bytes(schedule), target) < 0.5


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
