"""The boundary for classes that are different things, such as cats and parcels.

The prototypes are the classes' means, seen from a centre that takes away what all photos share.
Each class in turn is left out, and stands in for the things that were never taught.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convlet.graph import Array
from convlet.tools.teach.boundary import Boundary, Drawn
from convlet.tools.teach.fit import balance
from convlet.tools.teach.lbfgs import minimize
from convlet.tools.teach.similarity import blocks, unit

UNWANTED_WEIGHT = 1.25  # against a wanted photo's: a camera sees more of what it was not taught
MOST_LOST = 1 / 3  # of wanted photos, however much the classes look like each other
LOST_UNTESTED = 0.1  # where nothing can stand in for an unwanted photo
EXAMPLES_WORTH = 10  # so many photos of the "unknown" folder count as much as all the stand-ins
_TURNS = 10  # at most so many groups of classes are left out
_RIDGE = 0.1  # keeps the cut-off midway where nothing overlaps


def between_things(features: Array, targets: Array, folds: Array, unwanted: Array) -> Drawn:
    """Some class has two photos. `unwanted` are rows of features too, and may be none."""
    means = _means(features, targets, np.ones(len(targets), bool))
    wanted, right = np.full(len(targets), np.nan), np.zeros(len(targets), bool)
    for rows, cosines in _held_out(features, targets, folds):
        wanted[rows], right[rows] = cosines.max(axis=1), cosines.argmax(axis=1) == targets[rows]
    stand_ins = np.zeros(len(targets) if targets.any() else 0)
    if stand_ins.size:
        for rows, cosines in _held_out(features, targets, targets % _TURNS):
            stand_ins[rows] = cosines.max(axis=1)
    examples = means.similarities(unwanted)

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
        UNWANTED_WEIGHT * np.concatenate(weights),
    )
    boundary = replace(means, cutoff=cutoff, slope=slope)
    return Drawn(boundary, wanted, stand_ins if stand_ins.size else None)


def _means(features: Array, targets: Array, used: Array) -> Boundary:
    """For the classes that have `used` photos, and as yet without a cut-off."""
    classes = np.unique(targets[used])
    means = np.stack([_mean(features, np.flatnonzero(used & (targets == c))) for c in classes])
    # The mean of a few classes is partly what is particular to them, so it is not all taken.
    centre = means.mean(axis=0) * np.float32(len(classes) / (len(classes) + 2))
    return Boundary(centre, unit(means - centre), means[:0], cutoff=-1, slope=1)


def _held_out(features: Array, targets: Array, turns: Array) -> Iterator[tuple[Array, Array]]:
    """The rows of each turn from 0 up, and their cosines to the means of all other rows."""
    for turn in np.unique(turns[turns >= 0]):
        rows, means = np.flatnonzero(turns == turn), _means(features, targets, turns != turn)
        parts = (means.view(features[rows[block]]) for block in blocks(len(rows)))
        yield rows, np.vstack([part @ means.prototypes.T for part in parts])


def _separate(
    wanted: Array, wanted_weights: Array, unwanted: Array, unwanted_weights: Array
) -> tuple[float, float]:
    """The cut-off and the slope, by logistic regression on the similarity alone."""
    similarity = np.concatenate([wanted, unwanted])
    middle, spread = float(similarity.mean()), max(float(similarity.std()), 1e-3)
    if not unwanted.size:
        return float(np.quantile(wanted, LOST_UNTESTED)) - spread, 1 / spread
    weights = np.concatenate([wanted_weights, unwanted_weights])
    weights *= len(weights) / weights.sum()
    sign = np.repeat([1.0, -1.0], [len(wanted), len(unwanted)])
    signed = np.column_stack([sign * (similarity - middle) / spread, sign])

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
