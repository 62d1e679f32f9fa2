"""Cameras on loopback: snapshots and MJPEG over HTTP, and H.264 through a real RTSP server."""

import base64
import hashlib
import io
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self
from urllib.request import parse_http_list, parse_keqv_list

import av
import numpy as np
from PIL import Image

from tests.deploy.tools import free_port, listens, need
from tests.service.harness import wait_for

USER, PASSWORD = "admin", "s3cret/p@ss#1"
LOGIN = "admin:s3cret%2Fp%40ss%231"  # as an address has them
SIZE, LEFT, RIGHT = (640, 360), [40, 100, 160, 160], [400, 100, 160, 160]


def scene(left="red", right="blue", size=SIZE, noise=0, seed=0) -> bytes:
    """A yard with two coloured things in it, at LEFT and RIGHT. Its texture is always the same."""
    picture = Image.new("RGB", SIZE, "gray")
    for (x, y, width, height), colour in (LEFT, left), (RIGHT, right):
        picture.paste(colour, (x, y, x + width, y + height))
    texture = np.random.default_rng(0).uniform(0.6, 1, (18, 32, 1)).repeat(20, 0).repeat(20, 1)
    grain = np.random.default_rng(seed).normal(0, noise, (*SIZE[::-1], 3))
    pixels = (np.asarray(picture) * texture + grain).clip(0, 255).astype(np.uint8)
    return jpeg(Image.fromarray(pixels).resize(size))


def jpeg(picture: Image.Image, **options: Any) -> bytes:
    file = io.BytesIO()
    picture.save(file, "JPEG", **{"quality": 85} | options)
    return file.getvalue()


class WebCamera:
    """Serves /snapshot and /mjpeg. With /basic or /digest before either, it wants that login."""

    def __init__(self, picture: bytes | Callable[[], bytes] = b"") -> None:
        self.picture = picture or scene()
        self.hanging = False
        self.port = 0
        self.logins: list[str] = []
        self._connections: set[socket.socket] = set()

    def url(self, path: str = "snapshot", login: str = "") -> str:
        return f"http://{login}{'@' * bool(login)}127.0.0.1:{self.port}/{path}"

    def take(self) -> bytes:
        while self.hanging:
            time.sleep(0.05)
        return self.picture() if callable(self.picture) else self.picture

    def __enter__(self) -> Self:
        self._server: Any = ThreadingHTTPServer(("127.0.0.1", self.port), _Handler)
        self._server.camera, self.port = self, self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.hanging = False


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.camera = self.server.camera
        self.camera._connections.add(self.connection)
        with suppress(OSError):
            super().handle()
        self.camera._connections.discard(self.connection)

    def do_GET(self):
        scheme, login = self.path.split("/")[1], self.headers.get("authorization", "")
        if scheme == "locked":
            self.camera.logins.append(f"{scheme} {login.partition(' ')[0]}")
            return self._head(403, {"Content-Length": 0})
        if scheme in ("basic", "digest"):
            self.camera.logins.append(f"{scheme} {login.partition(' ')[0]}")
            if not self._accepts(scheme, login):
                more = ', nonce="n", qop="auth", algorithm=MD5' * (scheme == "digest")
                challenge = f'{scheme.capitalize()} realm="camera"{more}'
                return self._head(401, {"WWW-Authenticate": challenge, "Content-Length": 0})
        if "mjpeg" not in self.path:
            picture = self.camera.take()
            self._head(200, {"Content-Type": "image/jpeg", "Content-Length": len(picture)})
            return self.wfile.write(picture)
        self._head(200, {"Content-Type": "multipart/x-mixed-replace; boundary=frame"})
        while picture := self.camera.take():
            head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(picture)}\r\n\r\n"
            self.wfile.write(head.encode() + picture + b"\r\n")
            time.sleep(0.2)

    def _accepts(self, scheme, login):
        if scheme == "basic":
            return login == "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        if not login.startswith("Digest "):
            return False
        given = parse_keqv_list(parse_http_list(login.removeprefix("Digest ")))
        secret, request = _md5(USER, "camera", PASSWORD), _md5("GET", self.path)
        return given["response"] == _md5(secret, "n", given["nc"], given["cnonce"], "auth", request)

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *arguments):
        pass


def _md5(*parts):
    return hashlib.md5(":".join(parts).encode()).hexdigest()


class RtspServer:
    """MediaMTX. Reading needs the login, and publishing does not."""

    def __init__(self, folder: Path) -> None:
        need("mediamtx")
        self.port, self._file = free_port(), folder / "mediamtx.yml"
        off = "".join(f"{protocol}: no\n" for protocol in ("rtmp", "hls", "webrtc", "srt"))
        self._file.write_text(
            f"{off}logLevel: error\nrtspAddress: 127.0.0.1:{self.port}\nrtspTransports: [tcp]\n"
            "paths: {all_others: }\nauthInternalUsers:\n"
            "- {user: any, permissions: [{action: publish}]}\n"
            f"- {{user: {USER}, pass: 's3cret@1', permissions: [{{action: read}}]}}\n"
        )
        self.url = f"rtsp://{USER}:s3cret%401@127.0.0.1:{self.port}/yard"
        self.publishing_url = f"rtsp://127.0.0.1:{self.port}/yard"

    def __enter__(self) -> Self:
        self.process = subprocess.Popen(["mediamtx", self._file], cwd=self._file.parent)
        wait_for(lambda: listens(self.port))
        return self

    def __exit__(self, *error: object) -> None:
        self.process.kill()
        self.process.wait()


class Encoder:
    """Sends what a web camera sees to an RTSP server, and connects again as a camera would."""

    RATE = 10

    def __init__(self, camera: WebCamera, server: RtspServer) -> None:
        self._camera, self._url, self._stopped = camera, server.publishing_url, threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stopped.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._stopped.wait(0.2):
            options = {"rtsp_transport": "tcp"}
            with suppress(av.FFmpegError), av.open(self._url, "w", "rtsp", options) as output:
                self._publish(output)

    def _publish(self, output: Any) -> None:
        first, start = _video_frame(self._camera.take()), time.monotonic()
        stream = h264_stream(output, (first.width, first.height), self.RATE, self.RATE)
        while not self._stopped.wait(1 / self.RATE):
            frame = _video_frame(self._camera.take())
            if (frame.width, frame.height) != (first.width, first.height):
                return
            frame.pts = round((time.monotonic() - start) * self.RATE * 100)
            frame.time_base = stream.codec_context.time_base = Fraction(1, self.RATE * 100)
            output.mux(stream.encode(frame))


def h264_stream(output: Any, size: Any, rate: int, keyframe_every: int, **options: str) -> Any:
    defaults = {"preset": "ultrafast", "tune": "zerolatency", "g": str(keyframe_every)}
    stream = output.add_stream("libx264", rate, defaults | {"sc_threshold": "0"} | options)
    stream.width, stream.height = size
    stream.codec_context.thread_count = 1
    return stream


@lru_cache(maxsize=4)
def _video_frame(picture: bytes) -> Any:
    return av.VideoFrame.from_image(Image.open(io.BytesIO(picture))).reformat(format="yuv420p")
