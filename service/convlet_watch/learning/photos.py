"""One model's photos on disk. A photo is written once, and from then on only renamed.

    photos/<model>/<state>/    labelled
    photos/<model>/.removed/   labelled once, and taken out on the page
    inbox/<model>/             waiting for a label
    inbox/<model>/.skipped/    skipped, and kept so that similar photos are not asked about

Photos are deleted only from the last two.
"""

import os
import secrets
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

from convlet.errors import ConvletError
from convlet.tools.photos import list_photos
from convlet_watch import names
from convlet_watch.files import flush_folder, write_atomically

# A place is one of these three, or "state:" and a state's name.
INBOX, SKIPPED, REMOVED = "inbox", "skipped", "removed"
_STATE = "state:"


def place_of(state: str) -> str:
    return _STATE + state


@dataclass(frozen=True)
class StoredPhoto:
    name: str  # within its place
    path: Path
    size: int  # in bytes

    @property
    def identity(self) -> str:
        """A key that survives a move. It has the size, since copied-in photos may share a name."""
        return f"{self.path.name}:{self.size}"


class PhotoStore:
    def __init__(self, folder: Path, model: str) -> None:
        self.labelled_folder = folder / "photos" / names.as_folder(model)
        self._inbox = folder / "inbox" / names.as_folder(model)

    def states(self) -> list[str]:
        folders = self.labelled_folder.glob("[!.]*/")
        return sorted(names.from_folder(folder.name) for folder in folders)

    def add_state(self, state: str) -> None:
        self._folder(place_of(state)).mkdir(parents=True, exist_ok=True)

    def remove_state(self, state: str) -> None:
        folder = self._folder(place_of(state))
        if self.at(place_of(state)):
            raise ConvletError(f"{state} still has photos. Move or remove them first.")
        if any(folder.iterdir()):  # such as .DS_Store, which the page does not show
            self._folder(REMOVED).mkdir(exist_ok=True)
            folder.rename(self._folder(REMOVED) / f"{folder.name}-{secrets.token_hex(4)}")
        else:
            folder.rmdir()

    def at(self, place: str) -> list[StoredPhoto]:
        """The photos in a place, sorted by name. For those that `add` named, that is by age."""
        folder, found = self._folder(place), []
        with suppress(ConvletError):  # there are none
            for path in list_photos(folder):
                with suppress(OSError):  # it has just been moved
                    found.append(
                        StoredPhoto(str(path.relative_to(folder)), path, path.stat().st_size)
                    )
        return found

    def labelled(self) -> dict[str, list[StoredPhoto]]:
        return {state: self.at(place_of(state)) for state in self.states()}

    def path(self, place: str, name: str) -> Path:
        """The path of an existing photo. A name that leads out of the place is an error."""
        parts = PurePosixPath(name).parts
        path = self._folder(place).joinpath(*parts)
        if any(part.startswith((".", "/")) for part in parts) or not os.path.isfile(path):
            raise ConvletError("That photo is no longer there.")
        return path

    def has(self, place: str, jpeg: bytes) -> bool:
        same_size = (photo for photo in self.at(place) if photo.size == len(jpeg))
        return any(photo.path.read_bytes() == jpeg for photo in same_size)

    def add(self, place: str, jpeg: bytes, reason: str) -> StoredPhoto:
        """Saves a photo, under a name made of the time in UTC and the reason for keeping it."""
        now = datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f")
        path = self._folder(place) / f"{now}-{reason}.jpg"
        write_atomically(path, jpeg)
        return StoredPhoto(path.name, path, len(jpeg))

    def move(self, name: str, old: str, new: str) -> str:
        """Moves a photo without overwriting another, and returns its name in the new place."""
        if old not in (INBOX, SKIPPED) and new == SKIPPED:
            raise ConvletError("A labelled photo can be removed, but not skipped.")
        source, folder = self.path(old, name), self._folder(new)
        folder.mkdir(parents=True, exist_ok=True)
        target = folder / source.name
        if os.path.lexists(target):
            target = target.with_stem(f"{target.stem}-{secrets.token_hex(4)}")
        source.rename(target)
        flush_folder(folder)
        return target.name

    def trim_inbox(self, max_photos: int, max_bytes: float) -> bool:
        """Deletes skipped photos, then the oldest waiting. Returns whether a waiting one went."""
        skipped = self.at(SKIPPED)
        photos = skipped + self.at(INBOX)
        size, deleted = sum(photo.size for photo in photos), 0
        while len(photos) - deleted > max_photos or size > max_bytes:
            photos[deleted].path.unlink(missing_ok=True)
            size, deleted = size - photos[deleted].size, deleted + 1
        return deleted > len(skipped)

    def _folder(self, place: str) -> Path:
        if place.startswith(_STATE) and (state := place.removeprefix(_STATE)):
            # A folder that a person has made may spell its name in another way than we would.
            for folder in self.labelled_folder.glob("[!.]*%*/"):
                if names.from_folder(folder.name) == state:
                    return folder
            return self.labelled_folder / names.as_folder(state)
        others = {
            INBOX: self._inbox,
            SKIPPED: self._inbox / ".skipped",
            REMOVED: self.labelled_folder / ".removed",
        }
        if place not in others:
            raise ConvletError(f"There is no place for photos called {place!r:.60}.")
        return others[place]
