"""A model's accuracy on photos whose classes are known."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from convlet.errors import ConvletError
from convlet.model import Model
from convlet.tools.evaluate.dataset import Example
from convlet.tools.photos import Unreadable, map_photos
from convlet.tools.progress import Progress, silent, tracked

CONFUSIONS = 10


@dataclass(frozen=True)
class Confusion:
    actual: str
    predicted: str
    count: int


@dataclass(frozen=True)
class Report:
    model: str
    images: int  # that were classified; the unreadable ones count for nothing
    top1: float
    top5: float
    confusions: list[Confusion]
    unreadable: list[Unreadable]


def required_labels(model: Model) -> tuple[str, ...]:
    """The model's labels, or its own error if it lacks anything that classifying needs."""
    model.classify(Image.new("L", (1, 1)))
    assert model.labels is not None
    return model.labels


def evaluate(model: Model, examples: Sequence[Example], progress: Progress = silent) -> Report:
    """Classifies a photo on each core at once, so `model` is best loaded with one thread."""
    labels = required_labels(model)

    def answer(photo: Path) -> list[int]:
        return [best.index for best in model.classify(photo.read_bytes(), top_k=5)]

    top1 = top5 = 0
    mistakes: Counter[tuple[int, int]] = Counter()
    unreadable = []
    photos = [example.path for example in examples]
    answers = tracked(map_photos(answer, photos), len(photos), "Classifying", progress)
    for example, best in zip(examples, answers, strict=True):
        if isinstance(best, Unreadable):
            unreadable.append(best)
        elif best:
            top1 += best[0] == example.index
            top5 += example.index in best
            if best[0] != example.index:
                mistakes[example.index, best[0]] += 1

    images = len(examples) - len(unreadable)
    if not images:
        first = f" {unreadable[0].file}: {unreadable[0].error}" if unreadable else ""
        raise ConvletError(f"None of the {len(examples)} photos could be read.{first}")
    commonest = sorted(mistakes.items(), key=lambda item: (-item[1], item[0]))[:CONFUSIONS]
    confusions = [Confusion(labels[a], labels[p], count) for (a, p), count in commonest]
    return Report(model.id, images, top1 / images, top5 / images, confusions, unreadable)
