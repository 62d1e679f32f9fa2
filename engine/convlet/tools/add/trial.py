"""Finds a model's preprocessing by trying the usual ones on labelled photos.

Accuracy on a few dozen photos is too coarse to choose by. The measure is the loss: minus the
logarithm of the score that the right class gets, averaged over the photos.
"""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from convlet import image
from convlet.errors import ConvletError
from convlet.graph import Array
from convlet.loading.options import LoadOptions
from convlet.loading.prepare import Prepared, prepare_source
from convlet.loading.source import Source
from convlet.runner import Runner
from convlet.tools.add.candidates import Candidate, normalisation_candidates, resize_candidates
from convlet.tools.evaluate.dataset import Example, read_examples
from convlet.tools.photos import Unreadable, map_photos
from convlet.tools.progress import Progress, tracked

MOST_PHOTOS = 300
_LEAST_SCORE = 1e-3  # so that no single photo decides, and an 8-bit zero counts as any miss does
_STANDARD_ERRORS = 2  # a smaller difference in loss counts as a tie


@dataclass(frozen=True, eq=False)
class ScoredCandidate(Candidate):
    right: Array  # for each photo, whether the top class was its own
    losses: Array

    @property
    def accuracy(self) -> float:
        return float(self.right.mean())

    @property
    def loss(self) -> float:
        return float(self.losses.mean())

    def beats(self, other: "ScoredCandidate") -> bool:
        """Whether its loss is significantly lower than `other`'s, in a paired test by photo."""
        lead = other.losses - self.losses
        error = lead.std(ddof=1) / math.sqrt(lead.size) if lead.size > 1 else math.inf
        return bool(lead.mean() > _STANDARD_ERRORS * error)


@dataclass(frozen=True)
class Trial:
    results: list[ScoredCandidate]  # the lowest loss first
    winner: ScoredCandidate
    unreadable: list[Unreadable]

    @property
    def ties(self) -> list[ScoredCandidate]:
        """The candidates that are not significantly worse than the winner."""
        return [r for r in self.results if r is not self.winner and not self.winner.beats(r)]


def try_preprocessing(
    source: Source,
    prepared: Prepared,
    images: Path,
    given: LoadOptions,
    has_resize_rule: bool,
    progress: Progress,
) -> Trial:
    """Finds the best normalisation and channel order, and then the best resize rule.

    Options in `given` are not varied. With `has_resize_rule`, the rule of the model's tool is kept
    unless another is significantly better.
    """
    labels, file = prepared.recipe.labels or (), source.options.labels
    examples = read_examples(images, labels, file if isinstance(file, Path) else None)
    if any(example.crop for example in examples):
        raise ConvletError(
            f"the labels.csv of {images} has a crop column, which `add` cannot measure on. "
            "Give photos that are already cut out."
        )
    if len(examples) > MOST_PHOTOS:
        examples = [examples[n * len(examples) // MOST_PHOTOS] for n in range(MOST_PHOTOS)]
    fixed = {*given.given(), *(("resize", "channels", "mean", "std") if given.preset else ())}
    at_first = fixed | {"resize"} if has_resize_rule else fixed
    if own := prepared.recipe.preprocess:
        start = Candidate("as given" if own.mean else "raw pixels", own)
    else:
        raw = prepare_source(source.with_options(mean=0, std=1)).recipe.require_preprocess()
        start = Candidate(
            "0 to 255", raw if "resize" in at_first else replace(raw, resize="stretch")
        )
    evaluator = _Evaluator(Runner(prepared), examples, progress)
    results = evaluator.run(
        normalisation_candidates(start, prepared.input, at_first), "Trying values and channels"
    )
    if not evaluator.examples:
        raise ConvletError(f"no photo in {images} can be read. {evaluator.unreadable[0].error}")
    # The model's metadata, and then the usual crop, are kept unless significantly beaten.
    leader = _best(results, results[0] if own else None)
    others = evaluator.run(resize_candidates(leader, fixed), "Trying crops")
    winner = _best([leader, *others], leader)
    if winner.accuracy <= 1 / len(labels):
        raise ConvletError(
            f"with any preprocessing, {source.id} does no better than chance on the photos in "
            f"{images}. Check that its labels are in the model's order."
        )
    return Trial(sorted([*results, *others], key=lambda r: r.loss), winner, evaluator.unreadable)


def _best(results: list[ScoredCandidate], default: ScoredCandidate | None) -> ScoredCandidate:
    challengers = [r for r in results if default is None or r.beats(default)]
    return min(challengers, key=lambda result: result.loss, default=default or results[0])


class _Evaluator:
    """Runs candidates on the photos, and leaves out those that cannot be read."""

    def __init__(self, runner: Runner, examples: list[Example], progress: Progress) -> None:
        self._runner, self._progress = runner, progress
        self.examples = {example.path: example.index for example in examples}
        self.unreadable: list[Unreadable] = []

    def run(self, candidates: list[Candidate], stage: str) -> list[ScoredCandidate]:
        if not candidates:
            return []
        paths, rows = list(self.examples), []
        outcomes = map_photos(lambda path: self._photo(path, candidates), paths)
        for path, outcome in zip(
            paths, tracked(outcomes, len(paths), stage, self._progress), strict=True
        ):
            if isinstance(outcome, Unreadable):
                self.unreadable.append(outcome)
                del self.examples[path]
            else:
                rows.append(outcome)
        table = np.reshape(rows, (len(rows), len(candidates), 2))
        return [
            ScoredCandidate(each.values, each.preprocess, table[:, at, 0], table[:, at, 1])
            for at, each in enumerate(candidates)
        ]

    def _photo(self, path: Path, candidates: list[Candidate]) -> list[tuple[bool, float]]:
        """Whether each candidate gets it right, and at what loss."""
        runner, first, truth = self._runner, candidates[0].preprocess, self.examples[path]
        # One decoding, at a scale that is fine enough for any of the crops.
        pixels = image.decode(path.read_bytes(), replace(first, resize=2 * max(first.size)))
        found = []
        for each in candidates:
            x = image.to_tensor(pixels, each.preprocess, runner.prepared.input)
            output = runner.run(x).outputs[0]
            # Values that are far too large can overflow.
            finite = np.isfinite(output).all()
            scores = runner.probabilities(output) if finite else np.zeros(truth + 1)
            right = scores.argmax() == truth and scores[truth] > 0
            found.append((bool(right), -math.log(max(scores[truth], _LEAST_SCORE))))
        return found
