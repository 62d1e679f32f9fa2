"""Takes frames from a source at a fixed interval, and reconnects after any failure."""

import asyncio
import os
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from pathlib import Path

from convlet_service.logs import fields, log
from convlet_watch.cameras import snapshots, stills, streams
from convlet_watch.cameras.frame import Frame
from convlet_watch.config.schema import WEB_SCHEMES, CameraConfig, scheme_of
from convlet_watch.errors import CameraError, CameraTimeout
from convlet_watch.processes import back_off


class Camera:
    def __init__(self, name: str, config: CameraConfig, folder: Path) -> None:
        """Paths are relative to `folder`."""
        self.name, self.config, self._folder = name, config, folder
        self.frame: Frame | None = None  # the newest, and None while the camera is offline
        self.problem: str | None = "Connecting."
        self.frames = self.failures = 0

    async def run(
        self, on_frame: Callable[[Frame], Awaitable[None]], on_offline: Callable[[], None]
    ) -> None:
        pauses = back_off()
        while True:
            frames_before = self.frames
            try:
                await self._follow(on_frame)
            except CameraError as error:
                self.failures += 1
                was_working = self.frames > frames_before
                pauses = back_off() if was_working else pauses
                # One quick failure is common on Wi-Fi, so it leaves the sensors available.
                if not was_working or isinstance(error, CameraTimeout):
                    self._mark_offline(str(error))
                    on_offline()
            except Exception:  # a bug here must not leave stale states on show
                self._mark_offline("It has failed unexpectedly.")
                on_offline()
                raise
            await asyncio.sleep(next(pauses))

    async def _follow(self, on_frame: Callable[[Frame], Awaitable[None]]) -> None:
        """Asks the source for each picture only when it is due, so there is never a backlog."""
        async with aclosing(self._pictures()) as pictures:
            due = time.monotonic()
            async for picture in pictures:
                self.frame = await asyncio.to_thread(Frame, picture)
                self.frames += 1
                if self.problem:
                    self.problem = None
                    log.info("A camera is on.", extra=fields(camera=self.name))
                await on_frame(self.frame)
                due = max(due + self.config.every, time.monotonic())
                await asyncio.sleep(due - time.monotonic())

    def _pictures(self) -> AsyncGenerator[bytes, None]:
        source, every = self.config.source, self.config.every
        if scheme_of(source) in WEB_SCHEMES:
            return snapshots.pictures(source, every)
        if scheme_of(source):
            return streams.pictures(source, every)
        path = self._folder / Path(source).expanduser()
        if not os.path.exists(path):
            raise CameraError(f"There is no file or folder at {path}.")
        return (
            stills.pictures(path)
            if stills.is_photo_source(path)
            else streams.pictures(str(path), every)
        )

    def _mark_offline(self, problem: str) -> None:
        if problem != self.problem:
            log.warning(f"A camera is away. {problem}", extra=fields(camera=self.name))
        self.frame, self.problem = None, problem
