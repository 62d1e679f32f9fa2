"""The front end's side of the socket to a child. Nothing that a child sends is trusted."""

import asyncio
import os
import pickle
import socket
from array import array
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from convlet_service.ipc.process import Process
from convlet_service.ipc.wire import LENGTHS, Packet, Payload
from convlet_service.system import MIB

_MAX_MESSAGE = 16 * MIB  # the longest hold a label for each of a model's classes
_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


class ChildLost(Exception):
    """The child has ended or broken the protocol.

    `left_unread` means that it died without reading the last packet, which is then not to blame.
    """

    def __init__(self, what: str = "ended", left_unread: bool = False) -> None:
        super().__init__(what)
        self.what, self.left_unread = what, left_unread


class Child:
    def __init__(
        self, module: str, max_payload: int = 0, on_exit: Callable[[], None] = lambda: None
    ) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = Process(module, theirs.fileno())
        self.pid = self._process.pid
        self.lost: ChildLost | None = None
        self._max_payload, self._on_exit = max_payload, on_exit
        self._outbox: deque[tuple[list[memoryview], Sequence[int]]] = deque()
        self._left_unread = False
        self._received = bytearray()
        self._descriptors: list[int] = []
        self._arrived = asyncio.Event()
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, MIB)
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._socket, self._read)

    def send(self, packet: Packet) -> None:
        """Never waits and never fails. If the child has gone, `receive` says so."""
        message = pickle.dumps(packet.message, pickle.HIGHEST_PROTOCOL)
        head = LENGTHS.pack(len(message), len(packet.payload)) + message
        self._outbox.append(([memoryview(head), memoryview(packet.payload)], packet.descriptors))
        if len(self._outbox) == 1 and not self._flush():
            self._loop.add_writer(self._socket, self._write)

    async def receive(self, *expected: type) -> tuple[Any, Payload]:
        """The next message, which must be one of these dataclasses, and its payload."""
        while not (packet := self._next_packet()):
            if self.lost:
                raise ChildLost(self.lost.what, self.lost.left_unread)
            self._arrived.clear()
            await self._arrived.wait()
        name, _, text = packet[0].partition(b" ")
        for kind in expected:
            if kind.__name__.encode() == name:
                try:
                    return _adapter(kind).validate_json(text, strict=True), packet[1]
                except ValidationError:
                    raise ChildLost(f"sent a malformed {kind.__name__} message") from None
        raise ChildLost("sent an unexpected message")

    def take_descriptor(self) -> int:
        """The file descriptor that came with the last message."""
        if not self._descriptors:
            raise ChildLost("sent no file")
        return self._descriptors.pop()

    async def stop_process(self) -> str:
        return await self._process.stop()

    async def stop(self) -> str:
        """Kills the process if it still lives, and says how it ended. May be called again."""
        if self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
            self._socket.close()
        while self._descriptors:
            os.close(self._descriptors.pop())
        return await self.stop_process()

    def _write(self) -> None:
        if self._flush():
            self._loop.remove_writer(self._socket)

    def _flush(self) -> bool:
        """Sends what the socket will take, and returns whether the outbox is now empty."""
        while self._outbox:
            parts, descriptors = self._outbox[0]
            rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", descriptors))
            try:
                sent = self._socket.sendmsg(parts, [rights] if descriptors else [])
            except BlockingIOError:
                return False
            except OSError as error:
                self._left_unread = True
                self._outbox.clear()
                if not isinstance(error, ConnectionError):  # `_read` will notice that
                    self._lose(f"could not be reached: {error}")
                return True
            head, payload = parts
            if sent < len(head) + len(payload):
                self._outbox[0] = [head[sent:], payload[max(0, sent - len(head)) :]], ()
                return False
            self._outbox.popleft()
        return True

    def _read(self) -> None:
        try:
            data, descriptors, _, _ = socket.recv_fds(self._socket, 1 << 16, 1)
        except BlockingIOError:
            return
        except OSError:  # the kernel's way to say that the peer left data unread
            self._left_unread = True
            return self._lose("ended")
        self._received += data
        self._descriptors += descriptors
        self._arrived.set()
        if not data:
            self._lose("ended")
        elif len(self._descriptors) > 1 or self._has_too_much():
            self._received.clear()
            self._lose("sent too much")

    def _has_too_much(self) -> bool:
        """A worker can have two replies outstanding at most: its job's, and the next job's."""
        return len(self._received) > 2 * (_MAX_MESSAGE + self._max_payload)

    def _next_packet(self) -> tuple[bytearray, Payload] | None:
        if len(self._received) < LENGTHS.size:
            return None
        message_size, payload_size = LENGTHS.unpack_from(self._received)
        if message_size > _MAX_MESSAGE or payload_size > self._max_payload:
            raise ChildLost("sent too much")
        start = LENGTHS.size + message_size
        if len(self._received) < start + payload_size:
            return None
        packet, self._received = self._received, self._received[start + payload_size :]
        message = packet[LENGTHS.size : start]
        del packet[start + payload_size :], packet[:start]  # so that a large payload is not copied
        return message, packet

    def _lose(self, what: str) -> None:
        self._loop.remove_reader(self._socket)
        self.lost = ChildLost(what, left_unread=self._left_unread and what == "ended")
        self._arrived.set()
        self._on_exit()
