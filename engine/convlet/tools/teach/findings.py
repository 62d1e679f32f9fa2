"""What cross-validation says about the classes and the photos."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from convlet.graph import Array
from convlet.tools.evaluate.figures import CONFUSIONS, Confusion
from convlet.tools.photos import Region, Unreadable
from convlet.tools.teach.boundary import FittedBoundary
from convlet.tools.teach.examples import Examples
from convlet.tools.teach.fit import balanced_weights
from convlet.tools.teach.learning import Learnt
from convlet.tools.teach.similarity import SimilarityAnalysis

SUSPECTS = 24  # the most photos listed for each kind of problem
NEAR_CHANCE = 0.15  # a model must get this far from chance towards 100%, or it gets a warning
_FEW_VIEWS = 10  # with fewer different views of a class, an error rate of 10% can go unseen
_MAX_NAMED = 5  # classes named in one message
# A photo in the "unknown" folder is reported if it reaches this quantile of the taught photos'
# held-out similarities.
_MISPLACED_QUANTILE = 0.1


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
    accuracy: float | None  # the mean over the classes, with "unknown" counted as wrong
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
    analysis: SimilarityAnalysis,
    learnt: Learnt,
    warnings: Sequence[str],
) -> Findings:
    photos, targets, layer = examples.photos, examples.targets, learnt.layer
    rows, answers = np.arange(len(targets)), layer.scores.argmax(axis=1)
    own, best, right = layer.scores[rows, targets], layer.scores[rows, answers], answers == targets
    classes = []
    for index, name in enumerate(names):
        members = rows[targets == index]
        reason = _why_unmeasured(len(names), len(members), index in analysis.too_alike)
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
    if len(analysis.too_alike) * 2 >= len(names):
        measured[:] = False
    verdicts = [*_accuracy_verdicts(names, analysis, learnt, targets, right, measured)]
    if learnt.open_set:
        verdicts += _unknown_verdicts(learnt.open_set, examples, learnt.rejected, right, measured)
    accepted_and_right = right & ~learnt.rejected
    return Findings(
        base=base,
        classes=sorted(classes, key=lambda c: -1 if c.accuracy is None else c.accuracy),
        accuracy=_balanced_mean(accepted_and_right, targets, measured) if measured.any() else None,
        verdicts=verdicts,
        warnings=[*warnings, *_near_chance_warning(targets, right, layer.tested)],
        confusions=[Confusion(*pair, count) for pair, count in pairs.most_common(CONFUSIONS)],
        mistakes=mistakes,
        outliers=[(photos[row], names[targets[row]]) for row in analysis.outliers[:SUSPECTS]],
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


def _balanced_mean(values: Array, targets: Array, among: Array) -> float:
    """The mean of `values` over the photos `among`, with every class weighing the same."""
    return float(np.average(values, weights=balanced_weights(targets, among)))


def _accuracy_verdicts(
    names: Sequence[str],
    analysis: SimilarityAnalysis,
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
        accuracy = _balanced_mean(right, targets, measured)
        yield (
            f"Cross-validated accuracy: {accuracy:.1%}, as the mean of "
            f"{count} class{'es' * (count > 1)} ({learnt.layer.folds} folds, strength "
            f"{learnt.layer.strength:g})."
        )
    elif not analysis.too_alike:
        yield "The accuracy is unknown: measuring it takes at least two photos of a class."
    few = [
        i for i, views in enumerate(analysis.views) if analysis.one_scene and 1 < views < _FEW_VIEWS
    ]
    if alike := [f'"{names[index]}"' for index in analysis.too_alike or few]:
        more = f" and {len(alike) - _MAX_NAMED} more" * (len(alike) > _MAX_NAMED)
        why = (
            "too alike to judge the accuracy by, since most are near-duplicates"
            if analysis.too_alike
            else "too few and too alike for that figure to be trusted"
        )
        yield (
            f"Warning: the photos of {', '.join(alike[:_MAX_NAMED])}{more} are {why}. "
            "Measure it with `convlet eval` on photos from another day."
        )


def _unknown_verdicts(
    open_set: FittedBoundary, examples: Examples, rejected: Array, right: Array, measured: Array
) -> Iterator[str]:
    boundary, targets = open_set.boundary, examples.targets
    yield (
        'A photo is "unknown" if its cosine similarity to all that was taught is below '
        f"{boundary.cutoff:.3f}."
    )
    if measured.any():
        cost = _balanced_mean(rejected, targets, measured)
        accuracy = _balanced_mean(right & ~rejected, targets, measured)
        yield (
            f'Cost: {cost:.0%} of the held-out photos are "unknown", '
            f"which leaves an accuracy of {accuracy:.1%}."
        )
    elif rejected.any():
        yield f'Cost: {rejected.sum()} of the {len(rejected)} held-out photos are "unknown".'
    if open_set.class_held_out is not None:
        caught = _balanced_mean(
            open_set.class_held_out < boundary.cutoff, targets, np.ones_like(measured)
        )
        yield (
            f'Gain: {caught:.0%} of photos of other things are "unknown", judged by leaving out '
            "each class in turn."
        )
    if examples.unwanted:
        yield (
            f"Gain: {boundary.rejects(examples.unwanted_features).sum()} of the "
            f'{len(examples.unwanted)} photos in the "unknown" folder are "unknown".'
        )


def _near_chance_warning(targets: Array, right: Array, tested: Array) -> Iterator[str]:
    """Warns if the accuracy is within two standard errors of guessing, or within `NEAR_CHANCE`.

    Classes of near-duplicates count here too, since they can only make the accuracy look better.
    """
    if not (tested.any() and targets.any()):
        return
    accuracy, chance = _balanced_mean(right, targets, tested), 1 / (targets[-1] + 1)
    counts = np.unique(targets[tested], return_counts=True)[1]
    margin = 2 * np.sqrt(np.sum(chance * (1 - chance) / counts)) / len(counts)
    if right[tested].all():
        return
    if accuracy < chance + NEAR_CHANCE * (1 - chance):
        yield (
            f"This model is near chance: it got {accuracy:.0%} right, and guessing gets "
            f"{chance:.0%}. Check that the photos are in the right folders and that the "
            "model sees the subject, or add photos."
        )
    elif accuracy < chance + margin:
        yield (
            f"With so few photos, the {accuracy:.0%} that it got right could be luck: guessing "
            f"gets {chance:.0%}. Add more photos of each class."
        )


def _misplaced(
    names: Sequence[str], examples: Examples, learnt: Learnt
) -> list[tuple[Region, str]]:
    if not (open_set := learnt.open_set):
        return []
    boundary, features = open_set.boundary, examples.unwanted_features
    lowest = max(boundary.cutoff, float(np.nanquantile(open_set.held_out, _MISPLACED_QUANTILE)))
    similarities, answers = (
        boundary.similarities(features),
        learnt.layer.answers(boundary.directions(features)),
    )
    rows = [row for row in np.argsort(-similarities) if similarities[row] >= lowest]
    return [(examples.unwanted[row], names[answers[row]]) for row in rows]
