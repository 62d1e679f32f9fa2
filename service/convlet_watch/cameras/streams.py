"""RTSP, MJPEG, V4L2 and video files, each read by a process that may crash or hang without harm."""

import asyncio
import json
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncGenerator

from convlet_watch.cameras.frame import MAX_BYTES
from convlet_watch.errors import CameraError, CameraTimeout
from convlet_watch.processes import child

_TIMEOUT = 15  # seconds: time to connect, and then to wait for a keyframe


async def pictures(source: str, every: float) -> AsyncGenerator[bytes, None]:
    """Yields JPEGs from a decoder process. `decoder.py` describes the messages."""
    try:
        async with child("convlet_watch.cameras.decoder", stdin=PIPE, stdout=PIPE) as decoder:
            assert decoder.stdin
            # Not as arguments, where every user of the machine could read the password.
            decoder.stdin.write(json.dumps({"source": source, "every": every}).encode() + b"\n")
            while True:
                decoder.stdin.write(b"\n")
                async with asyncio.timeout(_TIMEOUT):
                    picture = await _receive(decoder)
                yield picture
    except TimeoutError:
        raise CameraTimeout(f"Its stream gave no picture within {_TIMEOUT} seconds.") from None
    except (OSError, EOFError, ValueError, KeyError):
        raise CameraError("The decoder of its stream has ended.") from None


async def _receive(decoder: Process) -> bytes:
    assert decoder.stdout
    header = json.loads(await decoder.stdout.readline())
    if "error" in header:
        kind = CameraTimeout if header["timed_out"] else CameraError
        raise kind(f"Its stream cannot be read: {header['error']}.")
    return await decoder.stdout.readexactly(min(header["bytes"], MAX_BYTES))
