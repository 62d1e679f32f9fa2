"""The server's HTTP API, as far as it is used here."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import httpx2
import numpy as np
from numpy.typing import NDArray

from convlet_service.logs import log
from convlet_watch import names
from convlet_watch.errors import Unavailable
from convlet_watch.http_client import describe, new_client

Embedding = NDArray[np.float32]  # of length 1

MAX_BATCH = 64  # the server's default
_POLL_SECONDS = 1
_TIMEOUTS = {"GET": 8, "POST": 15}  # seconds
_WHOLE_IMAGE = "0,0,1000000,1000000"


@dataclass(frozen=True)
class Answer:
    label: str
    score: float
    blank: bool
    embedding: Embedding | None
    version: str  # of the model


class Client:
    def __init__(self) -> None:
        self.address: str | None = None
        self.key: str | None = None  # for an address without a login
        self.problem: str | None = "The server is starting."
        self._models: dict[str, dict[str, Any]] = {}
        self._without_embeddings: set[str] = set()  # versions
        self._http = new_client()

    async def follow_models(self) -> None:
        """Keeps `problem` and `version` up to date, for ever."""
        while True:
            await self.refresh()
            await asyncio.sleep(_POLL_SECONDS)

    async def refresh(self) -> None:
        try:
            models = (await self._request("GET", "models"))["models"]
            self._models, self.problem = {model["id"]: model for model in models}, None
        except Unavailable as error:
            if self.address and str(error) != self.problem:
                log.warning(str(error))
            self.problem = str(error)

    def version(self, model: str) -> str:
        """The model's current version. Raises `Unavailable` unless it is being served."""
        if self.problem:
            raise Unavailable(self.problem)
        found = self._models.get(names.as_folder(model))
        if not found:
            raise Unavailable("It has no model yet.")
        if found["state"] != "ready":
            raise Unavailable(found["error"] or "Its model is loading.")
        return str(found["version"])

    async def classify(self, model: str, photos: Sequence[bytes], cut: bool) -> list[Answer]:
        """Classifies the photos. With `cut`, they are crops already, so the model's crop is off."""
        version = self.version(model)
        embed = version not in self._without_embeddings
        query: dict[str, Any] = {"top_k": 1} | ({"crop": _WHOLE_IMAGE} if cut else {})
        try:
            reply = await self._send("classify/batch", model, photos, query | {"embedding": embed})
        except _Refused as refusal:
            if not embed or refusal.code != "not_ready":  # the code for a model without features
                raise
            reply = await self._send("classify/batch", model, photos, query)
            self._without_embeddings.add(version)
        return [_answer(result, reply["version"]) for result in reply["results"]]

    async def embed(self, model: str, photos: Sequence[bytes]) -> list[Embedding | None]:
        """Each photo's embedding, or None for one that the server cannot read."""
        reply = await self._send("embed/batch", model, photos, {})
        return [_embedding(result) for result in reply["results"]]

    async def _send(
        self, route: str, model: str, photos: Sequence[bytes], query: dict[str, Any]
    ) -> Any:
        files = [("image", ("photo", photo)) for photo in photos]
        query = query | {"model": names.as_folder(model)}
        return await self._request("POST", route, params=query, files=files)

    async def _request(self, method: str, route: str, **request: Any) -> Any:
        if not self.address:
            raise Unavailable("The server is starting.")
        headers = {b"authorization": os.fsencode(f"Bearer {self.key}")} if self.key else {}
        url = f"{self.address.rstrip('/')}/{route}"
        try:
            async with asyncio.timeout(_TIMEOUTS[method]):
                response = await self._http.request(method, url, headers=headers, **request)
        except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
            raise Unavailable(f"The server does not answer: {describe(error)}.") from None
        try:
            reply = response.json()
            if not response.is_success:
                raise _Refused(f"The server refuses: {reply['error']}", reply["code"])
            if {"models", "results"} & reply.keys():
                return reply
        except (ValueError, LookupError, TypeError, AttributeError):
            pass
        raise Unavailable(f"The server's answer is not Convlet's (status {response.status_code}).")


class _Refused(Unavailable):
    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.code = code


def _answer(result: dict[str, Any], version: str) -> Answer:
    if "error" in result:
        raise Unavailable(f"The server refuses: {result['error']}")
    best = result["predictions"][0]
    label = names.from_folder(best["label"])
    return Answer(label, best["score"], result.get("blank", False), _embedding(result), version)


def _embedding(result: dict[str, Any]) -> Embedding | None:
    return np.array(result["embedding"], np.float32) if "embedding" in result else None
