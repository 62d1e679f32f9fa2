"""How alike the photos are: whether they show one scene, and which are near-duplicates.

Each base has its own range of cosine similarities, so the limits here are on a relative scale. On
it, 1 is the same picture, and 0 is the floor: the 90th percentile of how similar unrelated,
generated pictures are to their nearest photo.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from convlet.graph import Array
from convlet.tools.photos import sample_evenly

NEAR_DUPLICATE = 0.85
# The photos show one scene if a typical photo's similarities to the nearest photo of its own class
# and to the nearest of another class average more than this.
_ONE_SCENE = 0.4
_OUTLIER = 0.4  # an outlier has less than this share of its class's usual similarity
_MIN_FOR_OUTLIERS, _MIN_VIEWS = 4, 3
_SAMPLE = 256  # photos compared; more would raise every nearest-neighbour similarity
_BLOCK = 512  # rows at a time, which stay in the CPU's cache
_TINY = 1e-30


@dataclass(frozen=True)
class SimilarityAnalysis:
    floor: float  # the cosine similarity that few unrelated pictures exceed
    one_scene: bool  # the classes are states of one scene, rather than different things
    groups: Array  # for each photo, the first row of the near-duplicates to hold out with it
    views: list[int]  # for each class, its photos with each set of near-duplicates counted once
    too_alike: list[int]  # classes with too few different photos to measure an accuracy on
    outliers: list[int]  # the rows of photos that are unlike their class, the most unlike first

    def cosine(self, relative: float) -> float:
        return self.floor + relative * (1 - self.floor)


def analyse_similarity(features: Array, targets: Array, unrelated: Array) -> SimilarityAnalysis:
    """`targets` are sorted. `unrelated` are the features of generated pictures."""
    ends = np.cumsum(np.bincount(targets)).tolist()
    classes = [range(start, end) for start, end in zip([0, *ends], ends, strict=False)]
    sample = [
        row for rows in classes for row in sample_evenly(rows, max(_SAMPLE // len(classes), 2))
    ]
    floor = similarity_floor(unrelated, normalised(features[sample]))
    groups, views, too_alike, own = np.arange(len(targets)), [], [], np.ones(len(targets))
    for index, rows in enumerate(classes):
        members = features[rows.start : rows.stop]
        found = _near_duplicates(members, floor)
        sizes = np.bincount(found)
        views.append(int(np.count_nonzero(sizes)))
        if sizes.max() > max(len(rows) / 2, 1):
            # Holding out most of a class would leave nothing to learn it from.
            found = np.where(found == sizes.argmax(), np.arange(len(rows)), found)
            too_alike.append(index)
        elif sizes.max() > 1 and views[-1] < _MIN_VIEWS:
            too_alike.append(index)
        groups[rows] = rows.start + found
        if len(rows) >= _MIN_FOR_OUTLIERS:
            apart = _nearest_outside(members, found, floor)
            own[rows] = apart / usual if (usual := np.median(apart)) > 0 else 1
    outliers = [row for row in np.argsort(own).tolist() if own[row] < _OUTLIER]
    one_scene = _is_one_scene(features[sample], targets[sample], groups[sample], floor)
    return SimilarityAnalysis(floor, one_scene, groups, views, too_alike, outliers)


def _is_one_scene(features: Array, targets: Array, groups: Array, floor: float) -> bool:
    """Compares no photo with its own near-duplicates, or bursts would look like one scene."""
    own, others = [], []
    for index in np.unique(targets):
        members = targets == index
        if np.ptp(groups[members]):
            own.append(np.median(_nearest_outside(features[members], groups[members], floor)))
        if not members.all():
            cosines = nearest(features[members], normalised(features[~members]))
            others.append(np.median(_relative(cosines, floor)))
    within = np.median(own or others or 0)
    between = np.median(others) if others else within / 2  # a typical ratio, for a single class
    return bool((within + max(between, 0)) / 2 > _ONE_SCENE)


def _near_duplicates(features: Array, floor: float) -> Array:
    """For each row, the first row that a chain of near-duplicates links it to."""
    groups = np.arange(len(features))
    for _, similarities in _pairs(features, floor):
        for near in similarities > NEAR_DUPLICATE:
            if len(linked := np.unique(groups[near])) > 1:
                groups[np.isin(groups, linked)] = linked[0]
    return groups


def _nearest_outside(features: Array, groups: Array, floor: float) -> Array:
    """Each row's relative similarity to the nearest row of another group."""
    parts = [
        np.where(groups[rows, None] == groups, -np.inf, similarities).max(axis=1)
        for rows, similarities in _pairs(features, floor)
    ]
    return np.concatenate(parts)


def _pairs(features: Array, floor: float) -> Iterator[tuple[slice, Array]]:
    """The relative similarities of all pairs, some rows at a time."""
    lengths = norms(features)
    for rows in blocks(len(features)):
        yield rows, _relative(normalised(features[rows]) @ features.T / lengths, floor)


def _relative(cosines: Array, floor: float) -> Array:
    return (cosines - floor) / (1 - floor)


def similarity_floor(unrelated: Array, directions: Array) -> float:
    """The cosine similarity that one in ten of `unrelated` exceeds. It is always under one."""
    return min(float(np.quantile(nearest(unrelated, directions), 0.9)), 0.9999)


def nearest(features: Array, directions: Array) -> Array:
    """Each row's greatest cosine with any of `directions`, whose lengths are one."""
    parts = [
        (normalised(features[rows]) @ directions.T).max(axis=1) for rows in blocks(len(features))
    ]
    return np.concatenate(parts) if parts else np.zeros(0)


def norms(features: Array) -> Array:
    """Each row's length, never zero. `np.linalg.norm` would double the memory in use."""
    return np.asarray(np.maximum(np.sqrt(np.einsum("ij,ij->i", features, features)), _TINY))


def normalised(features: Array) -> Array:
    return np.asarray(features / norms(features)[:, None])


def blocks(rows: int) -> list[slice]:
    return [slice(row, row + _BLOCK) for row in range(0, rows, _BLOCK)]
