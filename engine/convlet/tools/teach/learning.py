"""Fits the last layer and the boundary of "unknown" to the features."""

from dataclasses import dataclass, replace

import numpy as np

from convlet.graph import Array
from convlet.tools.progress import Progress, silent
from convlet.tools.teach.boundary import Boundary, FittedBoundary
from convlet.tools.teach.fit import Fit, assign_folds, fit
from convlet.tools.teach.scene import scene_boundary
from convlet.tools.teach.similarity import SimilarityAnalysis, blocks
from convlet.tools.teach.things import things_boundary


@dataclass(frozen=True)
class Generated:
    """Features of the synthetic pictures that are added when the photos show one scene."""

    copies: Array  # of photos, made darker, grey or shifted
    sources: Array  # the row of the photo that each copy was made from
    blurs: Array  # `blurs` and `covers` are empty without "unknown"
    covers: Array


@dataclass(frozen=True)
class Learnt:
    layer: Fit  # its held-out scores cover the photos, not their copies
    copies: int  # how many augmented copies it was also fitted to
    open_set: FittedBoundary | None
    rejected: Array  # whether each photo was "unknown" while it was held out


def learn(
    features: Array,
    targets: Array,
    analysis: SimilarityAnalysis,
    generated: Generated | None,
    unwanted: Array | None,
    progress: Progress = silent,
) -> Learnt:
    """Fits the layer and, unless `unwanted` is None, the boundary. May overwrite `features`.

    `unwanted` holds the features of the "unknown" folder, and may be empty. Augmented copies share
    their original's fold, so no photo is judged by a layer that has seen a copy of it.
    """
    count, folds = len(targets), assign_folds(targets, analysis.groups)
    open_set, rejected = None, np.zeros(count, bool)
    if generated:
        features = np.vstack([features, generated.copies])
        targets, folds = (np.append(each, each[generated.sources]) for each in (targets, folds))
    if unwanted is not None:
        progress("Choosing the cut-off", 0, 1)
        if generated:
            open_set = scene_boundary(
                features, folds, analysis, unwanted, generated.blurs, generated.covers
            )
        else:
            open_set = things_boundary(features, targets, folds, unwanted)
        rejected = open_set.held_out < open_set.boundary.cutoffs(features[:count])
        _to_directions_in_place(open_set.boundary, features)
    if not generated:
        return Learnt(fit(features, targets, folds, progress), 0, open_set, rejected)

    layer = fit(features, targets, folds, progress, one_scene=True)
    # Where the classes differ in light or colour, a dark or grey copy can be of another class.
    if mistakes := layer.mistakes(features[:count], targets[:count]):
        plain = fit(features[:count], targets[:count], folds[:count], progress)
        if plain.mistakes(features[:count], targets[:count]) < mistakes / 2:
            return Learnt(plain, 0, open_set, rejected)
    layer = replace(layer, tested=layer.tested[:count], scores=layer.scores[:count])
    return Learnt(layer, len(generated.copies), open_set, rejected)


def _to_directions_in_place(boundary: Boundary, features: Array) -> None:
    for rows in blocks(len(features)):
        features[rows] = boundary.directions(features[rows])
