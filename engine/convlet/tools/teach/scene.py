"""The boundary for classes that are states of one scene, such as a space that is free or taken.

One state is no stand-in for an unrelated photo here: it is as near to the others as a new car or
new light is. So the cut-off comes from generated pictures, and more photos do not tighten it.
"""

import numpy as np

from convlet.graph import Array
from convlet.tools.teach.boundary import Boundary, Drawn
from convlet.tools.teach.similarity import Survey, floor_of, nearest, norms, unit

_ABOVE_BLURS = 0.12  # where the cut-off lies, from what blurry pictures reach to a cosine of one
_LOWEST, _HIGHEST = 0.2, 0.5  # its limits, on the survey's relative scale
_SLOPE = 30.0  # logits over the survey's relative scale
_MOST_PROTOTYPES = 256  # and as many from the "unknown" folder


def around_scene(
    features: Array, folds: Array, survey: Survey, unwanted: Array, blurs: Array, covers: Array
) -> Drawn:
    """`features` are of the photos and then of their copies, and `folds` has each row's fold.

    `unwanted` are those of the "unknown" folder. `blurs` and `covers` are of generated pictures.
    """
    photos, chosen = features[: len(survey.groups)], _spread_out(features)
    prototypes, held_out = unit(features[chosen]), np.full(len(photos), np.nan)
    # Small regions and night copies are soft, and every soft picture is a little like them.
    soft = floor_of(blurs, prototypes)
    cutoff = soft + _ABOVE_BLURS * (1 - soft)
    cutoff = min(max(cutoff, survey.cosine(_LOWEST)), survey.cosine(_HIGHEST))
    # A scene may itself be as bare as a covered lens.
    covers = covers[(unit(covers) @ photos.T / norms(photos)).max(axis=1) < cutoff]
    others = np.vstack([covers, unwanted[_spread_out(unwanted)]])
    for fold in np.unique(folds[folds >= 0]):
        rows = folds[: len(photos)] == fold
        held_out[rows] = nearest(photos[rows], prototypes[folds[chosen] != fold])
    centre, slope = np.zeros(features.shape[1], np.float32), _SLOPE / (1 - survey.floor)
    return Drawn(Boundary(centre, prototypes, unit(others), cutoff, slope), held_out)


def _spread_out(features: Array) -> list[int]:
    """Rows that leave no other far away: each is the farthest from those before it."""
    if len(features) <= _MOST_PROTOTYPES:
        return list(range(len(features)))
    chosen, lengths, best = list[int](), norms(features), np.full(len(features), -np.inf)
    for _ in range(_MOST_PROTOTYPES):
        chosen.append(row := int(best.argmin()))
        best = np.maximum(best, features @ (features[row] / lengths[row]) / lengths)
        best[row] = np.inf
    return chosen
