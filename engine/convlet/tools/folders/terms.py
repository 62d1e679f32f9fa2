"""What the user allows where a model folder is there already. It imports no NumPy, for `--help`."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Replacing:
    """On what terms a new model takes the place of the old one."""

    force: bool = False
    check: Path | None = None  # labelled photos, on which the new model must not be clearly worse
    keep: int | None = None  # how many replaced versions stay; by default all


NEVER = Replacing()
