"""A camera at an http:// address, which gives one picture for each request or else a stream."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

import httpx2

from convlet_watch.cameras import streams
from convlet_watch.cameras.frame import MAX_BYTES
from convlet_watch.errors import CameraError, CameraTimeout
from convlet_watch.http_client import describe, new_client

_TIMEOUT = 8  # seconds for a whole picture
_STREAM_TYPES = ("multipart/", "video/", "application/vnd.apple.mpegurl", "application/x-mpegurl")


async def pictures(address: str, every: float) -> AsyncGenerator[bytes, None]:
    async with new_client() as client:
        while (picture := await _snapshot(client, address)) is not None:
            yield picture
    async with aclosing(streams.pictures(address, every)) as stream:
        async for picture in stream:
            yield picture


async def _snapshot(client: httpx2.AsyncClient, address: str) -> bytes | None:
    """One picture, or None if the address is that of a stream."""
    try:
        async with asyncio.timeout(_TIMEOUT):
            return await _fetch(client, httpx2.URL(address))
    except TimeoutError:
        raise CameraTimeout(f"It gave no picture within {_TIMEOUT} seconds.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, KeyError, NotImplementedError) as error:
        # The last two are how the library refuses a Digest challenge that it cannot answer.
        raise CameraError(f"It cannot be read: {describe(error)}.") from None


async def _fetch(client: httpx2.AsyncClient, url: httpx2.URL) -> bytes | None:
    """Sends the login only after the camera's challenge, so a Digest password is never exposed."""
    bare = url.copy_with(username=None, password=None)
    async with client.stream("GET", bare, follow_redirects=True) as response:
        if response.is_success:
            kind = response.headers.get("content-type", "").lower()
            return None if kind.startswith(_STREAM_TYPES) else await _body(response)
    status = response.status_code
    if status not in (401, 403):
        raise CameraError(f"It answers with the status {status}.")
    if not url.userinfo:
        raise CameraError("It wants a login. Put USER:PASSWORD@ before the host in its address.")
    if client.auth:
        raise CameraError("It refuses the user name or the password.")
    challenge = response.headers.get("www-authenticate", "").lower()
    if status == 403 and not challenge:  # as a camera that wants Digest answers during a lockout
        raise CameraError("It answers with the status 403, and asks for no login.")
    digest = "digest" in challenge
    client.auth = (httpx2.DigestAuth if digest else httpx2.BasicAuth)(url.username, url.password)
    return await _fetch(client, url)


async def _body(response: httpx2.Response) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > MAX_BYTES:
            raise CameraError(f"It sent over {MAX_BYTES >> 20} MiB for one picture.")
    return bytes(body)
