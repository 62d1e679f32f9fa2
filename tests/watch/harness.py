"""A real `convlet watch` process on a free loopback port. The benchmarks use it too."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any, Self

import httpx
import psutil
import tomli_w
from prometheus_client.parser import text_string_to_metric_families

from tests.service.harness import wait_for


def write_config(folder: Path, **tables: Any) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "watch.toml").write_text(tomli_w.dumps({"format": 1, **tables}))
    return folder


class Watch:
    """Keywords become environment variables. Its output goes through pipes, not to the disk."""

    def __init__(self, folder: Path, *arguments: object, **variables: str) -> None:
        self.folder = folder
        self.output: list[str] = []
        self.log: list[str] = []
        command = [sys.executable, "-m", "convlet_service", "watch", folder, "--port=0", *arguments]
        self.process = subprocess.Popen(
            list(map(str, command)),
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for pipe, lines in (self.process.stdout, self.output), (self.process.stderr, self.log):
            threading.Thread(target=_collect, args=(pipe, lines), daemon=True).start()
        key = variables.get("CONVLET_API_KEY")
        headers = {"authorization": f"Bearer {key}"} if key else {}
        self.client = httpx.Client(timeout=120, headers=headers, trust_env=False)

    def __enter__(self) -> Self:
        try:
            self.url = f"http://127.0.0.1:{wait_for(self._port)}"
        except BaseException:
            self.__exit__()
            raise
        self.client.base_url = httpx.URL(self.url)
        return self

    def __exit__(self, *error: object) -> None:
        self.client.close()
        self.process.kill()
        self.process.wait()
        if any(error):
            print(*self.log[-30:], *self.output[-30:], sep="", file=sys.stderr)

    def sensors(self) -> dict[str, Any]:
        return {each["id"]: each for each in self.client.get("/sensors").json()["sensors"]}

    def wait_until(self, states: dict[str, str | None], seconds: float = 120) -> None:
        """Until each of these sensors is available with its state or, for None, unavailable."""

        def reached() -> bool:
            found = self.sensors().items()
            shown = {name: (s["state"] or "") if s["available"] else None for name, s in found}
            return states.items() <= shown.items()

        wait_for(reached, seconds)

    def changes(self, sensor: str) -> list[str | None]:
        """As standard output has them, with None for unavailable."""
        lines = [line for line in map(json.loads, self.output) if line["id"] == sensor]
        return [line["state"] if line["available"] else None for line in lines]

    def overview(self, kind: str, name: str) -> Any:
        """What the page is told about one of the "cameras", "sensors" or "models"."""
        things = self.client.get("/api/overview").json()[kind]
        return next(each for each in things if each["name"] == name)

    def post(self, action: str, **data: object) -> Any:
        response = self.client.post(f"/api/{action}", json=data)
        assert response.is_success, response.text
        return response.json()

    def teach(self, model: str) -> Any:
        """Gives the job once it has ended."""
        self.post("teach", model=model)
        return self.job(model)

    def job(self, model: str) -> Any:
        wait_for(lambda: self.overview("models", model)["job"]["outcome"], 600)
        return self.overview("models", model)["job"]

    def metric(self, name: str, **labels: str) -> float:
        families = text_string_to_metric_families(self.client.get("/metrics").text)
        samples = (s for f in families for s in f.samples if s.name == f"convlet_watch_{name}")
        return float(sum(s.value for s in samples if labels.items() <= s.labels.items()))

    def wait_for_frames(self, camera: str, count: int) -> None:
        """Until that many more have been taken and looked at."""
        goal = self.metric("frames_total", camera=camera) + count + 1
        wait_for(lambda: self.metric("frames_total", camera=camera) >= goal)

    def processes(self) -> list[psutil.Process]:
        front = psutil.Process(self.process.pid)
        return [front, *front.children(recursive=True)]

    def children(self, word: str) -> list[psutil.Process]:
        """Those with this word on their command line."""
        found = psutil.Process(self.process.pid).children()
        return [p for p in found if word in (p.as_dict(["cmdline"])["cmdline"] or ())]

    def _port(self) -> int | None:
        if self.process.poll() is not None:
            raise RuntimeError(f"convlet watch has ended: {''.join(self.log)}")
        events = (json.loads(line) for line in self.log if line.startswith("{"))
        return next((event["port"] for event in events if "port" in event), None)


def _collect(pipe: Any, lines: list[str]) -> None:
    with pipe:
        for line in pipe:
            lines.append(line)
