"""Compares a new model folder with the one that it is about to replace."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from convlet.errors import ConvletError
from convlet.loading.source import Source, locate
from convlet.tools.evaluate import answer_all, open_model
from convlet.tools.evaluate.dataset import LabelledPhotos, read_labelled
from convlet.tools.evaluate.matching import match_known, unknown_index
from convlet.tools.photos import Region, Unreadable

# A drop in balanced accuracy fails the check if it is significant at the 5% level. A small drop
# always passes. A large one always fails, since with few photos nothing would be significant.
_STANDARD_ERRORS, _SMALL_DROP, _LARGE_DROP = 1.645, 0.02, 0.25


@dataclass(frozen=True)
class _Answers:
    classes: dict[str, int]  # the output for each of the photos' classes that the model has
    unknown: int | None
    top: dict[Region, int]  # for each photo that it could read

    def is_right(self, region: Region, name: str, known: set[str]) -> bool:
        """The answer "unknown" is right only for a class that neither model knows."""
        expected = self.classes.get(name) if name in known else self.unknown
        return region in self.top and self.top[region] == expected


def check(new: Path, old: Path, images: Path) -> str:
    """Returns a message with both accuracies. Raises an error if the old model has to stay."""
    labelled = read_labelled(images)
    try:
        after = _answer(new, labelled)
    except ConvletError as error:
        raise ConvletError(
            f"the old model stays: --check cannot measure the new one. {error}"
        ) from None
    try:
        before = _answer(old, labelled)
    except ConvletError as error:
        if _loads(old):
            raise ConvletError(
                f"the old model stays: --check cannot measure the old one. {error}"
            ) from None
        return f"--check could not measure the old model, so it was replaced. {error}"
    known = {*before.classes, *after.classes}
    photos = {r: name for r, name in labelled.classes.items() if r in before.top or r in after.top}
    if known.isdisjoint(photos.values()):
        raise ConvletError(
            f"the old model stays: {images} has no photo of a class of either model that they "
            "can read. `convlet eval` says why."
        )
    counts = Counter(photos.values())
    was, now = (
        [each.is_right(r, name, known) / counts[name] / len(counts) for r, name in photos.items()]
        for each in (before, after)
    )
    figures = (
        f"On {len(photos)} photo{'s' * (len(photos) != 1)} in {images}, its balanced accuracy is "
        f"{sum(now):.1%}, and the old one's {sum(was):.1%}."
    )
    standard_error = math.dist(was, now)  # McNemar's, with every class weighing the same
    if sum(was) - sum(now) > max(_SMALL_DROP, min(_STANDARD_ERRORS * standard_error, _LARGE_DROP)):
        raise ConvletError(f"the old model stays: the new one is clearly worse. {figures}")
    return f"The new model passed the check. {figures}"


def _loads(folder: Path) -> bool:
    try:
        open_model(folder)
    except ConvletError:
        return False
    return True


def _answer(folder: Path, labelled: LabelledPhotos) -> _Answers:
    runner, labels, label_file = open_model(folder)
    classes = match_known(labelled.names, labels, label_file, labelled.is_index)
    answers = zip(labelled.classes, answer_all(runner, list(labelled.classes)), strict=True)
    top = {region: each.top.index for region, each in answers if not isinstance(each, Unreadable)}
    return _Answers(classes, unknown_index(labels), top)


def compatibility_warnings(new: Path, old: Path) -> Iterator[str]:
    """Warns of what the old model's clients may rely on, and the new model lacks."""
    with suppress(ConvletError):  # a broken model has nothing to lose
        before, after = locate(old, download=False), locate(new, download=False)
        if before.options.crop and not after.options.crop:
            yield (
                f"Warning: the old model had the crop {before.options.crop}. This one has no crop, "
                "and looks at the whole photo."
            )
        if _has_unknown(before) and not _has_unknown(after):
            yield 'Warning: the old model could answer "unknown". This one cannot.'


def _has_unknown(source: Source) -> bool:
    return isinstance(names := source.class_names, tuple) and unknown_index(names) is not None
