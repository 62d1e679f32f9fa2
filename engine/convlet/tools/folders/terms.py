"""The options for replacing a model folder. It imports no NumPy, to keep `--help` quick."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Replacing:
    """Whether, and on what conditions, a new model may replace an existing one."""

    force: bool = False
    check: Path | None = None  # labelled photos, on which the new model must not be clearly worse
    keep: int | None = None  # how many replaced versions stay; by default all


NEVER = Replacing()
