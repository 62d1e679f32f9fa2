"""Lists the labelled photos, drops duplicates, and computes a row of features for each."""

import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from convlet.errors import ConvletError
from convlet.graph import Array
from convlet.tools.evaluate.dataset import read_table, table_of
from convlet.tools.evaluate.matching import UNKNOWN, normalise_name
from convlet.tools.photos import Region, Unreadable, list_classes, list_unfiled, map_photos
from convlet.tools.progress import Progress, tracked
from convlet.tools.teach.features import Extractor

MAX_AUGMENTED = 200  # photos that get copies, divided equally among the classes


@dataclass(frozen=True)
class Listing:
    classes: dict[str, list[Region]]  # none is empty
    unwanted: list[Region]  # given as "unknown"
    unfiled: list[Unreadable]  # photos in no class

    @property
    def wanted(self) -> list[Region]:
        return [region for regions in self.classes.values() for region in regions]


@dataclass(frozen=True)
class Examples:
    photos: list[Region]
    contents: list[str]  # a hash of each
    features: Array  # a row for each photo
    targets: Array  # the index of each photo's class
    unwanted: list[Region]
    unwanted_features: Array
    computed: int  # photos that went through the model
    cached: int  # photos whose features came from the cache
    repeats: int  # further copies of a photo within its class, left out
    conflicts: list[list[Region]]  # the copies of each photo that is in several classes, left out
    skipped: list[Unreadable]


def find_classes(images: Path, unknown: bool) -> Listing:
    """Lists the photos by class.

    With `unknown`, a class of that name holds examples of what to reject. Without, it is an
    ordinary class.
    """
    if table := table_of(images):
        listed, unfiled = _from_table(table), []
    else:
        folders = list_classes(images, keep_empty=True).items()
        listed = {name: [Region(photo) for photo in photos] for name, photos in folders}
        unfiled = [
            Unreadable(str(p), "It is not in a class's folder.") for p in list_unfiled(images)
        ]
    classes: dict[str, list[Region]] = {}
    unwanted: list[Region] = []
    for given, photos in listed.items():
        # A Mac stores accents decomposed, and a name's bytes need not be text at all.
        name = unicodedata.normalize("NFC", given.encode(errors="replace").decode())
        if unknown and normalise_name(name) == UNKNOWN:
            unwanted += photos
            continue
        if not photos:
            raise ConvletError(
                f"the class folder {images / given} is empty: it has no photos. "
                "Add some, or remove the folder."
            )
        if classes.setdefault(name, photos) is not photos:
            raise ConvletError(f'two folders in {images} are both called "{name}". Rename one.')
    if not classes:
        raise ConvletError(f'{images} has only "{UNKNOWN}" photos. Add a folder for each class.')
    if len(classes) < 2 and not unknown:
        raise ConvletError(
            f'{images} has only one class, "{name}", and a model needs at least two to tell '
            "apart. Add another, or give --unknown to tell it from everything else."
        )
    return Listing(classes, unwanted, unfiled)


def _from_table(table: Path) -> dict[str, list[Region]]:
    """The table's classes and photos, sorted as class folders would be."""
    classes, spellings = defaultdict(list), dict[str, str]()
    for region, given in read_table(table, prefer_names=True).classes.items():
        name = unicodedata.normalize("NFC", given)
        if (first := spellings.setdefault(normalise_name(name), name)) != name:
            raise ConvletError(
                f'{table} has the classes "{first}" and "{name}". Spell them alike if they are '
                "one, or else rename one."
            )
        classes[name].append(region)
    return {name: sorted(classes[name], key=str) for name in sorted(classes)}


def gather(listing: Listing, extract: Extractor, progress: Progress) -> Examples:
    classes = listing.classes
    groups = [*classes.values(), listing.unwanted]
    photos = [photo for members in groups for photo in members]
    targets = np.repeat(np.arange(len(groups)), [len(members) for members in groups])
    features = np.empty((len(photos), extract.width), np.float32)
    copies: defaultdict[str, list[int]] = defaultdict(list)
    unreadable, cached = {}, 0
    results = tracked(map_photos(extract.photo, photos), len(photos), "Reading photos", progress)
    for row, found in enumerate(results):
        if isinstance(found, Unreadable):
            unreadable[row] = found
        else:
            features[row] = found.values
            copies[found.content].append(row)
            cached += found.cached

    kept, conflicts, repeats = {}, [], 0
    for content, rows in copies.items():
        if targets[rows[0]] == targets[rows[-1]]:
            kept[rows[0]] = content
            repeats += len(rows) - 1
        else:
            conflicts.append([photos[row] for row in rows])
    for index in sorted(set(range(len(classes))) - set(targets[list(kept)].tolist())):
        row = int(np.searchsorted(targets, index))
        why = unreadable[row].error if row in unreadable else "It is in another class too."
        raise ConvletError(
            f'the class "{list(classes)[index]}" has no photo that can be used. Add some, or '
            f"remove the class. {photos[row]}: {why}"
        )
    for place, row in enumerate(kept):  # in place, to save memory
        features[place] = features[row]
    wanted = [row for row in kept if targets[row] < len(classes)]  # they come first
    return Examples(
        photos=[photos[row] for row in wanted],
        contents=[kept[row] for row in wanted],
        features=features[: len(wanted)],
        targets=targets[wanted],
        unwanted=[photos[row] for row in list(kept)[len(wanted) :]],
        unwanted_features=features[len(wanted) : len(kept)],
        computed=len(photos) - len(unreadable) - cached,
        cached=cached,
        repeats=repeats,
        conflicts=conflicts,
        skipped=[*unreadable.values(), *listing.unfiled],
    )


def make_copies(examples: Examples, extract: Extractor, progress: Progress) -> tuple[Array, Array]:
    """The features of augmented copies of the photos, and the row of each copy's original."""
    targets, contents, row_of = examples.targets, examples.contents, dict[Region, int]()
    for index in range(count := targets[-1] + 1):
        # Chosen by content, so that more photos or other names leave the cached copies in use.
        rows = sorted(np.flatnonzero(targets == index).tolist(), key=contents.__getitem__)
        row_of |= {examples.photos[row]: row for row in rows[: max(MAX_AUGMENTED // count, 1)]}
    results = map_photos(lambda photo: extract.copies(photo, contents[row_of[photo]]), row_of)
    counted = tracked(results, len(row_of), "Making night copies", progress)
    features, sources = [examples.features[:0]], []
    for row, found in zip(row_of.values(), counted, strict=True):
        if not isinstance(found, Unreadable):  # the file may have been deleted meanwhile
            features.append(found)
            sources += [row] * len(found)
    return np.vstack(features), np.array(sources, int)
