"""Runs `convlet teach` and `convlet rollback` for one model. The server follows its folder."""

import asyncio
import re
import tempfile
import time
import tomllib
from asyncio.subprocess import PIPE, STDOUT
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from convlet.errors import ConvletError
from convlet.loading import manifest as manifests
from convlet.loading.manifest import FILE_NAME
from convlet.tools.folders import staging
from convlet.tools.folders.kept import kept_versions
from convlet_service.logs import fields, log
from convlet_watch import names
from convlet_watch.config.schema import TeachConfig
from convlet_watch.learning.photos import PhotoStore
from convlet_watch.learning.split import ByState, Split
from convlet_watch.processes import CONVLET, child

_NICENESS = 10
_SCRATCH_PREFIX = "convlet-watch-"
_PROGRESS = re.compile(r"([A-Z][a-z -]+): (\d+)/(\d+)")
# Not the warnings that advise a `command`, since the page's users have no terminal.
_SHOWN_ON_PAGE = re.compile(r"Learnt |Copies |The new model passed|[Ww]arning: [^`]*$")


@dataclass
class Job:
    stage: str
    done: int = 0
    total: int = 0  # 0 where it is not known
    started: float = field(default_factory=time.time)
    outcome: str | None = None  # once it has ended
    failed: bool = False


