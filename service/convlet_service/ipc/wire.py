"""How the front talks to its child processes, and the child's end of it.

A frame is two lengths, a pickled message and a payload, which is kept out of the pickle so that
an upload is not copied. File descriptors may ride on the lengths. The front sends one frame and
the child answers with one.
"""

import os
import pickle
import signal
import socket
import struct
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from convlet_service import system

LENGTHS = struct.Struct("QQ")


class Frame(NamedTuple):
    message: Any
    payload: bytes | bytearray = b""
    descriptors: Sequence[int] = ()

    def head(self) -> bytes:
        pickled = pickle.dumps(self.message, pickle.HIGHEST_PROTOCOL)
        return LENGTHS.pack(len(pickled), len(self.payload)) + pickled


def answer_frames(answer: Callable[[Frame], Frame]) -> None:
    """A child's main loop. It ends when the front closes the socket."""
    system.become_expendable()
    system.return_freed_memory()
    for stop in (signal.SIGINT, signal.SIGTERM):  # sent to the whole group, but the front drains
        signal.signal(stop, signal.SIG_IGN)
    with socket.socket(fileno=int(sys.argv[1])) as front, suppress(EOFError, ConnectionError):
        os.set_inheritable(front.fileno(), False)
        while True:
            _send(front, answer(_receive(front)))


def _receive(front: socket.socket) -> Frame:
    lengths, descriptors, _, _ = socket.recv_fds(front, LENGTHS.size, 1)
    lengths += _read(front, LENGTHS.size - len(lengths))
    message, payload = (_read(front, size) for size in LENGTHS.unpack(lengths))
    return Frame(pickle.loads(message), payload, descriptors)


def _read(front: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:  # a second round only after a signal
        if not (more := front.recv(size - len(data), socket.MSG_WAITALL)):
            raise EOFError
        data += more
    return data


def _send(front: socket.socket, frame: Frame) -> None:
    head = frame.head()
    sent = socket.send_fds(front, [head], frame.descriptors) if frame.descriptors else 0
    for part in (head[sent:], frame.payload):
        if part:
            front.sendall(part)
