"""The boundary for classes that are states of one scene, such as a space that is free or taken.

A held-out class cannot stand in for out-of-distribution photos here: it is as near to the other
states as a new car or new light is. So the cut-off comes from generated pictures, and more photos
do not tighten it. The prototypes are photos and copies that lie far apart. The counter-examples are
generated covered lenses and the photos of the "unknown" folder.
"""

import numpy as np

from convlet.graph import Array
from convlet.tools.teach.boundary import Boundary, FittedBoundary
from convlet.tools.teach.similarity import (
    SimilarityAnalysis,
    nearest,
    normalised,
    norms,
    similarity_floor,
)

_ABOVE_BLURS = 0.12  # the cut-off lies this far from blurry pictures' similarity towards one
_LOWEST, _HIGHEST = 0.2, 0.5  # the cut-off's limits, on the relative scale of similarity.py
_SLOPE = 30.0  # logits for each unit of that scale
_MAX_PROTOTYPES = 256  # also the limit for counter-examples from the "unknown" folder


def scene_boundary(
    features: Array,
    folds: Array,
    analysis: SimilarityAnalysis,
    unwanted: Array,
    blurs: Array,
    covers: Array,
) -> FittedBoundary:
    """`features` has the photos' rows and then their copies', and `folds` has each row's fold.

    `unwanted` has the features of the "unknown" folder, and `blurs` and `covers` those of generated
    pictures.
    """
    photos, chosen = features[: len(analysis.groups)], _farthest_points(features)
    prototypes, held_out = normalised(features[chosen]), np.full(len(photos), np.nan)
    # Small regions and night copies are blurry, so every blurry picture is a little like them.
    blurry = similarity_floor(blurs, prototypes)
    cutoff = blurry + _ABOVE_BLURS * (1 - blurry)
    cutoff = min(max(cutoff, analysis.cosine(_LOWEST)), analysis.cosine(_HIGHEST))
    # A scene may be as featureless as a covered lens, so covers that resemble it are dropped.
    covers = covers[(normalised(covers) @ photos.T / norms(photos)).max(axis=1) < cutoff]
    others = np.vstack([covers, unwanted[_farthest_points(unwanted)]])
    for fold in np.unique(folds[folds >= 0]):
        rows = folds[: len(photos)] == fold
        held_out[rows] = nearest(photos[rows], prototypes[folds[chosen] != fold])
    centre, slope = np.zeros(features.shape[1], np.float32), _SLOPE / (1 - analysis.floor)
    return FittedBoundary(Boundary(centre, prototypes, normalised(others), cutoff, slope), held_out)


def _farthest_points(features: Array) -> list[int]:
    """Farthest-point sampling: each chosen row is the farthest from those chosen before it."""
    if len(features) <= _MAX_PROTOTYPES:
        return list(range(len(features)))
    chosen, lengths, best = list[int](), norms(features), np.full(len(features), -np.inf)
    for _ in range(_MAX_PROTOTYPES):
        chosen.append(row := int(best.argmin()))
        best = np.maximum(best, features @ (features[row] / lengths[row]) / lengths)
        best[row] = np.inf
    return chosen
