"""A real `convlet serve` process on a free loopback port. The benchmarks use it too."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

T = TypeVar("T")


def wait_for(condition: Callable[[], T | None], seconds: float = 120) -> T:
    """The condition's first true value."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > end:
            raise TimeoutError(f"{condition} did not come true within {seconds} s")
        time.sleep(0.02)
    return value


def with_constant(name: str, value: float) -> list[str]:
    """A `program` in whose front end a constant of `convlet_service` has another value."""
    patch = f"mock.patch('convlet_service.{name}', {value}).start()"
    script = f"from unittest import mock; {patch}; from convlet_cli import main; main()"
    return [sys.executable, "-c", script]


class Server:
    """Keywords become CONVLET_* variables. With `wait`, entering waits for every model."""

    def __init__(
        self,
        *arguments: object,
        wait: bool = True,
        program: Sequence[str] = (sys.executable, "-m", "convlet_service"),
        **settings: object,
    ) -> None:
        self._wait = wait
        self._folder = tempfile.TemporaryDirectory()
        self.log_file = Path(self._folder.name, "log")
        self._scheme = "https" if "tls_cert" in settings else "http"
        variables = {f"CONVLET_{name.upper()}": str(value) for name, value in settings.items()}
        command = [*program, "serve", "--port", "0"]
        token = variables.get("CONVLET_API_KEY", "").strip()
        key = {"authorization": f"Bearer {token}"} if token else {}
        self.client = httpx.Client(timeout=120, headers=key, verify=False, trust_env=False)
        self.started = time.monotonic()
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen(
                [*command, *map(str, arguments)], env=os.environ | variables, stderr=log
            )

    def __enter__(self) -> Self:
        try:
            self.port: int = wait_for(self._port)
            self.url = f"{self._scheme}://127.0.0.1:{self.port}"
            self.client.base_url = httpx.URL(self.url)
            if self._wait:
                wait_for(lambda: all(m["state"] != "loading" for m in self.models().values()), 600)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self.client.close()
        self.process.kill()
        self.process.wait()
        if any(error):
            print(self.log_file.read_text()[-3000:], file=sys.stderr)
        self._folder.cleanup()

    def log(self) -> list[dict[str, Any]]:
        lines = self.log_file.read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if line.startswith("{")]

    def models(self) -> dict[str, Any]:
        return {model["id"]: model for model in self.client.get("/models").json()["models"]}

    @property
    def grpc_address(self) -> str:
        return f"127.0.0.1:{next(line['grpc_port'] for line in self.log() if 'grpc_port' in line)}"

    def classify(self, image: bytes, **query: Any) -> httpx.Response:
        return self.client.post("/classify", content=image, params=query)

    def samples(self, name: str, **labels: str) -> list[Any]:
        lines = self.client.get("/metrics").text.split("\n")
        wanted = (line for line in lines if line.startswith(name))  # the parser is slow
        families = text_string_to_metric_families("\n".join(wanted))
        found = (sample for family in families for sample in family.samples)
        return [s for s in found if s.name == name and labels.items() <= s.labels.items()]

    def metric(self, name: str, **labels: str) -> float:
        return float(sum(sample.value for sample in self.samples(name, **labels)))

    def processes(self) -> list[psutil.Process]:
        front = psutil.Process(self.process.pid)
        return [front, *front.children(recursive=True)]

    def workers(self) -> list[psutil.Process]:
        return self._children("worker")

    def compilers(self) -> list[psutil.Process]:
        return self._children("compiler")

    def _children(self, kind: str) -> list[psutil.Process]:
        module, found = f"convlet_service.children.{kind}", []
        for process in self.processes():
            with suppress(psutil.Error):
                found += [process] if module in process.cmdline() else []
        return found

    def _port(self) -> int | None:
        if self.process.poll() is not None:
            raise RuntimeError(f"the server ended: {self.log_file.read_text()}")
        return next((line["port"] for line in self.log() if "port" in line), None)
