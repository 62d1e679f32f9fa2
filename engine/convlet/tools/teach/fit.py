"""Softmax regression with an L2 penalty whose strength is chosen by cross-validation.

Every class weighs the same, however many photos it has. The features are never copied.
"""

from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from threadpoolctl import threadpool_limits

from convlet.graph import Array
from convlet.system.cores import usable_cores
from convlet.tools.progress import Progress, silent
from convlet.tools.teach.lbfgs import minimize
from convlet.tools.teach.similarity import blocks

# For features that lie at a distance of one from their mean, and a loss that sums over photos.
STRENGTHS = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0003, 0.0001)
DEFAULT_STRENGTH = 0.01  # where no class has two photos to cross-validate with
MIN_SCENE_STRENGTH = 0.3
MAX_FOLDS = 5


@dataclass(frozen=True)
class Fit:
    weights: Array  # classes x features
    bias: Array
    strength: float
    folds: int
    tested: Array  # whether each photo was held out: not so if it is alone in its class
    scores: Array  # each tested photo's probabilities, from a layer that had not seen it

    def answers(self, features: Array) -> Array:
        return np.asarray((features @ self.weights.T + self.bias).argmax(axis=1))

    def mistakes(self, features: Array, targets: Array) -> int:
        return int(np.sum(self.answers(features) != targets))


def fit(
    features: Array,
    targets: Array,
    fold_of: Array,
    progress: Progress = silent,
    *,
    one_scene: bool = False,
) -> Fit:
    """Fits the last layer. `targets` are class indices, and every class has a photo.

    Held-out frames of one scene are too easy to reveal overfitting, so their penalty has a minimum
    strength. Their features are also standardised, or a few large ones would decide everything.
    """
    strengths = [each for each in STRENGTHS if each >= MIN_SCENE_STRENGTH or not one_scene]
    # BLAS's own threads ignore a container's quota, and spin while they wait for a busy core.
    with threadpool_limits(1), ThreadPoolExecutor(usable_cores()) as pool:
        return _cross_validate(
            _Problem(features, targets, pool, one_scene), fold_of, strengths, progress
        )


def _cross_validate(
    problem: "_Problem", fold_of: Array, strengths: Sequence[float], progress: Progress
) -> Fit:
    features, targets = problem.features, problem.targets
    tested, folds = fold_of >= 0, int(fold_of.max()) + 1
    importance = balanced_weights(targets, tested)
    start = np.zeros((problem.classes, features.shape[1] + 1), np.float32)
    layers, chosen, best_loss = [start] * folds, DEFAULT_STRENGTH, np.inf
    scores = np.zeros((len(targets), problem.classes), np.float32)
    for step, strength in enumerate(strengths if folds else ()):
        logs = np.zeros_like(scores)
        for fold in range(folds):
            progress("Fitting", step * folds + fold, len(strengths) * folds + 1)
            layers[fold] = problem.solve(fold_of != fold, strength, layers[fold])
            logs[fold_of == fold] = problem.log_scores(layers[fold])[fold_of == fold]
        # With few photos, accuracy moves in jumps. The loss is smooth, and rewards calibration.
        loss = -float(importance @ logs[np.arange(len(targets)), targets])
        if loss >= best_loss:
            break
        chosen, best_loss, scores, start = strength, loss, np.exp(logs), np.mean(layers, axis=0)
    weights, bias = problem.unscaled(problem.solve(np.ones(len(targets), bool), chosen, start))
    return Fit(weights, bias, chosen, folds, tested, scores)


def assign_folds(targets: Array, groups: Array) -> Array:
    """Each photo's fold, or -1 if it is alone in its class.

    A group of near-duplicates, which is at most half of its class, stays in one fold. A fold takes
    a run of each class's groups, not a sample, since neighbours by name are often alike too.
    """
    counts = np.bincount(targets)
    fold_of = np.full(len(targets), -1)
    if len(testable := np.flatnonzero(counts > 1)):
        folds = min(int(np.median(counts[testable])), MAX_FOLDS)
        for index in testable:
            members = groups[targets == index]
            before = np.searchsorted(np.sort(members), members)  # photos of earlier groups
            fold_of[targets == index] = before * folds // counts[index]
        tested = fold_of >= 0
        fold_of[tested] = np.unique(fold_of[tested], return_inverse=True)[1]  # none is empty
    return fold_of


def balanced_weights(targets: Array, used: Array) -> Array:
    """A weight for each photo: one on average, the same in sum for each class, zero if unused."""
    counts = np.bincount(targets, used)
    each = used.sum() / np.maximum(counts * np.count_nonzero(counts), 1)
    return np.asarray(each[targets] * used, np.float32)


class _Problem:
    """The regression's data and objective.

    A layer here is classes x (features + 1): weights for centred and scaled features, then a bias.
    """

    def __init__(self, features: Array, targets: Array, pool: Executor, standardise: bool) -> None:
        self.features, self.targets, self.classes = features, targets, int(targets.max()) + 1
        self.blocks = blocks(len(targets))
        self.map = pool.map if len(self.blocks) > 1 else map
        self.mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
        squares = [np.square(features[rows] - self.mean).sum(axis=0) for rows in self.blocks]
        variances = np.sum(squares, axis=0) / len(targets)
        self.spread: Array = _spreads(variances, standardise)
        # A bias that moves as fast as the weights do keeps the problem well conditioned.
        self.bias_unit: float = max(self.classes, 16) ** -0.5

    def unscaled(self, layer: Array) -> tuple[Array, Array]:
        """The layer's weights and bias for the raw features."""
        weights = layer[:, :-1] / self.spread
        return weights, layer[:, -1] * self.bias_unit - weights @ self.mean

    def log_scores(self, layer: Array) -> Array:
        weights, bias = self.unscaled(layer)
        return _log_softmax(self.features @ weights.T + bias)

    def solve(self, used: Array, strength: float, start: Array) -> Array:
        importance = balanced_weights(self.targets, used)

        def objective(layer: Array) -> tuple[float, Array]:
            weights, bias = self.unscaled(layer)
            parts = self.map(partial(self._sums, weights, bias, importance), self.blocks)
            loss, slope, total = reduce(lambda a, b: (a[0] + b[0], a[1] + b[1], a[2] + b[2]), parts)
            slope = (slope - np.outer(total, self.mean)) / self.spread + strength * layer[:, :-1]
            loss += strength / 2 * float(np.square(layer[:, :-1]).sum(dtype=np.float64))
            return loss, np.column_stack([slope, total * self.bias_unit])

        return minimize(objective, start)

    def _sums(
        self, weights: Array, bias: Array, importance: Array, rows: slice
    ) -> tuple[float, Array, Array]:
        """The loss of some rows, and its gradients for the weights and the bias."""
        x, weight = self.features[rows], importance[rows]
        logs = _log_softmax(x @ weights.T + bias)
        right = np.arange(len(x)), self.targets[rows]
        errors = np.exp(np.maximum(logs, -50))  # subnormal numbers are very slow
        errors[right] -= 1
        errors *= weight[:, None]
        return -float(weight @ logs[right].astype(np.float64)), errors.T @ x, errors.sum(axis=0)


def _spreads(variances: Array, standardise: bool) -> Array:
    """What to divide each feature by, so that rows lie at a distance of one from their mean."""
    if not variances.any():
        return np.ones_like(variances)
    # Adding the mean keeps a feature that hardly varies from being blown up.
    each = variances + variances.mean() if standardise else np.ones_like(variances)
    return np.asarray(np.sqrt(each * np.sum(variances / each)))


def _log_softmax(logits: Array) -> Array:
    logits -= logits.max(axis=1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return logits
