"""The process that reads one stream, with FFmpeg's libraries.

Standard input has a line of JSON with `source` and `every`, and then an empty line for each
picture that is wanted. Each answer is a line of JSON: `bytes`, and that many of JPEG after it,
or `error` and `timed_out`, after which the process ends.

One thread receives packets as fast as they come, and keeps those since the last keyframe.
They are decoded only when a picture is wanted, and only as many as it depends on.
"""

import io
import json
import math
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, NoReturn

import av

_TIMEOUT = 8  # seconds of silence
_FRESH_SECONDS = 0.5  # seconds for which a keyframe is as good as the newest frame
_MAX_BYTES = 32 << 20  # of packets waiting to be decoded

Packet = Any  # av.Packet, which is generic in only some versions

_stdout_lock = threading.Lock()


class Packets:
    """The packets that have not been decoded yet, and that the newest picture depends on."""

    def __init__(self, every: float) -> None:
        self._every = every
        self._changed = threading.Condition()
        self._waiting: list[Packet] = []
        self._bytes = 0
        self._in_sync = False  # whether no packet has been lost since the last keyframe
        self._keyframe_time = -math.inf
        self._keyframe_interval = math.inf
        self._keyframe_taken = False

    def add(self, packet: Packet) -> None:
        with self._changed:
            if packet.is_keyframe:
                now = time.monotonic()
                self._keyframe_interval, self._keyframe_time = now - self._keyframe_time, now
                self._waiting, self._bytes = [], 0
                self._in_sync, self._keyframe_taken = True, False
            self._bytes += packet.size
            if packet.is_corrupt or self._bytes > _MAX_BYTES:
                self._waiting, self._in_sync = [], False
            if self._in_sync:
                self._waiting.append(packet)
                self._changed.notify()

    def take(self) -> tuple[list[Packet], bool]:
        """Waits for packets. Also says whether they are a keyframe alone, with none to follow."""
        with self._changed:
            self._changed.wait_for(self._ready)
            if self._keyframes_suffice() and not self._keyframe_taken:
                self._keyframe_taken = True
                return self._waiting[:1], True
            taken, self._waiting, self._bytes = self._waiting, [], 0
            self._keyframe_taken = True
            return taken, False

    def _ready(self) -> bool:
        if not self._waiting or not self._keyframes_suffice():
            return bool(self._waiting)
        return not self._keyframe_taken and time.monotonic() - self._keyframe_time < _FRESH_SECONDS

    def _keyframes_suffice(self) -> bool:
        """Whether keyframes come about as often as pictures are wanted, and none is overdue."""
        late = time.monotonic() - self._keyframe_time - _FRESH_SECONDS
        return max(self._keyframe_interval, late) <= 1.2 * self._every


def main() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    packets = Packets(request["every"])
    threading.Thread(target=_receive, args=(request["source"], packets), daemon=True).start()
    for _ in sys.stdin.buffer:
        while not (picture := _newest_picture(*packets.take())):
            pass
        _answer({"bytes": len(picture)}, picture)


def _receive(source: str, packets: Packets) -> NoReturn:
    try:
        for packet in _looped(source) if os.path.isfile(source) else _demuxed(source):
            packets.add(packet)
        cause, timed_out = "it has ended", False
    except av.FFmpegError as error:  # its full text would reveal the address
        timed_out = isinstance(error, av.error.ExitError | TimeoutError)
        cause = "it has fallen silent" if timed_out else str(error.strerror)
    except IndexError:
        cause, timed_out = "it has no video", False
    _answer({"error": cause, "timed_out": timed_out})
    os._exit(1)


def _demuxed(source: str) -> Iterator[Packet]:
    # Over UDP, lost packets smear the picture. And by default FFmpeg studies a stream for
    # seconds, decoding it, before it gives the first packet.
    options = {"rtsp_transport": "tcp", "allowed_media_types": "video"}
    if not os.path.isfile(source):
        options |= {"analyzeduration": "1", "fpsprobesize": "0"}
    kind = "v4l2" if source.startswith("/dev/") and not os.path.isfile(source) else None
    with av.open(source, format=kind, options=options, timeout=_TIMEOUT) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_count = 1
        yield from (packet for packet in container.demux(stream) if packet.size)
        time.sleep(_FRESH_SECONDS)  # the last packets need their stream open while they are decoded


def _looped(path: str) -> Iterator[Packet]:
    """A file's packets at its own speed, in a loop."""
    while True:
        due = time.monotonic()
        for packet in _demuxed(path):
            yield packet
            due += float(packet.duration * packet.time_base) if packet.duration else 1 / 25
            time.sleep(max(due - time.monotonic(), 0))


def _newest_picture(packets: list[Packet], alone: bool) -> bytes | None:
    """Decodes the packets, and returns the last frame as a JPEG, or None if it is damaged."""
    codec = packets[0].stream.codec_context
    if codec.name == "mjpeg":
        return bytes(packets[-1])
    if packets[0].is_keyframe:
        codec.flush_buffers()  # drops frames from before the packets that were skipped
    newest = None
    try:
        for packet in [*packets, None] if alone else packets:  # None drains the decoder
            for frame in codec.decode(packet):
                newest = frame
    except av.FFmpegError:
        return None
    finally:
        if alone:
            codec.flush_buffers()
    if newest is None or newest.is_corrupt:
        return None
    file = io.BytesIO()
    newest.to_image().rotate(newest.rotation, expand=True).save(file, "JPEG", quality=92)
    return file.getvalue()


def _answer(header: dict[str, object], body: bytes = b"") -> None:
    with _stdout_lock:
        sys.stdout.buffer.write(json.dumps(header).encode() + b"\n" + body)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
