"""How well `teach --unknown` holds on a real camera: a model for each space of a car park.

python -m benchmarks.parking BASE... [--spaces A B]

Each is taught on one morning. Nights and covered lenses are simulated.
"""

import argparse
import csv
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
from PIL import Image

import convlet
from convlet.tools.teach import teach
from tests.data import DATA
from tests.teach import simulated

PARKING = DATA / "parking"
TIMES = ("morning", "afternoon", "otherdays")
MORNING, AFTERNOON, OTHER_DAYS = range(66), range(66, 132), range(132, 157)
LATER = [*AFTERNOON, *OTHER_DAYS]
SAMPLED = [*AFTERNOON[::6], *OTHER_DAYS]  # to simulate nights and other sizes from
SIZES = ((1920, 1080), (768, 432))

# A and B are in spaces.csv. These are model-labelled: each box, and the frames in which it is free.
# H and I had no part in choosing the method.
MORE_SPACES = {
    "C": ("470,333,150,150", "0-2 55-60 102 116-117 132-143 145-150"),
    "D": ("600,495,170,170", "52-55 132-143 145-148"),
    "E": ("440,265,140,140", "0-3 59-60 137-151"),
    "F": ("560,238,130,130", "0-3 28 116-121 123-144 147-150"),
    "G": ("490,180,120,120", "0-4 52-53 95-97 118-124 132-150"),
    "H": ("578,292,140,140", "0-2 40-41 45-50 111-121 132-150"),
    "I": ("370,168,116,116", "0-1 42 58-63 129-132 137-151 156"),
}


@dataclass(frozen=True)
class Space:
    crop: str
    labels: list[str]  # for each frame


@dataclass(frozen=True)
class Pictures:
    frames: list[Path]
    nights: list[bytes]  # two for each sampled frame
    covered: list[bytes]
    everyday: list[bytes]  # stretched to the camera's size, so that the crop shows a part
    resized: list[bytes]  # each sampled frame at each of `SIZES`


def read_spaces(frames: Sequence[Path]) -> dict[str, Space]:
    with (PARKING / "spaces.csv").open() as file:
        given = {(row["crop"], PARKING / row["file"]): row["label"] for row in csv.DictReader(file)}
    crops = sorted({crop for crop, _ in given})
    spaces = {
        name: Space(crop, [given[crop, frame] for frame in frames])
        for name, crop in zip("AB", crops, strict=True)
    }
    for name, (crop, runs) in MORE_SPACES.items():
        labels = np.full(len(frames), "taken")
        for ends in (run.split("-") for run in runs.split()):
            labels[int(ends[0]) : int(ends[-1]) + 1] = "free"
        spaces[name] = Space(crop, labels.tolist())
    return spaces


def make_pictures() -> Pictures:
    frames = [frame for time in TIMES for frame in sorted((PARKING / time).iterdir())]
    sampled = [Image.open(frames[number]).convert("RGB") for number in SAMPLED]
    photos = sorted((DATA / "photos" / "imagenet").glob("*.jpg"))[::10]
    return Pictures(
        frames,
        [each for seed, frame in enumerate(sampled) for each in simulated.nights(frame, seed)],
        [
            each
            for seed, frame in enumerate(sampled[::6])
            for each in simulated.covered(frame, seed)
        ],
        [simulated.jpeg(Image.open(p).convert("RGB").resize(sampled[0].size)) for p in photos],
        [simulated.jpeg(frame.resize(size)) for frame in sampled for size in SIZES],
    )


def measure(base: str, space: Space, pictures: Pictures, folder: Path) -> dict[str, float]:
    def taught(numbers: Iterable[int], out: Path) -> float:
        rows = [(pictures.frames[n].resolve(), space.labels[n], space.crop) for n in numbers]
        with (folder / "labels.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("file", "label", "crop"), *rows])
        printed = teach(base, folder, out, unknown=True).findings.accuracy
        return np.nan if printed is None else printed

    def answers(photos: Iterable[bytes | Path]) -> np.ndarray:
        return np.array([model.classify(photo)[0].label for photo in photos])

    def balanced(found: np.ndarray, numbers: Iterable[int]) -> float:
        truth = np.array([space.labels[number] for number in numbers])
        return fmean(np.mean(found[truth == label] == label) for label in set(truth))

    printed = taught(MORNING, folder / "morning")
    model = convlet.load(folder / "morning", threads=1)
    later, nights = answers(pictures.frames[n] for n in LATER), answers(pictures.nights)
    usual = later[[LATER.index(number) for number in SAMPLED]].repeat(len(SIZES))
    figures = {
        "Printed": printed,
        "Later": balanced(later, LATER),
        "Unknown": np.mean(later == "unknown"),
        "Night": balanced(nights, np.repeat(SAMPLED, 2)),
        "Night unknown": np.mean(nights == "unknown"),
        "Covered": np.mean(answers(pictures.covered) == "unknown"),
        "Everyday": np.mean(answers(pictures.everyday) == "unknown"),
        "Other sizes": np.mean(answers(pictures.resized) == usual),
        "Other days": balanced(later[len(AFTERNOON) :], OTHER_DAYS),
    }
    taught([*MORNING, *AFTERNOON], folder / "day")
    model = convlet.load(folder / "day", threads=1)
    found = answers(pictures.frames[number] for number in OTHER_DAYS)
    return figures | {"With afternoon": balanced(found, OTHER_DAYS)}


def print_row(name: str, figures: dict[str, float]) -> None:
    """A printed accuracy of "nan" means that `teach` gave its warning instead."""
    print(
        name, *(f"{key} {100 * value:.1f}" for key, value in figures.items()), sep=" | ", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("bases", nargs="*", default=["resnet18"])
    parser.add_argument("--spaces", nargs="+", default=["A", "B", *MORE_SPACES])
    arguments, pictures = parser.parse_args(), make_pictures()
    spaces = read_spaces(pictures.frames)
    for base in arguments.bases:
        print(base)
        rows = []
        for name in arguments.spaces:
            with tempfile.TemporaryDirectory() as folder:
                rows.append(measure(base, spaces[name], pictures, Path(folder)))
            print_row(name, rows[-1])
        print_row("Mean", {key: fmean(row[key] for row in rows) for key in list(rows[0])[1:]})


if __name__ == "__main__":
    main()
