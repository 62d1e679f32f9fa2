"""The boundary for classes that are different things, such as cats and parcels.

The prototypes are the class means, as directions from a centre that removes what all photos share.
Each class in turn is held out, and stands in for out-of-distribution photos. The cut-off is where a
logistic regression on the cosine similarity crosses between those and ordinary held-out photos.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convlet.graph import Array
from convlet.tools.teach.boundary import Boundary, FittedBoundary
from convlet.tools.teach.fit import balanced_weights
from convlet.tools.teach.lbfgs import minimize
from convlet.tools.teach.similarity import blocks, normalised

UNWANTED_WEIGHT = 1.25  # relative to taught photos: a camera sees more of what it was not taught
MAX_REJECTED = 1 / 3  # of the taught photos, however alike the classes are
DEFAULT_REJECTED = 0.1  # with one class and no "unknown" photos, at most this share is rejected
EXAMPLES_FOR_HALF_WEIGHT = 10  # this many "unknown" photos weigh as much as all held-out classes
_CLASS_FOLDS = 10  # classes are held out in at most this many groups
_RIDGE = 0.1  # keeps the cut-off midway where nothing overlaps


def things_boundary(
    features: Array, targets: Array, folds: Array, unwanted: Array
) -> FittedBoundary:
    """Needs a class with two photos. `unwanted` has the "unknown" folder's features, if any."""
    means = _means(features, targets, np.ones(len(targets), bool))
    wanted, right = np.full(len(targets), np.nan), np.zeros(len(targets), bool)
    for rows, cosines in _held_out(features, targets, folds):
        wanted[rows], right[rows] = cosines.max(axis=1), cosines.argmax(axis=1) == targets[rows]
    stand_ins = np.zeros(len(targets) if targets.any() else 0)
    if stand_ins.size:
        for rows, cosines in _held_out(features, targets, targets % _CLASS_FOLDS):
            stand_ins[rows] = cosines.max(axis=1)
    examples = means.similarities(unwanted)

    # Rejecting a photo that would get the wrong class costs nothing, so those are not counted.
    counted = right if right.any() else ~np.isnan(wanted)
    examples_weight = (
        len(examples) / (len(examples) + EXAMPLES_FOR_HALF_WEIGHT) if stand_ins.size else 1.0
    )
    weights = [np.full(len(examples), examples_weight / max(len(examples), 1))]
    if stand_ins.size:
        weights.append(
            balanced_weights(targets, np.ones(len(targets))) * (1 - examples_weight) / len(targets)
        )
    cutoff, slope = _separate(
        wanted[counted],
        balanced_weights(targets, counted)[counted] / counted.sum(),
        np.concatenate([examples, stand_ins]),
        UNWANTED_WEIGHT * np.concatenate(weights),
    )
    boundary = replace(means, cutoff=cutoff, slope=slope)
    return FittedBoundary(boundary, wanted, stand_ins if stand_ins.size else None)


def _means(features: Array, targets: Array, used: Array) -> Boundary:
    """A boundary around the means of the `used` photos' classes, without a cut-off yet."""
    classes = np.unique(targets[used])
    means = np.stack([_mean(features, np.flatnonzero(used & (targets == c))) for c in classes])
    # With few classes, their mean also holds what sets them apart, so it is shrunk towards zero.
    centre = means.mean(axis=0) * np.float32(len(classes) / (len(classes) + 2))
    return Boundary(centre, normalised(means - centre), means[:0], cutoff=-1, slope=1)


def _held_out(features: Array, targets: Array, folds: Array) -> Iterator[tuple[Array, Array]]:
    """For each fold, its rows and their cosines to the class means of all other rows."""
    for fold in np.unique(folds[folds >= 0]):
        rows, means = np.flatnonzero(folds == fold), _means(features, targets, folds != fold)
        parts = (means.directions(features[rows[block]]) for block in blocks(len(rows)))
        yield rows, np.vstack([part @ means.prototypes.T for part in parts])


def _separate(
    wanted: Array, wanted_weights: Array, unwanted: Array, unwanted_weights: Array
) -> tuple[float, float]:
    """The cut-off and the slope, by logistic regression on the similarity alone."""
    similarity = np.concatenate([wanted, unwanted])
    middle, spread = float(similarity.mean()), max(float(similarity.std()), 1e-3)
    if not unwanted.size:
        return float(np.quantile(wanted, DEFAULT_REJECTED)) - spread, 1 / spread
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
    return min(cutoff, float(np.quantile(wanted, MAX_REJECTED))), max(slope, 1) / spread


def _mean(features: Array, rows: Array) -> Array:
    """The mean of these rows, summed in blocks so that they are never all copied."""
    sums = [features[rows[block]].sum(axis=0) for block in blocks(len(rows))]
    return np.asarray(np.sum(sums, axis=0) / len(rows))
