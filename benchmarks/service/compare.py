"""Convlet against the usual Python server (baseline.py), taking turns under wrk.

python -m benchmarks.service.compare --zoo DIR [--precision fast]

docs/serving.md has the results. Most of what remains of a request is work that both servers do
alike. For a small photo that is the neural network: of mobilenet_v2's 9.4 ms of CPU on a Zen 3,
the layers take 6.5, decoding and resizing 2.1, and HTTP 0.8. For a large photo it is libjpeg's
entropy decoding: 29 ms of resnet18's 39 in `fast`, on the Xeon.
"""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import httpx

from benchmarks.service import inputs
from convlet.system.cores import usable_cores
from tests.service.harness import Server, wait_for

SCRIPT = """
wrk.method = "POST"
wrk.headers["Content-Type"] = "multipart/form-data; boundary=e1f6c7a90b2d4358"
local photo = io.open(os.getenv("PHOTO"), "rb"):read("*a")
wrk.body = '--e1f6c7a90b2d4358\\r\\nContent-Disposition: form-data; name="image"; filename="a.jpg"'
  .. "\\r\\n\\r\\n" .. photo .. "\\r\\n--e1f6c7a90b2d4358--\\r\\n"
function done(summary, latency)
  local e = summary.errors
  print(summary.requests / summary.duration * 1e6, latency:percentile(50) / 1e3,
        e.connect + e.read + e.write + e.status + e.timeout)
end
"""


@contextmanager
def baseline(onnx_file: Path, draft: bool) -> Iterator[str]:
    """A process for each core. SO_REUSEPORT spreads connections more evenly than `--workers`."""
    variables = {"BASELINE_MODEL": str(onnx_file), "BASELINE_DRAFT": str(int(draft))}
    environment = os.environ | variables | {"OPENBLAS_NUM_THREADS": "1"}
    with ExitStack() as stack:
        port, logs = 0, []
        for _ in range(usable_cores()):
            with socket.create_server(("127.0.0.1", port), reuse_port=True) as listening:
                listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                port, descriptor = listening.getsockname()[1], listening.fileno()
                command = f"-m uvicorn {__package__}.baseline:app --no-access-log --fd {descriptor}"
                log = stack.enter_context(tempfile.NamedTemporaryFile())
                process = subprocess.Popen(
                    [sys.executable, *command.split()],
                    env=environment,
                    pass_fds=[descriptor],
                    stderr=log,
                )
            stack.enter_context(process)
            stack.callback(process.kill)
            logs.append(Path(log.name))
        wait_for(lambda: all("Uvicorn running" in log.read_text() for log in logs))
        yield f"http://127.0.0.1:{port}"


def best_class(url: str, photo: Path) -> int:
    files = {"image": photo.read_bytes()}
    response = httpx.post(f"{url}/classify", files=files, timeout=60, trust_env=False)
    return int(response.json()["predictions"][0]["index"])


def wrk(url: str, photo: Path, connections: int, seconds: int) -> tuple[float, float]:
    """Requests a second, and the median latency in milliseconds."""
    script = photo.with_name("post.lua")
    script.write_text(SCRIPT)
    command = f"wrk -t1 -c{connections} -d{seconds} --timeout 30 -s {script} {url}/classify"
    output = subprocess.check_output(command.split(), env=os.environ | {"PHOTO": str(photo)})
    rate, latency, errors = map(float, output.splitlines()[-1].split())
    if errors:
        sys.exit(f"{errors:g} requests to {url} failed")
    # The server still works on what wrk abandoned, and must not slow the next one down.
    for _ in range(connections // usable_cores()):
        best_class(url, photo)
    return rate, latency


def compare(urls: list[str], photo: Path, seconds: int, rounds: int) -> str:
    """One row's figures. The first URL is Convlet's."""
    if len({best_class(url, photo) for url in urls}) > 1:
        print("The servers disagree on the best class.", file=sys.stderr)
    connections = 4 * usable_cores()
    load = [[wrk(url, photo, connections, seconds)[0] for url in urls] for _ in range(rounds)]
    lone = [[wrk(url, photo, 1, 1)[1] for url in urls] for _ in range(2)]
    rates, latencies = ([median(c) for c in zip(*rows, strict=True)] for rows in (load, lone))
    # The baseline works on all open requests at once, so each is about half done when wrk stops.
    rates[1:] = [rate + connections / 2 / seconds for rate in rates[1:]]
    ratios = [f"{rate:.1f} ({rates[0] / rate:.2f}x)" for rate in rates[1:]]
    return " | ".join([f"{rates[0]:.1f}", *ratios, *(f"{ms:.1f}" for ms in latencies)])


def main() -> None:
    parser = inputs.argument_parser(__doc__)
    parser.add_argument("--models", nargs="+", default=["resnet18", "mobilenet_v2"])
    parser.add_argument("--seconds", type=int, default=3, help="of each turn under load")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--precision", default="exact", help="Convlet's: exact or fast")
    options = parser.parse_args()
    print("| Model | Photo | Convlet req/s | Usual | With draft | Lone ms | Usual | With draft |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        photos = {"640 px": Path(folder, "small.jpg"), "12 MP": Path(folder, "large.jpg")}
        photos["640 px"].write_bytes(inputs.small_photo(options.data))
        photos["12 MP"].write_bytes((options.data / inputs.LARGE_PHOTO).read_bytes())
        for name in options.models:
            file = options.zoo / f"{name}.onnx"
            model = inputs.model_folder(Path(folder, name), file)
            with (
                Server("--model", model, precision=options.precision) as server,
                baseline(file, draft=False) as usual,
                baseline(file, draft=True) as draft,
            ):
                for size, photo in photos.items():
                    seconds = options.seconds + (size == "12 MP")
                    row = compare([server.url, usual, draft], photo, seconds, options.rounds)
                    print(f"| {name} | {size} | {row} |", flush=True)


if __name__ == "__main__":
    main()
