"""Puts a finished folder in its place. A model that was there is kept, under a hidden name."""

import ctypes
import errno
import os
import shlex
from pathlib import Path

from convlet.errors import ConvletError
from convlet.loading import manifest as manifests
from convlet.tools.evaluate.dataset import read_labelled
from convlet.tools.folders import checking, kept
from convlet.tools.folders.terms import NEVER, Replacing

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def is_taken(folder: Path) -> bool:
    return os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir()))


def check_free(folder: Path, replacing: Replacing = NEVER) -> None:
    """Call this before long work whose result goes to `folder`.

    With `force` a model folder may be there, but nothing else is ever overwritten.
    """
    if replacing.check:
        read_labelled(replacing.check)
    if not is_taken(folder):
        return
    if not replacing.force:
        raise ConvletError(
            f"{folder} already exists. Give --force to replace it, or choose another name."
        )
    if not os.path.isfile(folder / manifests.FILE_NAME):
        reason = f"it has no {manifests.FILE_NAME}"
    elif inner := sorted(path.name for path in folder.iterdir() if path.is_dir()):
        reason = f"it also holds the folder {inner[0]}"  # photos, perhaps, or a whole project
    else:
        return
    raise ConvletError(
        f"{folder} is not replaced, because only a model folder is, and {reason}. "
        "Choose another name."
    )


def publish(staged: Path, folder: Path, replacing: Replacing) -> list[str]:
    """Moves `staged` to `folder`, and returns notes for the user about the model that was there."""
    check_free(folder, replacing)
    if not is_taken(folder):
        staged.rename(folder)
        return ["There was no old model to --check against."] if replacing.check else []
    notes = [checking.check(staged, folder, replacing.check)] if replacing.check else []
    notes += checking.compatibility_warnings(staged, folder)
    # The swap happens under the kept version's name. In a staging folder, the old model could be
    # deleted as abandoned after a kill.
    number, place = kept.next_place(folder)
    staged.rename(place)
    try:
        _exchange(place, folder)
    except OSError:
        place.rename(staged)
        raise
    if replacing.keep is not None:
        try:
            kept.prune(folder, replacing.keep)
        except OSError as error:  # the new model is in use all the same
            notes.append(f"Warning: older versions could not be removed: {error.strerror}.")
    if replacing.keep != 0:
        undo = shlex.join(["convlet", "rollback", str(folder), str(number)])
        notes.append(f"Bring back the model that it replaced with: {undo}")
    return notes


def is_kept(path: Path) -> bool:
    """Whether this is a model folder that another has replaced."""
    return bool(kept.NAME.fullmatch(path.name)) and os.path.isfile(path / manifests.FILE_NAME)


def _exchange(new: Path, old: Path) -> None:
    """Swaps two folders in one step or, where the file system cannot (NFS), by renaming each."""
    if rename := getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None):
        if rename(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(old), _RENAME_EXCHANGE) == 0:
            return
        if (code := ctypes.get_errno()) not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
            raise OSError(code, os.strerror(code))
    aside = old.rename(new.with_name(f"{new.name}.old"))
    try:
        new.rename(old)
    except BaseException:
        aside.rename(old)
        raise
    aside.rename(new)
