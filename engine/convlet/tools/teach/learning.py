"""From features to a last layer, and to the boundary of "unknown"."""

from dataclasses import dataclass, replace

import numpy as np

from convlet.graph import Array
from convlet.tools.progress import Progress, silent
from convlet.tools.teach.boundary import Boundary, Drawn
from convlet.tools.teach.fit import Fit, assign_folds, fit
from convlet.tools.teach.scene import around_scene
from convlet.tools.teach.similarity import Survey, blocks
from convlet.tools.teach.things import between_things


@dataclass(frozen=True)
class Generated:
    """Features of the pictures that are made for one scene."""

    copies: Array  # of photos, made darker, grey or shifted
    sources: Array  # the row of the photo that each copy was made from
    blurs: Array  # these two only with "unknown"
    covers: Array


@dataclass(frozen=True)
class Learnt:
    layer: Fit  # with held-out scores for the photos alone
    copies: int  # that it was also fitted to
    drawn: Drawn | None
    refused: Array  # whether each photo was "unknown" while it was held out


def learn(
    features: Array,
    targets: Array,
    survey: Survey,
    generated: Generated | None,
    unwanted: Array | None,
    progress: Progress = silent,
) -> Learnt:
    """Without `unwanted`, which may be empty, there is no "unknown". Consumes `features`."""
    count, folds = len(targets), assign_folds(targets, survey.groups)
    drawn, refused = None, np.zeros(count, bool)
    if generated:
        features = np.vstack([features, generated.copies])
        targets, folds = (np.append(each, each[generated.sources]) for each in (targets, folds))
    if unwanted is not None:
        progress("Choosing the cut-off", 0, 1)
        if generated:
            drawn = around_scene(
                features, folds, survey, unwanted, generated.blurs, generated.covers
            )
        else:
            drawn = between_things(features, targets, folds, unwanted)
        refused = drawn.held_out < drawn.boundary.cutoffs(features[:count])
        _view_in_place(drawn.boundary, features)
    if not generated:
        return Learnt(fit(features, targets, folds, progress), 0, drawn, refused)

    layer = fit(features, targets, folds, progress, one_scene=True)
    # Where the classes differ in light or colour, a dark or grey copy can be of another class.
    if mistakes := layer.mistakes(features[:count], targets[:count]):
        plain = fit(features[:count], targets[:count], folds[:count], progress)
        if plain.mistakes(features[:count], targets[:count]) < mistakes / 2:
            return Learnt(plain, 0, drawn, refused)
    layer = replace(layer, tested=layer.tested[:count], scores=layer.scores[:count])
    return Learnt(layer, len(generated.copies), drawn, refused)


def _view_in_place(boundary: Boundary, features: Array) -> None:
    for rows in blocks(len(features)):
        features[rows] = boundary.view(features[rows])
