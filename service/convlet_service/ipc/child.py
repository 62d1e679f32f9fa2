"""The front's end of a child process.

Children start as `python -m`, since `multiprocessing` would import the web framework in each.
"""

import asyncio
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable

from convlet_service.ipc.wire import LENGTHS, Frame
from convlet_service.system import MIB


class ChildLost(Exception):
    """The process has ended. `innocent` means that it had not even read the frame."""

    def __init__(self, innocent: bool) -> None:
        self.innocent = innocent


class Child:
    def __init__(self, module: str, on_exit: Callable[[], None] = lambda: None) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        self.pid = self._process.pid
        self.alive, self._on_exit = True, on_exit
        self._reply: asyncio.Future[Frame | ChildLost] | None = None
        self._received = bytearray()
        self._descriptors: list[int] = []
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, MIB)
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._socket, self._read)

    async def call(self, frame: Frame) -> Frame:
        """One call at a time. After a cancelled one, the child can only be stopped."""
        self._reply = self._loop.create_future()
        try:
            head = frame.head()
            if frame.descriptors:
                sent = socket.send_fds(self._socket, [head], frame.descriptors)
            else:
                sent = self._socket.sendmsg([head, frame.payload])
            for part in (head, frame.payload):
                if sent < len(part):
                    await self._loop.sock_sendall(self._socket, memoryview(part)[sent:])
                sent = max(0, sent - len(part))
            reply = await self._reply
        except ConnectionError:
            raise ChildLost(innocent=True) from None
        finally:
            self._reply = None
        if isinstance(reply, ChildLost):
            raise ChildLost(reply.innocent)
        return reply

    async def stop(self) -> str:
        """Kills the process if it still lives, and says how it ended."""
        self._loop.remove_reader(self._socket)
        self._socket.close()
        self._process.kill()
        for descriptor in self._descriptors:
            os.close(descriptor)
        self._descriptors = []
        status = await asyncio.to_thread(self._process.wait)
        return f"exit status {status}" if status >= 0 else f"signal: {signal.strsignal(-status)}"

    def _read(self) -> None:
        try:
            data, descriptors, _, _ = socket.recv_fds(self._socket, 1 << 16, 1)
        except BlockingIOError:
            return
        except ConnectionError:  # the kernel's way to say that the peer left data unread
            return self._ended(innocent=True)
        if not data:
            return self._ended(innocent=False)
        self._received += data
        self._descriptors += descriptors
        if len(self._received) >= LENGTHS.size:
            message, payload = LENGTHS.unpack_from(self._received)
            if len(self._received) >= LENGTHS.size + message + payload:
                self._deliver(LENGTHS.size + message)

    def _deliver(self, head: int) -> None:
        if self._reply and not self._reply.done():
            message = pickle.loads(self._received[LENGTHS.size : head])
            del self._received[:head]
            self._reply.set_result(Frame(message, self._received, self._descriptors))
            self._received, self._descriptors = bytearray(), []

    def _ended(self, innocent: bool) -> None:
        self._loop.remove_reader(self._socket)
        if self._reply and not self._reply.done():
            self._reply.set_result(ChildLost(innocent))
        self.alive = False
        self._on_exit()
