"""Replays a day of a real car park through `convlet watch`. The benchmark uses it too."""

import csv
import threading
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

import convlet
from convlet.image.regions import Box
from convlet_watch.cameras.frame import Frame
from tests.service.harness import wait_for
from tests.watch.cameras import WebCamera
from tests.watch.harness import Watch, write_config

FIRST_EXAMPLES = 3


@dataclass(frozen=True)
class Shot:
    file: Path
    box: Box
    label: str

    def cut(self) -> bytes:
        return Frame(self.file.read_bytes()).cut([self.box])[0]


def spaces(data: Path) -> list[tuple[list[Shot], list[Shot]]]:
    """For each parking space, the shots of one day in their order, and those of other days."""
    found = defaultdict(lambda: ([], []))
    with (data / "parking/spaces.csv").open() as file:
        for row in csv.DictReader(file):
            shot = Shot(data / "parking" / row["file"], Box.of(row["crop"]), row["label"])
            found[shot.box][row["file"].startswith("otherdays")].append(shot)
    return [(sorted(day, key=lambda s: s.file.name), others) for day, others in found.values()]


def first_examples(day: list[Shot], folder: Path) -> list[Shot]:
    """Writes the day's first photos of each state as class folders."""
    chosen = []
    for label in ("free", "taken"):
        (folder / label).mkdir(parents=True)
        for shot in [shot for shot in day if shot.label == label][:FIRST_EXAMPLES]:
            (folder / label / shot.file.name).write_bytes(shot.cut())
            chosen.append(shot)
    return chosen


@dataclass(frozen=True)
class Replay:
    played: int
    asked: int
    before: float  # balanced accuracy on the other days
    after: float


def replay(folder: Path, day: list[Shot], others: list[Shot], **teach: object) -> Replay:
    """Teaches from the first examples, plays the rest, labels the inbox and teaches again."""
    first = first_examples(day, folder / "photos/space")
    rest = [shot for shot in day if shot not in first]
    labels = {shot.cut(): shot.label for shot in day}
    waiting, playing = [shot.file for shot in rest], threading.Event()

    def next_frame() -> bytes:
        return (waiting.pop(0) if playing.is_set() and waiting else first[0].file).read_bytes()

    with WebCamera(next_frame) as camera:
        cameras = {"park": {"source": camera.url(), "every": 0.05}}
        sensors = {"space": {"camera": "park", "crop": list(day[0].box)}}
        with Watch(write_config(folder, cameras=cameras, sensors=sensors, teach=teach)) as watch:
            assert not (job := watch.teach("space"))["failed"], job
            before = balanced_accuracy(folder / "models/space", others)
            wait_for(lambda: watch.sensors()["space"]["available"])
            playing.set()
            wait_for(lambda: not waiting, 600)
            watch.wait_for_frames("park", 10)
            asked = watch.overview("models", "space")["inbox"]
            for name in asked:
                label = labels[(folder / "inbox/space" / name).read_bytes()]
                watch.post(
                    "move-photo", model="space", name=name, old="inbox", new=f"state:{label}"
                )
            watch.teach("space")
    return Replay(len(rest), len(asked), before, balanced_accuracy(folder / "models/space", others))


def balanced_accuracy(folder: Path, shots: list[Shot]) -> float:
    model, right = convlet.load(folder), defaultdict(list)
    for shot in shots:
        right[shot.label].append(model.classify(shot.cut())[0].label == shot.label)
    return mean(map(mean, right.values()))
