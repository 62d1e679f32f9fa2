"""How good the models of `convlet teach` are, and how its time and memory grow with the photos.

python -m benchmarks.teach bases BASE...                        accuracy and time, on the test data
python -m benchmarks.teach photos BASE [--counts 2500 10000]    the command, on generated photos
python -m benchmarks.teach fit [--counts 2500 10000]            the fit alone, on wide features
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from convlet.tools.evaluate import evaluate
from convlet.tools.teach import teach
from convlet.tools.teach.fit import assign_folds, fit
from tests.data import DATA

CLASSES = 50
WIDTH = 2048  # of ResNet-50's features
PHOTO_SIZE = (320, 240)
SPLITS = 5
CUSTOM = DATA / "photos" / "custom"


def write_photos(folder: Path, start: int, stop: int) -> None:
    """Each class is a blurred pattern of colours, and each photo a noisy version of its class's."""
    patterns = np.random.default_rng(0).uniform(0, 255, (CLASSES, 6, 8, 3))
    for number in range(start, stop):
        pattern = np.random.default_rng(number).normal(patterns[number % CLASSES], 40)
        image = Image.fromarray(pattern.clip(0, 255).astype(np.uint8))
        path = folder / f"class {number % CLASSES}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        image.resize(PHOTO_SIZE, Image.Resampling.BILINEAR).save(path)


def fit_once(count: int) -> None:
    """Fits features like a network's: never negative, correlated, and with classes that overlap."""
    rng, causes = np.random.default_rng(0), 256
    targets = np.arange(count) % CLASSES
    hidden = 0.25 * rng.normal(size=(CLASSES, causes))[targets] + rng.normal(size=(count, causes))
    mixing = rng.normal(size=(causes, WIDTH)) / np.sqrt(np.arange(1, causes + 1))[:, None]
    features = hidden.astype(np.float32) @ mixing.astype(np.float32)
    del hidden
    layer = fit(
        np.maximum(features, 0, out=features), targets, assign_folds(targets, np.arange(count))
    )
    print(f"Cross-validated accuracy: {np.mean(layer.scores.argmax(axis=1) == targets):.1%}")


def measure(title: str, *arguments: object) -> None:
    """Runs Python in a process of its own."""
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        notes = [line.strip() for line in process.stdout if line.startswith(("Feat", "Cross"))]
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{title} failed")
    seconds, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
    print(f"{title:22} {seconds:6.1f} s of CPU {megabytes:5.0f} MB ", *notes, flush=True)


def measure_command(base: str, counts: list[int]) -> None:
    with tempfile.TemporaryDirectory() as name:
        photos, out, cache = (Path(name, part) for part in ("photos", "model", "cache"))
        os.environ["CONVLET_CACHE_DIR"] = str(cache)
        command = ("-m", "convlet_service", "teach", "--force", "--base", base)
        for start, count in zip([0, *counts], counts, strict=False):
            write_photos(photos, start, count)
            shutil.rmtree(cache, ignore_errors=True)
            measure(f"{count} photos", *command, "--images", photos, "--out", out)
        write_photos(photos, counts[-1], counts[-1] + 1)
        measure("and one more", *command, "--images", photos, "--out", out)


def measure_base(base: str) -> None:
    """Teaches all the classes, and then every fifth with --unknown, in each of the five ways."""
    classes, accuracies = sorted((CUSTOM / "train").resolve().iterdir()), []
    with tempfile.TemporaryDirectory() as name:
        teach(base, CUSTOM / "train", out := Path(name, "all"))
        whole = evaluate(out, CUSTOM / "test").report
        for split in range(SPLITS):
            for folder in classes[split::SPLITS]:
                shutil.copytree(folder, Path(name, f"photos {split}", folder.name))
            teach(base, Path(name, f"photos {split}"), out := Path(name, str(split)), unknown=True)
            found = evaluate(out, CUSTOM / "test").report.unknown
            assert found
            accuracies.append((found.wanted.right, found.strangers.right))
    wanted, strangers = np.mean(np.array(accuracies), axis=0)
    print(
        f"{base}: top-1 {whole.top1:.0%}, top-5 {whole.top5:.0%}; with --unknown, wanted "
        f"{wanted:.0%} and strangers {strangers:.0%}; {whole.latency_ms.median:.1f} ms a photo",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("what", choices=("bases", "photos", "fit"))
    parser.add_argument("bases", nargs="*", default=["resnet18"])
    parser.add_argument("--counts", type=int, nargs="+", default=[2500, 10000])
    arguments = parser.parse_args()
    if arguments.what == "fit":
        for count in arguments.counts:
            code = f"from benchmarks.teach import fit_once; fit_once({count})"
            measure(f"{count} x {WIDTH} features", "-c", code)
        return
    for base in arguments.bases:
        if arguments.what == "bases":
            measure_base(base)
        else:
            measure_command(base, sorted(arguments.counts))


if __name__ == "__main__":
    main()
