"""How alike the photos are: whether they show one scene, and which are near-duplicates.

Each base has its own range of cosine similarities. So the limits here are on a relative scale, from
0 for generated pictures that have nothing to do with the photos to 1 for the same picture.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from convlet.graph import Array
from convlet.tools.photos import spread

NEAR_DUPLICATE = 0.85
_ONE_SCENE = 0.4  # the mean of a photo's similarities to its own class and to the nearest other
_OUTLIER = 0.4  # of the similarity that is usual within its class
_FEWEST_FOR_OUTLIERS, _FEWEST_VIEWS = 4, 3
_SAMPLE = 256  # photos. A nearest photo is the nearer, the more there are to choose from
_BLOCK = 512  # rows at a time, which stay in the CPU's cache
_TINY = 1e-30


@dataclass(frozen=True)
class Survey:
    floor: float  # the cosine similarity that few unrelated pictures exceed
    one_scene: bool  # the classes are states of one scene, rather than different things
    groups: Array  # for each photo, the first row of the near-duplicates to hold out with it
    views: list[int]  # for each class, its photos with each set of near-duplicates counted once
    too_alike: list[int]  # classes with too few different photos to measure an accuracy on
    outliers: list[int]  # the rows of photos that are unlike their class, the most unlike first

    def cosine(self, relative: float) -> float:
        return self.floor + relative * (1 - self.floor)


def survey(features: Array, targets: Array, unrelated: Array) -> Survey:
    """`targets` are sorted. `unrelated` are the features of generated pictures."""
    ends = np.cumsum(np.bincount(targets)).tolist()
    classes = [range(start, end) for start, end in zip([0, *ends], ends, strict=False)]
    sample = [row for rows in classes for row in spread(rows, max(_SAMPLE // len(classes), 2))]
    floor = floor_of(unrelated, unit(features[sample]))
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
        elif sizes.max() > 1 and views[-1] < _FEWEST_VIEWS:
            too_alike.append(index)
        groups[rows] = rows.start + found
        if len(rows) >= _FEWEST_FOR_OUTLIERS:
            apart = _nearest_outside(members, found, floor)
            own[rows] = apart / usual if (usual := np.median(apart)) > 0 else 1
    outliers = [row for row in np.argsort(own).tolist() if own[row] < _OUTLIER]
    one_scene = _is_one_scene(features[sample], targets[sample], groups[sample], floor)
    return Survey(floor, one_scene, groups, views, too_alike, outliers)


def _is_one_scene(features: Array, targets: Array, groups: Array, floor: float) -> bool:
    """Bursts of different things are no scene, so a photo is not compared with its own group."""
    own, others = [], []
    for index in np.unique(targets):
        members = targets == index
        if np.ptp(groups[members]):
            own.append(np.median(_nearest_outside(features[members], groups[members], floor)))
        if not members.all():
            cosines = nearest(features[members], unit(features[~members]))
            others.append(np.median(_relative(cosines, floor)))
    within = np.median(own or others or 0)
    between = np.median(others) if others else within / 2  # as is usual where there are others
    return bool((within + max(between, 0)) / 2 > _ONE_SCENE)


def _near_duplicates(features: Array, floor: float) -> Array:
    """For each row, the first of those that a chain of near-duplicates links it to."""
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
        yield rows, _relative(unit(features[rows]) @ features.T / lengths, floor)


def _relative(cosines: Array, floor: float) -> Array:
    return (cosines - floor) / (1 - floor)


def floor_of(unrelated: Array, directions: Array) -> float:
    """The cosine similarity that one in ten of `unrelated` exceeds. It is always under one."""
    return min(float(np.quantile(nearest(unrelated, directions), 0.9)), 0.9999)


def nearest(features: Array, directions: Array) -> Array:
    """Each row's greatest cosine with any of `directions`, whose lengths are one."""
    parts = [(unit(features[rows]) @ directions.T).max(axis=1) for rows in blocks(len(features))]
    return np.concatenate(parts) if parts else np.zeros(0)


def norms(features: Array) -> Array:
    """Never zero. `np.linalg.norm` would take as much memory again as the features do."""
    return np.asarray(np.maximum(np.sqrt(np.einsum("ij,ij->i", features, features)), _TINY))


def unit(features: Array) -> Array:
    return np.asarray(features / norms(features)[:, None])


def blocks(rows: int) -> list[slice]:
    return [slice(row, row + _BLOCK) for row in range(0, rows, _BLOCK)]
