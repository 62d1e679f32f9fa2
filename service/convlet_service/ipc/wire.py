"""How the front talks to its child processes, and the child's end of it.

A frame is two lengths, a message and a payload, which is kept apart so that an upload is not
copied. File descriptors may ride on the lengths. The front's messages are pickled. A child may
have been taken over by a file that it parsed, so its messages are a class's name and JSON.
"""

import json
import os
import pickle
import signal
import socket
import struct
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from convlet_service import system

LENGTHS = struct.Struct("QQ")
MAX_DESCRIPTORS = 2
Payload = bytearray


class Frame(NamedTuple):
    message: Any
    payload: bytes | bytearray | memoryview = b""
    descriptors: Sequence[int] = ()


class Front:
    """A child's connection to the front. Making it turns this process into a good child."""

    def __init__(self) -> None:
        system.become_expendable()
        system.return_freed_memory()
        for stop in (signal.SIGINT, signal.SIGTERM):  # sent to the group, but the front drains
            signal.signal(stop, signal.SIG_IGN)
        self._socket = socket.socket(fileno=int(sys.argv[1]))
        os.set_inheritable(self._socket.fileno(), False)

    def frames(self) -> Iterator[Frame]:
        """Until the front closes the socket."""
        with suppress(EOFError, ConnectionError):
            while True:
                yield self._receive()

    def send(self, frame: Frame) -> None:
        text = f"{type(frame.message).__name__} {json.dumps(frame.message, default=vars)}".encode()
        data = b"".join([LENGTHS.pack(len(text), len(frame.payload)), text, frame.payload])
        with suppress(ConnectionError):  # `frames` ends next
            if frame.descriptors:
                data = data[socket.send_fds(self._socket, [data], frame.descriptors) :]
            self._socket.sendall(data)

    def _receive(self) -> Frame:
        lengths, descriptors, _, _ = socket.recv_fds(self._socket, LENGTHS.size, MAX_DESCRIPTORS)
        lengths += self._read(LENGTHS.size - len(lengths))
        message, payload = map(self._read, LENGTHS.unpack(lengths))
        return Frame(pickle.loads(message), payload, descriptors)

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:  # a second round only after a signal
            if not (more := self._socket.recv(size - len(data), socket.MSG_WAITALL)):
                raise EOFError
            data += more
        return data
