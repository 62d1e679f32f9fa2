"""From a folder for each class to a row of features for each photo worth learning from."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from convlet.errors import ConvletError
from convlet.graph import Array
from convlet.tools.evaluate.matching import UNKNOWN, loose
from convlet.tools.photos import Unreadable, list_classes, map_photos
from convlet.tools.progress import Progress, tracked
from convlet.tools.teach.features import Extracted


@dataclass(frozen=True)
class Examples:
    photos: list[Path]
    features: Array  # a row for each photo
    targets: Array  # the index of each photo's class
    strangers: Array  # a row of features for each photo that was given as "unknown"
    computed: int  # photos that went through the model
    cached: int  # photos that did not have to
    repeats: int  # further copies of a photo within its class, left out
    conflicts: list[list[Path]]  # the copies of each photo that is in several classes, left out
    unreadable: list[Unreadable]


def find_classes(folder: Path, unknown: bool) -> tuple[dict[str, list[Path]], list[Path]]:
    """The photos by the name of their class, none of which is empty, and those of strangers.

    With `unknown`, a folder of that name holds strangers. Without, it is a class like any other.
    """
    classes: dict[str, list[Path]] = {}
    strangers: list[Path] = []
    for given, photos in list_classes(folder, keep_empty=True).items():
        # A Mac stores accents decomposed, and a name's bytes need not be text at all.
        name = unicodedata.normalize("NFC", given.encode(errors="replace").decode())
        if unknown and loose(name) == UNKNOWN:
            strangers += photos
            continue
        if not photos:
            raise ConvletError(
                f"the class folder {folder / given} is empty: it has no photos. "
                "Add some, or remove the folder."
            )
        if classes.setdefault(name, photos) is not photos:
            raise ConvletError(f'two folders in {folder} are both called "{name}". Rename one.')
    if not classes:
        raise ConvletError(f'{folder} has only "{UNKNOWN}" photos. Add a folder for each class.')
    if len(classes) < 2 and not unknown:
        raise ConvletError(
            f'{folder} has only one class, "{name}", and a model needs at least two to tell '
            "apart. Add another, or give --unknown to tell it from everything else."
        )
    return classes, strangers


def gather(
    classes: dict[str, list[Path]],
    strangers: list[Path],
    extract: Callable[[Path], Extracted],
    width: int,
    progress: Progress,
) -> Examples:
    groups = [*classes.values(), strangers]
    photos = [photo for members in groups for photo in members]
    targets = np.repeat(np.arange(len(groups)), [len(members) for members in groups])
    features = np.empty((len(photos), width), np.float32)
    copies: defaultdict[str, list[int]] = defaultdict(list)
    unreadable, cached = {}, 0
    results = tracked(map_photos(extract, photos), len(photos), "Reading photos", progress)
    for row, found in enumerate(results):
        if isinstance(found, Unreadable):
            unreadable[row] = found
        else:
            features[row] = found.values
            copies[found.content].append(row)
            cached += found.cached

    # A second copy would also give the answer away in cross-validation.
    kept, conflicts, repeats = [], [], 0
    for rows in copies.values():
        if targets[rows[0]] == targets[rows[-1]]:
            kept.append(rows[0])
            repeats += len(rows) - 1
        else:
            conflicts.append([photos[row] for row in rows])
    for index in sorted(set(range(len(classes))) - set(targets[kept].tolist())):
        row = int(np.searchsorted(targets, index))
        why = unreadable[row].error if row in unreadable else "It is in another class too."
        raise ConvletError(
            f'the class "{list(classes)[index]}" has no photo that can be used. Add some, or '
            f"remove its folder. {photos[row]}: {why}"
        )
    for place, row in enumerate(kept):  # in place: this is the one large array
        features[place] = features[row]
    wanted = [row for row in kept if targets[row] < len(classes)]  # they come first
    return Examples(
        photos=[photos[row] for row in wanted],
        features=features[: len(wanted)],
        targets=targets[wanted],
        strangers=features[len(wanted) : len(kept)],
        computed=len(photos) - len(unreadable) - cached,
        cached=cached,
        repeats=repeats,
        conflicts=conflicts,
        unreadable=list(unreadable.values()),
    )
