"""ImageNet's class names, which come with the package."""

from functools import cache
from importlib import resources

CLASS_COUNTS = (1000, 1001)  # the second has the background first


@cache
def names(classes: int = 1000) -> tuple[str, ...]:
    text = (resources.files(__package__) / "imagenet_names.txt").read_text(encoding="utf-8")
    own = tuple(line for line in text.splitlines() if not line.startswith("#"))
    return ("background",) * (classes - len(own)) + own
