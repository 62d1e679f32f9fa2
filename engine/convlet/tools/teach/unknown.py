"""Where the classes end: how like its nearest class a photo must be, or else be "unknown".

Likeness is the cosine between a photo's features and a class's mean, seen from a centre that takes
away what all photos share. Softmax scores cannot serve: they only say which class fits best.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from convlet.graph import Array
from convlet.tools.teach.fit import assign_folds, balance, blocks
from convlet.tools.teach.lbfgs import minimize

STRANGER_WEIGHT = 1.25  # against a wanted photo's: a camera sees more of what it was not taught
MOST_LOST = 1 / 3  # of wanted photos, however much the classes look like each other
LOST_UNTESTED = 0.1  # where nothing can stand for a stranger
EXAMPLES_WORTH = 10  # so many photos of real strangers count as much as all the stand-ins
_TURNS = 10  # at most so many groups of classes play the stranger
_RIDGE = 0.1  # keeps the cut-off midway where nothing overlaps
_TINY = 1e-30


@dataclass(frozen=True)
class Means:
    centre: Array
    directions: Array  # of length one, from the centre to each class's mean

    @classmethod
    def of(cls, features: Array, targets: Array, used: Array) -> "Means":
        """For the classes that have `used` photos."""
        classes = np.unique(targets[used])
        means = np.stack([_mean(features, np.flatnonzero(used & (targets == c))) for c in classes])
        # The mean of a few classes is partly what is particular to them, so it is not all taken.
        centre = means.mean(axis=0) * np.float32(len(classes) / (len(classes) + 2))
        return cls(centre, _unit(means - centre))

    def view(self, features: Array) -> Array:
        """Each row as a direction from the centre."""
        return _unit(features - self.centre)

    def cosines(self, features: Array, rows: Array) -> Array:
        parts = (self.view(features[rows[block]]) for block in blocks(len(rows)))
        return np.vstack([part @ self.directions.T for part in parts])


@dataclass(frozen=True)
class Boundary:
    means: Means
    reach: float  # how far features lie from the centre, roughly
    cutoff: float
    slope: float  # logits for each unit of likeness
    # The evidence, as likenesses:
    wanted: Array  # of each photo while it was held out, or NaN if it is alone in its class
    stand_ins: Array  # of each photo while its whole class was held out; empty with one class
    examples: Array  # of the photos that were given as strangers


def draw(features: Array, targets: Array, strangers: Array) -> Boundary:
    """Some class has two photos. `strangers` are rows of features too, and may be none."""
    means = Means.of(features, targets, np.ones(len(targets), bool))
    wanted, right = np.full(len(targets), np.nan), np.zeros(len(targets), bool)
    for rows, cosines in _held_out(features, targets, assign_folds(targets)):
        wanted[rows], right[rows] = cosines.max(axis=1), cosines.argmax(axis=1) == targets[rows]
    stand_ins = np.zeros(len(targets) if targets.any() else 0)
    if stand_ins.size:
        for rows, cosines in _held_out(features, targets, targets % _TURNS):
            stand_ins[rows] = cosines.max(axis=1)
    examples = np.zeros(0)
    if len(strangers):
        examples = means.cosines(strangers, np.arange(len(strangers))).max(axis=1)

    # A photo that would get the wrong class is no loss as "unknown".
    worth = right if right.any() else ~np.isnan(wanted)
    trust = len(examples) / (len(examples) + EXAMPLES_WORTH) if stand_ins.size else 1.0
    weights = [np.full(len(examples), trust / max(len(examples), 1))]
    if stand_ins.size:
        weights.append(balance(targets, np.ones(len(targets))) * (1 - trust) / len(targets))
    cutoff, slope = _separate(
        wanted[worth],
        balance(targets, worth)[worth] / worth.sum(),
        np.concatenate([examples, stand_ins]),
        STRANGER_WEIGHT * np.concatenate(weights),
    )
    reach = float(
        np.linalg.norm(features[:: len(features) // 100 + 1] - means.centre, axis=1).mean()
    )
    return Boundary(means, reach or 1.0, cutoff, slope, wanted, stand_ins, examples)


def _held_out(features: Array, targets: Array, turns: Array) -> Iterator[tuple[Array, Array]]:
    """The rows of each turn from 0 up, and their cosines to the means of all other rows."""
    for turn in np.unique(turns[turns >= 0]):
        rows = np.flatnonzero(turns == turn)
        yield rows, Means.of(features, targets, turns != turn).cosines(features, rows)


def _separate(
    wanted: Array, wanted_weights: Array, strangers: Array, stranger_weights: Array
) -> tuple[float, float]:
    """The cut-off and the slope, by logistic regression on the likeness alone."""
    likeness = np.concatenate([wanted, strangers])
    middle, spread = float(likeness.mean()), max(float(likeness.std()), 1e-3)
    if not strangers.size:
        return float(np.quantile(wanted, LOST_UNTESTED)) - spread, 1 / spread
    weights = np.concatenate([wanted_weights, stranger_weights])
    weights *= len(weights) / weights.sum()
    sign = np.repeat([1.0, -1.0], [len(wanted), len(strangers)])
    signed = np.column_stack([sign * (likeness - middle) / spread, sign])

    def objective(line: Array) -> tuple[float, Array]:
        losses, penalised = np.logaddexp(0, -signed @ line), line * (_RIDGE, 0)
        errors = weights * np.expm1(-losses)
        return float(weights @ losses + penalised @ line / 2), errors @ signed + penalised

    slope, offset = minimize(objective, np.zeros(2)).tolist()
    cutoff = middle - spread * offset / slope if slope > 0 else np.inf
    return min(cutoff, float(np.quantile(wanted, MOST_LOST))), max(slope, 1) / spread


def _mean(features: Array, rows: Array) -> Array:
    """A block at a time, since the features are the one large array."""
    sums = [features[rows[block]].sum(axis=0) for block in blocks(len(rows))]
    return np.asarray(np.sum(sums, axis=0) / len(rows))


def _unit(rows: Array) -> Array:
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), _TINY))
