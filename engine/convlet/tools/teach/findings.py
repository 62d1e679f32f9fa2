"""What cross-validation says about the classes and the photos."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from convlet.tools.evaluate.figures import CONFUSIONS, Confusion
from convlet.tools.photos import Unreadable
from convlet.tools.teach.examples import Examples
from convlet.tools.teach.fit import Fit

SUSPECTS = 24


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

    @property
    def photos(self) -> int:
        return sum(result.photos for result in self.classes)

    @property
    def suspects(self) -> list[Mistake]:
        """The photos most likely to be in the wrong folder."""
        return self.mistakes[:SUSPECTS]

    @property
    def verdict(self) -> str:
        known = [result.accuracy for result in self.classes if result.accuracy is not None]
        if not known:
            return "The accuracy is unknown: measuring it takes at least two photos of a class."
        return (
            f"Cross-validated accuracy: {np.mean(known):.1%}, as the mean of {len(known)} "
            f"class{'es' * (len(known) > 1)} ({self.folds} folds, strength {self.strength:g})."
        )


def examine(
    base: str, names: Sequence[str], examples: Examples, fit: Fit, loose: Sequence[Path]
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
    )
