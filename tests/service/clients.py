"""Ways to ask the server, and to judge its answers."""

import http.client
import io
import itertools
import json
import os
import socket
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import numpy as np
import psutil
from PIL import Image

from tests import tiny

RED = tiny.picture("red")


def _stripes() -> bytes:
    """Squares of 30 pixels in a row: red, green and blue."""
    file, colours = io.BytesIO(), 255 * np.eye(3, dtype=np.uint8)[None]
    Image.fromarray(colours.repeat(30, 0).repeat(30, 1)).save(file, "PNG")
    return file.getvalue()


STRIPES = _stripes()


def label(response):
    assert response.status_code == 200, response.text
    return response.json()["predictions"][0]["label"]


def assert_refused(response, status, code, words=""):
    body = response.json()
    assert (response.status_code, body["code"]) == (status, code), body
    assert body.keys() == {"error", "code"}
    assert words in body["error"]


def noise(format="PNG", size=(96, 96)) -> bytes:
    file = io.BytesIO()
    pixels = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    Image.fromarray(pixels).save(file, format)
    return file.getvalue()


def connect(server, data=b"") -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    connection.sendall(data)
    return connection


def upload(server, body=RED, length=None, headers="") -> socket.socket:
    """Sends a request and leaves the answer unread. With a longer `length` it stays unfinished."""
    head = f"POST /classify HTTP/1.1\r\nHost: x\r\nContent-Length: {length or len(body)}\r\n"
    return connect(server, f"{head}{headers}\r\n".encode() + body)


def answer(connection) -> httpx.Response:
    response = http.client.HTTPResponse(connection)
    response.begin()
    return httpx.Response(response.status, headers=response.getheaders(), content=response.read())


def final_answer(connection) -> httpx.Response:
    with connection:
        return answer(connection)


@contextmanager
def frozen(processes):
    """Holds workers still, so that a test decides what waits in the queue."""
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


@contextmanager
def sending(send, clients):
    """Runs `send(number, stop)` in threads until the block ends. Their failures are raised."""
    stop = threading.Event()
    with ThreadPoolExecutor(clients) as threads:
        senders = [threads.submit(send, number, stop) for number in range(clients)]
        try:
            yield
        finally:
            stop.set()
            for sender in senders:
                sender.result()


@contextmanager
def traffic(server, clients=4):
    """Sends pictures for as long as the block runs. Yields a list of (colour, status, body)."""
    results = []
    pictures = [(colour, tiny.picture(colour)) for colour in tiny.LABELS]

    def send(start, stop):
        connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=120)
        for colour, picture in itertools.islice(itertools.cycle(pictures), start, None):
            connection.request("POST", "/classify?model=tiny", picture)
            response = connection.getresponse()
            results.append((colour, response.status, json.load(response)))
            if stop.wait(0.005):
                return connection.close()

    with sending(send, clients):
        yield results


def plant(code, folder, monkeypatch):
    """Has every Python process that starts from now on run this first."""
    (folder / "sitecustomize.py").write_text(textwrap.dedent(code))
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
