"""Saves the observations that `choosing.py` picks in a model's inbox, in a background task.

Embeddings are kept only in memory. They are requested from the server again after a start, and when
a new version of the model has another base.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from convlet_service.logs import fields, log
from convlet_watch.config.schema import InboxConfig
from convlet_watch.errors import Unavailable
from convlet_watch.learning.choosing import LabelledEmbeddings, reason_to_ask
from convlet_watch.learning.photos import INBOX, REMOVED, SKIPPED, PhotoStore, StoredPhoto
from convlet_watch.learning.split import Split
from convlet_watch.sensors.updating import Observation
from convlet_watch.server.client import Client, Embedding

_MAX_QUEUED = 64  # observations
_MAX_COMPARED = 200  # of each state's photos, the newest
_BATCH = 4  # small, so that the sensors' requests are not held up
_PAUSE_WHEN_FULL = 60  # seconds between writes, which wear a card out


class Inbox:
    def __init__(
        self, model: str, photos: PhotoStore, client: Client, limits: Callable[[], InboxConfig]
    ) -> None:
        self._model, self._photos, self._client, self._limits = model, photos, client, limits
        self.problem: str | None = None
        self._observations = asyncio.Queue[Observation](_MAX_QUEUED)
        self._embeddings: dict[str, Embedding | None] = {}  # by the photo's identity
        self._sample: Observation | None = None  # from the same version as `_embeddings`
        self._labelled = LabelledEmbeddings.of([])
        self._labelled_from: list[list[StoredPhoto]] = []
        self._resume = 0.0

    def offer(self, observation: Observation) -> None:
        usable = observation.answer.embedding is not None and not observation.answer.blank
        if usable and self._limits().photos and time.monotonic() >= self._resume:
            with suppress(asyncio.QueueFull):
                self._observations.put_nowait(observation)

    async def run(self) -> None:
        while True:
            observation = await self._observations.get()
            try:
                await self._consider(observation)
            except Unavailable:
                pass  # the sensors already report this
            except OSError as error:
                problem = f"The inbox cannot be written: {error.strerror}."
                if problem != self.problem:
                    log.warning(problem, extra=fields(model=self._model))
                self.problem = problem

    async def _consider(self, observation: Observation) -> None:
        if observation.answer.version != self._client.version(self._model):
            return
        await self._follow_version(observation)
        states, asked = await asyncio.to_thread(self._list)
        await self._embed([photo for photos in (*states, asked) for photo in photos])
        if self._client.version(self._model) != observation.answer.version:
            return self._forget()  # some of the embeddings may be the new version's
        if states != self._labelled_from:
            self._labelled = LabelledEmbeddings.of([self._known(photos) for photos in states])
            self._labelled_from = states
        if reason := reason_to_ask(observation, self._labelled, self._known(asked)):
            photo = await asyncio.to_thread(self._keep, observation.photo, reason)
            self._embeddings[photo.identity], self.problem = observation.answer.embedding, None

    async def _follow_version(self, observation: Observation) -> None:
        """Keeps the embeddings across versions if a sample photo's embedding has not changed.

        That is the usual case, since teaching again changes only the last layer.
        """
        sample = self._sample
        if sample and sample.answer.version != observation.answer.version:
            old = sample.answer.embedding
            [new] = await self._client.embed(self._model, [sample.photo])
            if old is None or new is None or old.shape != new.shape or old @ new < 0.999:
                self._forget()
        self._sample = observation

    def _forget(self) -> None:
        self._embeddings, self._labelled, self._labelled_from = {}, LabelledEmbeddings.of([]), []

    def _list(self) -> tuple[list[list[StoredPhoto]], list[StoredPhoto]]:
        """The labelled photos by state, and the photos that were already asked about.

        Photos that are held out from teaching are left out, so that similar ones can be asked
        about.
        """
        held = (Split.read(self._photos.labelled_folder) or Split()).held
        states = [
            [photo for photo in photos if photo.identity not in held][-_MAX_COMPARED:]
            for photos in self._photos.labelled().values()
        ]
        removed = self._photos.at(REMOVED)[-_MAX_COMPARED:]
        return states, self._photos.at(INBOX) + self._photos.at(SKIPPED) + removed

    async def _embed(self, photos: list[StoredPhoto]) -> None:
        """Afterwards there is an entry for each of these photos, and for no other."""
        missing = [photo for photo in photos if photo.identity not in self._embeddings]
        for start in range(0, len(missing), _BATCH):
            batch = missing[start : start + _BATCH]
            try:
                files = await asyncio.to_thread(_read, batch)
            except FileNotFoundError:
                raise Unavailable("A photo has just been moved.") from None
            found = await self._client.embed(self._model, files)
            self._embeddings.update(zip((photo.identity for photo in batch), found, strict=True))
        self._embeddings = {photo.identity: self._embeddings[photo.identity] for photo in photos}

    def _known(self, photos: list[StoredPhoto]) -> list[Embedding]:
        found = (self._embeddings[photo.identity] for photo in photos)
        return [embedding for embedding in found if embedding is not None]

    def _keep(self, jpeg: bytes, reason: str) -> StoredPhoto:
        limits = self._limits()
        max_bytes = limits.megabytes * 1e6
        if len(jpeg) > max_bytes:
            raise OSError(0, "one photo is larger than inbox.megabytes")
        if self._photos.trim_inbox(max(limits.photos - 1, 0), max_bytes - len(jpeg)):
            self._resume = time.monotonic() + _PAUSE_WHEN_FULL
        return self._photos.add(INBOX, jpeg, reason)


def _read(photos: list[StoredPhoto]) -> list[bytes]:
    return [photo.path.read_bytes() for photo in photos]
