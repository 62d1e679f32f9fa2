"""What cross-validation says about the classes and the photos."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from convlet.graph import Array
from convlet.tools.evaluate.figures import CONFUSIONS, Confusion
from convlet.tools.photos import Unreadable
from convlet.tools.teach.examples import Examples
from convlet.tools.teach.fit import Fit, balance
from convlet.tools.teach.unknown import Boundary

SUSPECTS = 24
LITTLE_SEEN = 0.575  # between 16:9 with no margin (56%) and 3:2 with the usual one (58%)
NEAR_CHANCE = 0.15  # of the way from guessing to always being right


@dataclass(frozen=True)
class ClassResult:
    name: str
    photos: int
    accuracy: float | None  # a class's only photo cannot be held out
    example: Path


@dataclass(frozen=True)
class Mistake:
    photo: Path
    actual: str
    predicted: str
    score: float  # of the predicted class


@dataclass(frozen=True)
class Tradeoff:
    """What saying "unknown" costs and gains. Every class weighs the same in each share."""

    cutoff: float
    turned_away: float  # of the held-out photos
    accuracy: float  # on those, with "unknown" counted as wrong
    stand_ins: float | None  # caught, of the photos whose whole class was held out
    examples: int  # that were given as strangers
    examples_caught: int

    def describe(self) -> Iterator[str]:
        yield f'A photo is "unknown" if its likeness to every class is below {self.cutoff:.3f}.'
        yield (
            f'Cost: {self.turned_away:.0%} of the held-out photos are "unknown", which leaves an '
            f"accuracy of {self.accuracy:.1%}."
        )
        if self.stand_ins is not None:
            yield (
                f'Gain: {self.stand_ins:.0%} of strangers are "unknown", judged by leaving out '
                "each class in turn."
            )
        if self.examples:
            yield (
                f"Gain: {self.examples_caught} of the {self.examples} photos in the "
                '"unknown" folder are "unknown".'
            )
        elif self.stand_ins is None:
            yield 'Gain: not measured. That takes a second class, or an "unknown" folder.'


@dataclass(frozen=True)
class Findings:
    base: str
    classes: list[ClassResult]
    confusions: list[Confusion]
    mistakes: list[Mistake]  # the most confident first
    strength: float
    folds: int
    computed: int
    cached: int
    repeats: int
    conflicts: list[list[Path]]
    skipped: list[Unreadable]
    seen: float  # what the centre crop leaves of a typical photo's long side
    unknown: Tradeoff | None

    @property
    def photos(self) -> int:
        return sum(result.photos for result in self.classes)

    @property
    def accuracy(self) -> float | None:
        known = [accuracy for accuracy, _ in self._measured()]
        return float(np.mean(known)) if known and len(self.classes) > 1 else None

    @property
    def suspects(self) -> list[Mistake]:
        """The photos most likely to be in the wrong folder."""
        return self.mistakes[:SUSPECTS]

    @property
    def verdicts(self) -> list[str]:
        accuracy = [self._accuracy()] if len(self.classes) > 1 else []
        return [*accuracy, *(self.unknown.describe() if self.unknown else ())]

    @property
    def warnings(self) -> Iterator[str]:
        if self.seen < LITTLE_SEEN:
            yield (
                f"The centre crop drops {1 - self.seen:.0%} of most photos along their long side, "
                "and the model never sees what is there. Give --crop X,Y,W,H for a squarish part "
                "that matters, or --resize pad or stretch for all of it."
            )
        if len(self.classes) > 1 and (measured := self._measured()):
            accuracy, chance = np.mean([right for right, _ in measured]), 1 / len(self.classes)
            variance = sum(chance * (1 - chance) / photos for _, photos in measured)
            luck = 2 * variance**0.5 / len(measured)  # two standard errors of guessing
            if accuracy < min(chance + max(luck, NEAR_CHANCE * (1 - chance)), 1):
                yield (
                    f"This model is near chance: it got {accuracy:.0%} right, and guessing gets "
                    f"{chance:.0%}. Check that the photos are in the right folders and that the "
                    "model sees the subject, or add photos."
                )

    def _measured(self) -> list[tuple[float, int]]:
        return [(c.accuracy, c.photos) for c in self.classes if c.accuracy is not None]

    def _accuracy(self) -> str:
        known = [accuracy for accuracy, _ in self._measured()]
        if not known:
            return "The accuracy is unknown: measuring it takes at least two photos of a class."
        return (
            f"Cross-validated accuracy: {np.mean(known):.1%}, as the mean of {len(known)} "
            f"class{'es' * (len(known) > 1)} ({self.folds} folds, strength {self.strength:g})."
        )


def examine(
    base: str,
    names: Sequence[str],
    examples: Examples,
    fit: Fit,
    boundary: Boundary | None,
    seen: float,
    loose: Sequence[Path],
) -> Findings:
    """`loose` are the photos that lie in no class's folder."""
    targets, rows = examples.targets, np.arange(len(examples.targets))
    answers = fit.scores.argmax(axis=1)
    own, best = fit.scores[rows, targets], fit.scores[rows, answers]
    classes = []
    for index, name in enumerate(names):
        members = rows[targets == index]
        accuracy = float(np.mean(answers[members] == index)) if fit.tested[members[0]] else None
        typical = examples.photos[members[own[members].argmax()]]
        classes.append(ClassResult(name, len(members), accuracy, typical))
    wrong = sorted(rows[fit.tested & (answers != targets)], key=lambda row: own[row] - best[row])
    mistakes = [
        Mistake(examples.photos[row], names[targets[row]], names[answers[row]], float(best[row]))
        for row in wrong
    ]
    pairs = Counter((mistake.actual, mistake.predicted) for mistake in mistakes)
    strays = [Unreadable(str(photo), "It is not in a class's folder.") for photo in loose]
    return Findings(
        base=base,
        classes=sorted(classes, key=lambda c: -1 if c.accuracy is None else c.accuracy),
        confusions=[Confusion(*pair, count) for pair, count in pairs.most_common(CONFUSIONS)],
        mistakes=mistakes,
        strength=fit.strength,
        folds=fit.folds,
        computed=examples.computed,
        cached=examples.cached,
        repeats=examples.repeats,
        conflicts=examples.conflicts,
        skipped=examples.unreadable + strays,
        seen=seen,
        unknown=_weigh(boundary, targets, answers == targets, fit.tested) if boundary else None,
    )


def _weigh(boundary: Boundary, targets: Array, right: Array, tested: Array) -> Tradeoff:
    def share(chosen: Array, among: Array) -> float:
        return float(np.average(chosen, weights=balance(targets, among)))

    cutoff, stand_ins = boundary.cutoff, boundary.stand_ins
    return Tradeoff(
        cutoff=cutoff,
        turned_away=share(boundary.wanted < cutoff, tested),
        accuracy=share(right & (boundary.wanted >= cutoff), tested),
        stand_ins=share(stand_ins < cutoff, np.ones_like(tested)) if stand_ins.size else None,
        examples=len(boundary.examples),
        examples_caught=int(np.sum(boundary.examples < cutoff)),
    )