class Teacher:
    def __init__(self, model: str, folder: Path, photos: PhotoStore, lock: asyncio.Lock) -> None:
        """All teachers share `lock`, since a small board has the memory for only one job."""
        self._model, self._folder, self._photos, self._lock = model, folder, photos, lock
        self._out = folder / "models" / names.as_folder(model)
        self.job: Job | None = None  # the current one, or the last
        self._task: asyncio.Task[None] | None = None

    def teach(self, config: TeachConfig, cut: bool) -> None:
        """Starts teaching. `cut` says that a sensor has a crop, so its photos are cropped already.

        A model with a crop of its own is then refused, since `--like` would crop them again.
        """
        manifest = self._out / FILE_NAME
        if cut and manifest.exists() and manifests.read(manifest).options.crop:
            raise ConvletError(
                "This model has a region of its own, and so has a sensor that uses it. Remove "
                f"`crop` and `crop_frame` from the sensor, or from {manifest}."
            )
        self._start(lambda job: self._teach(job, config))

    def roll_back(self, number: int) -> None:
        self._start(lambda job: self._roll_back(job, number))

    def forget_failure(self) -> None:
        """For when the photos have changed, so that the last failure may no longer apply."""
        if self.job and self.job.failed:
            self.job = None

    def versions(self) -> list[dict[str, Any]]:
        """The one in use, which has no number, and then those that it replaced."""
        found = [(None, self._out), *reversed(kept_versions(self._out).items())]
        return [{"number": n, **_made(path)} for n, path in found if (path / FILE_NAME).is_file()]

    def last_split(self, labelled: ByState) -> Split:
        recorded = Split.read(self._photos.labelled_folder)
        return recorded or Split.presumed(labelled, self._out / FILE_NAME)

    def _start(self, work: Callable[[Job], Awaitable[str]]) -> None:
        if self.job and self.job.outcome is None:
            raise ConvletError("This model is being taught or replaced. Wait for that to end.")
        self.job = Job("Waiting for its turn")
        self._task = asyncio.create_task(self._run(self.job, work))

    async def _run(self, job: Job, work: Callable[[Job], Awaitable[str]]) -> None:
        try:
            async with self._lock:
                job.outcome = await work(job)
        except (ConvletError, OSError, ValueError) as error:
            cause = str(getattr(error, "strerror", None) or error)
            job.outcome, job.failed = cause[:1].upper() + cause[1:], True
        (log.warning if job.failed else log.info)(job.outcome, extra=fields(model=self._model))

    async def _teach(self, job: Job, config: TeachConfig) -> str:
        job.stage = "Teaching"
        labelled = await asyncio.to_thread(self._photos.labelled)
        if sum(map(bool, labelled.values())) < 2 and not config.unknown:
            raise ConvletError("Teaching needs examples of at least two states.")
        split = self.last_split(labelled).updated(labelled)
        # Not in the watch folder, whose file system may have no symbolic links.
        with staging.temporary(Path(tempfile.gettempdir()), _SCRATCH_PREFIX, 0o700) as scratch:
            learnt, held = scratch / "learnt", scratch / "held"
            await asyncio.to_thread(_link, labelled, split, learnt, held)
            flags = self._flags(config, learnt, held if split.held else None)
            lines = await self._convlet(job, "teach", *flags, scratch=scratch)
        try:
            split.write(self._photos.labelled_folder)
        except OSError as error:
            lines.append(f"Warning: the list of its photos cannot be written: {error.strerror}.")
        shown = (line[0].upper() + line[1:] for line in lines if _SHOWN_ON_PAGE.match(line))
        return " ".join(["The new model goes live.", *shown])

    def _flags(self, config: TeachConfig, learnt: Path, held: Path | None) -> list[str]:
        flags = [f"--images={learnt}", f"--out={self._out}"]
        if (self._out / FILE_NAME).exists():
            flags += [f"--like={self._out}", "--force", f"--keep={config.keep}"]
            flags += [f"--check={held}"] if held else []
        else:  # most bases would see only a square in the middle of the region
            flags += ["--resize=stretch"]
        if config.base:
            beside = self._folder / config.base
            flags += [f"--base={beside if beside.exists() else config.base}"]
        if config.unknown is not None:
            flags += ["--unknown" if config.unknown else "--no-unknown"]
        return flags

    async def _roll_back(self, job: Job, number: int) -> str:
        job.stage = "Going back"
        await self._convlet(job, "rollback", str(self._out), str(number))
        return "The earlier model is back."

    async def _convlet(self, job: Job, *arguments: str, scratch: Path | None = None) -> list[str]:
        """Runs a `convlet` command, and returns its output without the paths under `scratch`."""
        lines = []
        options: dict[str, Any] = {"stdout": PIPE, "stderr": STDOUT, "niceness": _NICENESS}
        async with child(CONVLET, *arguments, **options) as command:
            assert command.stdout
            async for raw in command.stdout:
                line = raw.decode(errors="replace").strip()
                if scratch:
                    line = line.replace(f"in {scratch}/held", "that neither has learnt")
                    line = line.replace(f"{scratch}/learnt", str(self._photos.labelled_folder))
                if progress := _PROGRESS.fullmatch(line):
                    job.stage, job.done, job.total = progress[1], int(progress[2]), int(progress[3])
                else:
                    lines.append(line)
            status = await command.wait()
        if status:
            errors = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
            ended = "was killed, perhaps for lack of memory" if status < 0 else "has failed"
            raise ConvletError(errors[-1] if errors else f"convlet {arguments[0]} {ended}.")
        return lines


def remove_abandoned_scratch() -> None:
    """Removes the temporary folder of any `convlet watch` that was killed while it taught."""
    with suppress(OSError):  # there is no temporary directory
        staging.remove_abandoned(Path(tempfile.gettempdir()), _SCRATCH_PREFIX)


def _link(labelled: ByState, split: Split, learnt: Path, held: Path) -> None:
    """Lays the photos out as two sets of class folders, without copying them."""
    for state, photos in labelled.items():
        for photo in photos:
            side = held if photo.identity in split.held else learnt
            link = side / names.as_folder(state) / photo.name
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(photo.path)


def _made(folder: Path) -> dict[str, Any]:
    try:
        made = tomllib.loads((folder / FILE_NAME).read_text("utf-8-sig"))["made"]
        return {key: made[key] for key in ("date", "photos") if key in made}
    except (OSError, ValueError, LookupError, TypeError):
        return {}
