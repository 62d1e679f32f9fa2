"""A model's accuracy on photos whose classes are known."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from PIL import Image

from convlet.cores import usable_cores
from convlet.errors import ConvletError
from convlet.image import DamagedImage, ImageTooLarge, UnsupportedImage
from convlet.model import Model
from convlet.truth import Example

CONFUSIONS = 10


@dataclass(frozen=True)
class Confusion:
    actual: str
    predicted: str
    count: int


@dataclass(frozen=True)
class Unreadable:
    file: str
    error: str


@dataclass(frozen=True)
class Report:
    model: str
    images: int  # that were classified; the unreadable ones count for nothing
    top1: float
    top5: float
    confusions: list[Confusion]
    unreadable: list[Unreadable]


def class_names(model: Model) -> tuple[str, ...]:
    """The model's labels, or its own error if it lacks anything that classifying needs."""
    model.classify(Image.new("L", (1, 1)))
    assert model.labels is not None
    return model.labels


def evaluate(
    model: Model, examples: Sequence[Example], advance: Callable[[], object] = lambda: None
) -> Report:
    """Classifies a photo on each core at once, so `model` is best loaded with one thread."""
    labels = class_names(model)

    def answer(example: Example) -> list[int] | Unreadable:
        try:
            return [best.index for best in model.classify(example.path.read_bytes(), top_k=5)]
        except OSError as error:
            return Unreadable(str(example.path), f"{error.strerror}.")
        except (DamagedImage, ImageTooLarge, UnsupportedImage) as error:
            return Unreadable(str(example.path), str(error))

    top1 = top5 = 0
    mistakes: Counter[tuple[int, int]] = Counter()
    unreadable = []
    pool = ThreadPoolExecutor(usable_cores())
    try:
        for example, best in zip(examples, pool.map(answer, examples), strict=True):
            advance()
            if isinstance(best, Unreadable):
                unreadable.append(best)
            elif best:
                top1 += best[0] == example.index
                top5 += example.index in best
                if best[0] != example.index:
                    mistakes[example.index, best[0]] += 1
    finally:
        pool.shutdown(cancel_futures=True)

    images = len(examples) - len(unreadable)
    if not images:
        first = f" {unreadable[0].file}: {unreadable[0].error}" if unreadable else ""
        raise ConvletError(f"None of the {len(examples)} photos could be read.{first}")
    commonest = sorted(mistakes.items(), key=lambda item: (-item[1], item[0]))[:CONFUSIONS]
    confusions = [Confusion(labels[a], labels[p], count) for (a, p), count in commonest]
    return Report(model.id, images, top1 / images, top5 / images, confusions, unreadable)
