"""What cross-validation says about the classes and the photos."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from convlet.graph import Array
from convlet.tools.evaluate.figures import CONFUSIONS, Confusion
from convlet.tools.photos import Region, Unreadable
from convlet.tools.teach.boundary import Drawn
from convlet.tools.teach.examples import Examples
from convlet.tools.teach.fit import balance
from convlet.tools.teach.learning import Learnt
from convlet.tools.teach.similarity import Survey

SUSPECTS = 24  # of each kind
NEAR_CHANCE = 0.15  # of the way from guessing to always being right
_FEW_VIEWS = 10  # of one scene, on which one in ten can be wrong unseen
_NAMED = 5  # classes in one message
_LIKE_A_WANTED_PHOTO = 0.1  # the quantile of their similarities that an unwanted one must reach


@dataclass(frozen=True)
class ClassResult:
    name: str
    photos: int
    accuracy: float | None
    unmeasured: str  # why there is no accuracy
    example: Region


@dataclass(frozen=True)
class Mistake:
    photo: Region
    actual: str
    predicted: str
    score: float  # of the predicted class


@dataclass(frozen=True)
class Findings:
    base: str
    classes: list[ClassResult]
    accuracy: float | None  # the mean of the classes', with "unknown" counted as wrong
    verdicts: list[str]
    warnings: list[str]
    confusions: list[Confusion]
    mistakes: list[Mistake]  # the most confident first
    outliers: list[tuple[Region, str]]  # photos that are unlike the rest of their class
    misplaced: list[tuple[Region, str]]  # photos given as "unknown", and the class they look like
    computed: int
    cached: int
    repeats: int
    conflicts: list[list[Region]]
    skipped: list[Unreadable]

    @property
    def photos(self) -> int:
        return sum(result.photos for result in self.classes)

    @property
    def suspects(self) -> list[Mistake]:
        """The photos most likely to be in the wrong folder."""
        return self.mistakes[:SUSPECTS]


def examine(
    base: str,
    names: Sequence[str],
    examples: Examples,
    survey: Survey,
    learnt: Learnt,
    warnings: Sequence[str],
) -> Findings:
    photos, targets, layer = examples.photos, examples.targets, learnt.layer
    rows, answers = np.arange(len(targets)), layer.scores.argmax(axis=1)
    own, best, right = layer.scores[rows, targets], layer.scores[rows, answers], answers == targets
    classes = []
    for index, name in enumerate(names):
        members = rows[targets == index]
        reason = _why_unmeasured(len(names), len(members), index in survey.too_alike)
        accuracy = None if reason else float(right[members].mean())
        typical = photos[members[own[members].argmax()]]
        classes.append(ClassResult(name, len(members), accuracy, reason, typical))
    wrong = sorted(rows[layer.tested & ~right], key=lambda row: own[row] - best[row])
    mistakes = [
        Mistake(photos[row], names[targets[row]], names[answers[row]], float(best[row]))
        for row in wrong
    ]
    pairs = Counter((mistake.actual, mistake.predicted) for mistake in mistakes)

    measured = np.array([result.accuracy is not None for result in classes])[targets]
    if len(survey.too_alike) * 2 >= len(names):
        measured[:] = False
    verdicts = [*_on_accuracy(names, survey, learnt, targets, right, measured)]
    if learnt.drawn:
        verdicts += _on_unknown(learnt.drawn, examples, learnt.refused, right, measured)
    return Findings(
        base=base,
        classes=sorted(classes, key=lambda c: -1 if c.accuracy is None else c.accuracy),
        accuracy=_share(right & ~learnt.refused, targets, measured) if measured.any() else None,
        verdicts=verdicts,
        warnings=[*warnings, *_near_chance(targets, right, layer.tested)],
        confusions=[Confusion(*pair, count) for pair, count in pairs.most_common(CONFUSIONS)],
        mistakes=mistakes,
        outliers=[(photos[row], names[targets[row]]) for row in survey.outliers[:SUSPECTS]],
        misplaced=_misplaced(names, examples, learnt)[:SUSPECTS],
        computed=examples.computed,
        cached=examples.cached,
        repeats=examples.repeats,
        conflicts=examples.conflicts,
        skipped=examples.skipped,
    )


def _why_unmeasured(classes: int, photos: int, too_alike: bool) -> str:
    if classes == 1:
        return "no other class to tell them from"
    if photos == 1:
        return "too few to measure"
    return "too alike to measure" if too_alike else ""


def _share(chosen: Array, targets: Array, among: Array) -> float:
    """Every class weighs the same."""
    return float(np.average(chosen, weights=balance(targets, among)))


def _on_accuracy(
    names: Sequence[str],
    survey: Survey,
    learnt: Learnt,
    targets: Array,
    right: Array,
    measured: Array,
) -> Iterator[str]:
    if learnt.copies:
        yield (
            "The photos look like one scene, so it also learnt from "
            f"{learnt.copies} darker, grey and shifted copies."
        )
    if len(names) == 1:
        yield 'One class has no accuracy. Other scenes are "unknown", but small defects are missed.'
        return
    if count := len(np.unique(targets[measured])):
        yield (
            f"Cross-validated accuracy: {_share(right, targets, measured):.1%}, as the mean of "
            f"{count} class{'es' * (count > 1)} ({learnt.layer.folds} folds, strength "
            f"{learnt.layer.strength:g})."
        )
    elif not survey.too_alike:
        yield "The accuracy is unknown: measuring it takes at least two photos of a class."
    few = [i for i, views in enumerate(survey.views) if survey.one_scene and 1 < views < _FEW_VIEWS]
    if alike := [f'"{names[index]}"' for index in survey.too_alike or few]:
        more = f" and {len(alike) - _NAMED} more" * (len(alike) > _NAMED)
        why = (
            "too alike to judge the accuracy by, since most are near-duplicates"
            if survey.too_alike
            else "too few and too alike for that figure to be trusted"
        )
        yield (
            f"Warning: the photos of {', '.join(alike[:_NAMED])}{more} are {why}. "
            "Measure it with `convlet eval` on photos from another day."
        )


def _on_unknown(
    drawn: Drawn, examples: Examples, refused: Array, right: Array, measured: Array
) -> Iterator[str]:
    boundary, targets = drawn.boundary, examples.targets
    yield (
        'A photo is "unknown" if its cosine similarity to all that was taught is below '
        f"{boundary.cutoff:.3f}."
    )
    if measured.any():
        yield (
            f'Cost: {_share(refused, targets, measured):.0%} of the held-out photos are "unknown", '
            f"which leaves an accuracy of {_share(right & ~refused, targets, measured):.1%}."
        )
    elif refused.any():
        yield f'Cost: {refused.sum()} of the {len(refused)} held-out photos are "unknown".'
    if drawn.class_held_out is not None:
        caught = _share(drawn.class_held_out < boundary.cutoff, targets, np.ones_like(measured))
        yield (
            f'Gain: {caught:.0%} of photos of other things are "unknown", judged by leaving out '
            "each class in turn."
        )
    if examples.unwanted:
        yield (
            f"Gain: {boundary.refuses(examples.unwanted_features).sum()} of the "
            f'{len(examples.unwanted)} photos in the "unknown" folder are "unknown".'
        )


def _near_chance(targets: Array, right: Array, tested: Array) -> Iterator[str]:
    """Near-duplicates only flatter the accuracy, so here they count too."""
    if not (tested.any() and targets.any()):
        return
    accuracy, chance = _share(right, targets, tested), 1 / (targets[-1] + 1)
    counts = np.unique(targets[tested], return_counts=True)[1]
    luck = 2 * np.sqrt(np.sum(chance * (1 - chance) / counts)) / len(counts)  # two standard errors
    if (
        accuracy < min(chance + max(luck, NEAR_CHANCE * (1 - chance)), 1)
        and not right[tested].all()
    ):
        yield (
            f"This model is near chance: it got {accuracy:.0%} right, and guessing gets "
            f"{chance:.0%}. Check that the photos are in the right folders and that the "
            "model sees the subject, or add photos."
        )


def _misplaced(
    names: Sequence[str], examples: Examples, learnt: Learnt
) -> list[tuple[Region, str]]:
    if not (drawn := learnt.drawn):
        return []
    boundary, features = drawn.boundary, examples.unwanted_features
    least = max(boundary.cutoff, float(np.nanquantile(drawn.held_out, _LIKE_A_WANTED_PHOTO)))
    similarities, answers = (
        boundary.similarities(features),
        learnt.layer.answers(boundary.view(features)),
    )
    rows = [row for row in np.argsort(-similarities) if similarities[row] >= least]
    return [(examples.unwanted[row], names[answers[row]]) for row in rows]
