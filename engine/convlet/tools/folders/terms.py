"""What the user allows where a model folder is there already. It imports no NumPy, for `--help`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Replacing:
    """On what terms a new model takes the place of the old one."""

    force: bool = False


NEVER = Replacing()
