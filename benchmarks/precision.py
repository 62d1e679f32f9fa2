"""How far precision "fast" is from "exact" on this CPU. It needs the test data."""

import sys

import numpy as np

import convlet
from benchmarks import models
from benchmarks.timing import print_header, print_row
from tests.data import DATA

PRECISIONS = ("exact", "fast")
TRAINED = ("resnet18", "resnet50")


def largest_error(name: str) -> float:
    """The largest difference divided by the largest output, on three seeded inputs."""
    exact, fast = (convlet.load(models.path(name), precision=p) for p in PRECISIONS)
    x = np.random.default_rng(0).standard_normal((3, *exact.input_shape[1:]), np.float32)
    expected = exact.run(x).reshape(3, -1)
    errors = np.abs(fast.run(x).reshape(3, -1) - expected).max(1) / np.abs(expected).max(1)
    return float(errors.max())


def agreement(name: str) -> tuple[int, int, float]:
    """Photos with the same top class, all photos, and the largest error in their logits."""
    exact, fast = (convlet.load(name, precision=p) for p in PRECISIONS)
    photos = sorted((DATA / "photos" / "imagenet").rglob("*.[jJ][pP]*[gG]"))
    same, error = 0, 0.0
    for photo in photos:
        x = exact.preprocess(photo)
        expected, actual = exact.run(x), fast.run(x)
        same += int(expected.argmax() == actual.argmax())
        error = max(error, float(np.abs(actual - expected).max() / np.abs(expected).max()))
    return same, len(photos), error


def main() -> None:
    if not DATA.is_dir():
        sys.exit(f"There is no test data in {DATA}. CONVLET_TEST_DATA names the folder.")
    print_header("Model", "Largest error", "Same top class")
    for skeleton in sorted((DATA / "zoo").rglob("*.skeleton")):
        print_row(f"{skeleton.stem}, seeded", f"{largest_error(skeleton.stem):.1e}", "")
    for name in TRAINED:
        same, count, error = agreement(name)
        print_row(f"{name}, trained", f"{error:.1e}", f"{same} of {count}")


if __name__ == "__main__":
    main()
