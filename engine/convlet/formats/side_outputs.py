"""Leaves out the outputs that only restate the scores, by operators that Convlet lacks."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


@dataclass(frozen=True)
class Step(Generic[T]):
    """A node of any format, with its tensors by name or number."""

    reads: Collection[T]
    writes: Collection[T]
    supported: bool
    learned: bool  # a convolution or a product


def droppable(steps: Sequence[Step[T]], outputs: Sequence[T]) -> set[T]:
    """Returns the tensors that cannot be computed, if all of them can safely be dropped.

    It returns none if a learned layer would then go unused, since the scores may be among them.
    """
    lost: set[T] = set()
    for step in steps:
        if not step.supported or not lost.isdisjoint(step.reads):
            lost.update(step.writes)
    kept = [output for output in outputs if output not in lost]
    whole = kept and _learned_layers(steps, kept) == _learned_layers(steps, outputs)
    return lost if whole else set()


def _learned_layers(steps: Sequence[Step[T]], outputs: Sequence[T]) -> int:
    needed, count = set(outputs), 0
    for step in reversed(steps):
        if not needed.isdisjoint(step.writes):
            needed.update(step.reads)
            count += step.learned
    return count
