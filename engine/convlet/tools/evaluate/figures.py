"""Computes a report from each photo's answer. The report's fields are `eval`'s JSON keys."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from convlet.image.regions import Box
from convlet.loading.info import ModelInfo
from convlet.scores import Prediction
from convlet.tools.evaluate.dataset import Example
from convlet.tools.evaluate.matching import likely_meant, unknown_index
from convlet.tools.photos import Unreadable

CONFUSIONS = 10
THRESHOLDS = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_NO_ANSWER = Prediction(-1, "", 0.0)  # where every score is zero


@dataclass(frozen=True)
class Answer:
    best: list[Prediction]  # up to five
    seconds: float

    @property
    def top(self) -> Prediction:
        return self.best[0] if self.best else _NO_ANSWER


@dataclass(frozen=True)
class Confusion:
    actual: str
    predicted: str
    count: int


@dataclass(frozen=True)
class ClassFigures:
    label: str
    index: int
    images: int
    predicted: int  # photos of any class that got this answer
    recall: float
    precision: float  # zero if the class was never predicted


@dataclass(frozen=True)
class Misclassified:
    file: str
    actual: str
    predicted: str
    score: float  # of the predicted class
    crop: Box | None  # from a labels.csv


@dataclass(frozen=True)
class Outcome:
    """One photo's answer, or why it has none."""

    example: Example
    actual: str
    top: Prediction | None
    error: str | None


@dataclass(frozen=True)
class Threshold:
    """The results for a client that ignores every answer whose score is below `threshold`."""

    threshold: float
    answered: float  # the share of the photos
    errors: float | None  # the share of those that are wrong; None without any


@dataclass(frozen=True)
class GroupAccuracy:
    images: int
    right: float | None  # None without photos


@dataclass(frozen=True)
class Unknown:
    """Accuracy on in- and out-of-distribution photos, for a model with the class "unknown"."""

    wanted: GroupAccuracy  # photos of its other classes
    strangers: GroupAccuracy  # photos of classes that it lacks, where "unknown" is right
    names: list[str]  # the data set's names for those classes
    misspelt: dict[str, str]  # each of those names that is nearly a label, with that label


@dataclass(frozen=True)
class Latency:
    median: float
    p95: float


@dataclass(frozen=True)
class Report:
    model: str
    images: int  # the photos that were classified, without the unreadable ones
    top1: float
    top5: float
    balanced: float  # the mean recall of `classes`
    arithmetic: str  # what most of the work ran in
    latency_ms: Latency  # from a photo's bytes to its classes, on one thread
    unknown: Unknown | None
    thresholds: list[Threshold]
    classes: list[ClassFigures]  # that have photos, by index
    confusions: list[Confusion]
    wrong: list[Misclassified]  # the most confident first
    unreadable: list[Unreadable]


def summarise(
    model: ModelInfo, answers: Mapping[Example, Answer], unreadable: list[Unreadable]
) -> Report:
    labels, _ = model.recipe.require()
    pairs = Counter((example.index, answer.top.index) for example, answer in answers.items())
    classes = _by_class(pairs, labels)
    mistaken = [(a, p) for a, p in pairs if p not in (a, _NO_ANSWER.index)]
    commonest = sorted(mistaken, key=lambda pair: (-pairs[pair], pair))[:CONFUSIONS]
    wrong = [
        Misclassified(str(e.path), labels[e.index], answer.top.label, answer.top.score, e.crop)
        for e, answer in answers.items()
        if answer.top.index != e.index
    ]
    in_five = sum(e.index in (best.index for best in a.best) for e, a in answers.items())
    median, p95 = np.percentile([1000 * answer.seconds for answer in answers.values()], (50, 95))
    return Report(
        model=model.id,
        images=len(answers),
        top1=(len(answers) - len(wrong)) / len(answers),
        top5=in_five / len(answers),
        balanced=sum(each.recall for each in classes) / len(classes),
        arithmetic=model.precision,
        latency_ms=Latency(round(float(median), 3), round(float(p95), 3)),
        unknown=_unknown(answers, labels),
        thresholds=[_at_threshold(answers, threshold) for threshold in THRESHOLDS],
        classes=classes,
        confusions=[Confusion(labels[a], labels[p], pairs[a, p]) for a, p in commonest],
        wrong=sorted(wrong, key=lambda each: -each.score),
        unreadable=unreadable,
    )


def outcomes(
    results: Mapping[Example, Answer | Unreadable], labels: Sequence[str]
) -> list[Outcome]:
    return [
        Outcome(example, labels[example.index], result.top, None)
        if isinstance(result, Answer)
        else Outcome(example, labels[example.index], None, result.error)
        for example, result in results.items()
    ]


def _at_threshold(answers: Mapping[Example, Answer], threshold: float) -> Threshold:
    wrong = [a.top.index != e.index for e, a in answers.items() if a.top.score >= threshold]
    return Threshold(
        threshold, len(wrong) / len(answers), sum(wrong) / len(wrong) if wrong else None
    )


def _by_class(pairs: Counter[tuple[int, int]], labels: Sequence[str]) -> list[ClassFigures]:
    """`pairs` counts the photos by their actual and their predicted class."""
    actual = Counter(index for index, _ in pairs.elements())
    predicted = Counter(index for _, index in pairs.elements())
    return [
        ClassFigures(
            label=labels[index],
            index=index,
            images=actual[index],
            predicted=predicted[index],
            recall=pairs[index, index] / actual[index],
            precision=pairs[index, index] / max(predicted[index], 1),
        )
        for index in sorted(actual)
    ]


def _unknown(answers: Mapping[Example, Answer], labels: Sequence[str]) -> Unknown | None:
    if (unknown := unknown_index(labels)) is None:
        return None

    def share(examples: list[Example]) -> GroupAccuracy:
        right = sum(answers[example].top.index == example.index for example in examples)
        return GroupAccuracy(len(examples), right / len(examples) if examples else None)

    wanted = [example for example in answers if example.index != unknown]
    strangers = [example for example in answers if example.index == unknown]
    names = sorted({example.name for example in strangers})
    known = set(labels) - {labels[unknown]}
    misspelt = {name: label for name in names if (label := likely_meant(name, known))}
    return Unknown(share(wanted), share(strangers), names, misspelt)
