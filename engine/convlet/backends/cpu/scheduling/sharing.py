"""Where images that run together share the reading of weights."""

from convlet.backends.cpu.scheduling.schedules import Schedule
from convlet.backends.cpu.target import Target


def shares_weights(schedule: Schedule, target: Target) -> bool:
    """Taking turns keeps a task's weights in the cache, at the cost of the images' tensors."""
    return schedule.weight_bytes > max(schedule.tensor_bytes, target.l2 // 2)
