"""Progress callbacks for long work."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias, TypeVar

T = TypeVar("T")

Progress: TypeAlias = Callable[[str, int, int], object]  # takes the stage, steps done, total steps


def silent(stage: str, done: int, total: int) -> None:
    """A `Progress` that reports nothing."""


def tracked(items: Iterable[T], total: int, stage: str, progress: Progress) -> Iterator[T]:
    """Counts an item as done when the next one is asked for."""
    progress(stage, 0, total)
    for done, item in enumerate(items, 1):
        yield item
        progress(stage, done, total)
