"""Which labelled photos are learnt, and which are held out to compare two versions on.

A comparison is fair only on photos that neither version has learnt. So the last split is kept
beside the photos, and a photo that has been learnt is never held out later.
"""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from convlet_watch.files import write_atomically
from convlet_watch.learning.photos import StoredPhoto

_FILE_NAME = ".split.json"
_ONE_IN, _MAX_HELD = 5, 30  # of each state's photos

ByState = Mapping[str, Sequence[StoredPhoto]]


@dataclass(frozen=True)
class Split:
    """Both map a photo's identity to its state."""

    learnt: dict[str, str] = field(default_factory=dict)
    held: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        try:
            record = json.loads((folder / _FILE_NAME).read_bytes())
            return cls(dict(record["learnt"]), dict(record["held"]))
        except (OSError, ValueError, LookupError, TypeError):
            return None

    @classmethod
    def presumed(cls, labelled: ByState, manifest: Path) -> Self:
        """The split for a model taught outside `watch`: it learnt every photo older than itself."""
        taught = _changed(manifest)
        pairs = ((photo, state) for state in labelled for photo in labelled[state])
        return cls({each.identity: state for each, state in pairs if _changed(each.path) < taught})

    def write(self, folder: Path) -> None:
        write_atomically(folder / _FILE_NAME, json.dumps(asdict(self), indent=1).encode())

    def updated(self, labelled: ByState) -> "Split":
        """The split for the next teaching, given the photos that there are now.

        A state's newest photo is never newly held out: it may be the reason for teaching again.
        """
        split = Split()
        for state, photos in labelled.items():
            identities = [photo.identity for photo in photos]
            held = [each for each in identities if each in self.held]
            new = [each for each in identities[:-1] if each not in self.learnt and each not in held]
            wanted = min(len(photos) // _ONE_IN, _MAX_HELD)
            step = max(len(new) // max(wanted - len(held), 1), 1)  # spreads them over time
            held = (held + new[::step])[:wanted]
            for each in identities:
                (split.held if each in held else split.learnt)[each] = state
        return split

    def differences(self, labelled: ByState) -> int:
        """How many photos have been added, moved or removed since."""
        then = self.learnt | self.held
        now = {photo.identity: state for state in labelled for photo in labelled[state]}
        return sum(then.get(each) != now.get(each) for each in then.keys() | now.keys())


def _changed(path: Path) -> int:
    try:
        return os.stat(path).st_ctime_ns
    except OSError:
        return 0
