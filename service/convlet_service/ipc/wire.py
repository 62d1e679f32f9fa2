"""The wire format between the front end and its children, and the child's side of the socket.

A packet is two lengths, a message and a payload. The payload is separate so that an upload is not
copied. File descriptors may be attached. The front end pickles its messages. A child may have been
taken over by a malicious file, so it sends a class name and JSON instead.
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


class Packet(NamedTuple):
    message: Any
    payload: bytes | bytearray | memoryview = b""
    descriptors: Sequence[int] = ()


class FrontEndConnection:
    """A child's connection to the front end.

    Creating it also configures this process: it will die with its parent, be killed first when
    memory runs out, return freed memory to the system, and ignore SIGINT and SIGTERM.
    """

    def __init__(self) -> None:
        system.become_expendable()
        system.return_freed_memory()
        for stop in (signal.SIGINT, signal.SIGTERM):  # they reach the whole process group
            signal.signal(stop, signal.SIG_IGN)
        self._socket = socket.socket(fileno=int(sys.argv[1]))
        os.set_inheritable(self._socket.fileno(), False)

    def packets(self) -> Iterator[Packet]:
        """Yields packets until the front end closes the socket."""
        with suppress(EOFError, ConnectionError):
            while True:
                yield self._receive()

    def send(self, packet: Packet) -> None:
        message = packet.message
        text = f"{type(message).__name__} {json.dumps(message, default=vars)}".encode()
        data = b"".join([LENGTHS.pack(len(text), len(packet.payload)), text, packet.payload])
        with suppress(ConnectionError):  # `packets` ends next
            if packet.descriptors:
                data = data[socket.send_fds(self._socket, [data], packet.descriptors) :]
            self._socket.sendall(data)

    def _receive(self) -> Packet:
        lengths, descriptors, _, _ = socket.recv_fds(self._socket, LENGTHS.size, MAX_DESCRIPTORS)
        lengths += self._read(LENGTHS.size - len(lengths))
        message, payload = map(self._read, LENGTHS.unpack(lengths))
        return Packet(pickle.loads(message), payload, descriptors)

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:  # a second round only after a signal
            if not (more := self._socket.recv(size - len(data), socket.MSG_WAITALL)):
                raise EOFError
            data += more
        return data
