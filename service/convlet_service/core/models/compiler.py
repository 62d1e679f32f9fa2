"""Downloads and compiles models in child processes, few enough at once for a small board."""

import asyncio
import os
import re

from convlet.errors import ConvletError
from convlet.loading.info import ModelInfo
from convlet.loading.options import LoadOptions
from convlet_service.errors import RequestError
from convlet_service.ipc.child import Child, ChildLost
from convlet_service.ipc.messages import (
    Compile,
    Compiled,
    Download,
    Downloaded,
    Failed,
    NeedsDownload,
)
from convlet_service.ipc.wire import Packet

_DOWNLOADS = 2  # at once
_DOWNLOAD_SECONDS = 3600
# The variables that the Hugging Face client reads. They are sent in a message, since a worker could
# read another child's environment.
_NETWORK = re.compile(r"HF_\w+|HUGGING_?FACE_\w+|(?i:\w+_proxy)|SSL_CERT_\w+|\w+_CA_BUNDLE|NETRC")


class Compiler:
    """One model compiles at a time. Downloads, which need little memory, go on meanwhile."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._compiling = asyncio.Lock()
        self._downloading = asyncio.Semaphore(_DOWNLOADS)

    async def compile(self, name: str, options: LoadOptions) -> tuple[ModelInfo, int]:
        """Returns the model's description and its plan's descriptor, for the caller to close."""
        network = None
        while True:
            async with self._compiling:
                if compiled := await _ask(Compile(name, options, network), self._timeout):
                    return compiled
            network = {key: value for key, value in os.environ.items() if _NETWORK.fullmatch(key)}
            async with self._downloading:
                await _ask(Download(name, options, network), _DOWNLOAD_SECONDS)


async def _ask(order: Compile | Download, seconds: float) -> tuple[ModelInfo, int] | None:
    """Runs one order in a new child. Returns None after a download, or if one is needed."""
    expected: list[type] = [Downloaded] if isinstance(order, Download) else [Compiled]
    expected += [Failed, NeedsDownload] if order.network is None else [Failed]
    child = Child("convlet_service.children.compiler")
    try:
        child.send(Packet(order))
        async with asyncio.timeout(seconds):
            reply, _ = await child.receive(*expected)
        if isinstance(reply, Failed):
            raise RequestError(reply.code, reply.message)
        if not isinstance(reply, Compiled):
            return None
        await child.stop_process()  # first, so that a cancellation cannot lose the descriptor
        return reply.info, child.take_descriptor()
    except ChildLost as lost:
        cause = f"the process that loads the model {lost.what} ({await child.stop()})"
        raise ConvletError(f"{cause}. It may have run out of memory.") from None
    except TimeoutError:
        if isinstance(order, Download):
            raise ConvletError(f"the download did not end within {seconds:g} s.") from None
        advice = "If this machine needs longer, raise CONVLET_COMPILE_TIMEOUT."
        raise ConvletError(f"compiling did not end within {seconds:g} s. {advice}") from None
    finally:
        await child.stop()
