"""How a model was taught: written into its folder's [made], and read back by `teach --like`."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from convlet.errors import ConvletError
from convlet.loading import manifest as manifests
from convlet.loading.info import Made
from convlet.loading.manifest import FILE_NAME, HUB_PREFIX
from convlet.loading.options import OPTIONS, LoadOptions
from convlet.loading.source import Source, built_in, locate
from convlet.tools.evaluate.matching import UNKNOWN

_PREFIX = "base_"  # starts each key that records a flag of the base
_IN_THE_MANIFEST = ("crop", "crop_frame", "precision")


@dataclass(frozen=True)
class Choices:
    base: str
    options: LoadOptions
    unknown: bool


def record(base: str | os.PathLike[str], source: Source, given: LoadOptions, unknown: bool) -> Made:
    """The keys of [made] that say how a model was taught. `source` is where `base` was found.

    Paths are made absolute, so that `--like` works from any directory.
    """
    if str(base).startswith(HUB_PREFIX) and source.pinned:
        base = source.pinned
    elif base not in built_in() or os.path.isfile(Path(base, FILE_NAME)):
        base = _absolute(base)
    made: Made = {"base": str(base)}
    for name, value in given.with_paths(_absolute).given().items():
        if name not in _IN_THE_MANIFEST:
            parts = value if isinstance(value, tuple) else [value]
            made[_PREFIX + name] = ",".join(map(str, parts))
    # TOML is Unicode, and a file's name need not be.
    made = {key: str(text).encode(errors="replace").decode() for key, text in made.items()}
    return made | {"unknown": unknown}


def taught_like(
    folder: Path, base: str | None, given: LoadOptions, unknown: bool | None
) -> Choices:
    """The choices that `folder` was taught with, overridden by those that are given."""
    if not os.path.isfile(folder / FILE_NAME):
        raise ConvletError(f"--like takes a model folder, and {folder} has no {FILE_NAME}.")
    manifest = manifests.read(folder / FILE_NAME)
    made, own = manifest.made, manifest.options
    flags = {name: str(made[_PREFIX + name]) for name in OPTIONS if _PREFIX + name in made}
    if base:  # of the old base's flags, only --resize carries over to another base
        framing = "pad" if own.resize == "pad" else flags.get("resize")
        flags = {"resize": framing} if framing in ("pad", "stretch", "fill") else {}
    elif "base" in made:
        base = str(made["base"])
        if os.path.isabs(base) and not os.path.exists(base):
            raise ConvletError(f"{folder} was taught on {base}, which is not there. Give --base.")
    else:  # the folder is its own base, since it holds all the base's layers but the last
        base = str(_absolute(folder))
    if unknown is None:
        unknown = bool(made["unknown"]) if "unknown" in made else _ends_in_unknown(folder)
    kept = {name: getattr(own, name) for name in _IN_THE_MANIFEST}
    return Choices(base, replace(LoadOptions.parse(flags), **kept).overridden_by(given), unknown)


def _ends_in_unknown(folder: Path) -> bool:
    return isinstance(names := locate(folder).class_names, tuple) and names[-1] == UNKNOWN


def _absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))
