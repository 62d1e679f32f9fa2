"""gRPC beside /classify, and what tracing costs, in turns under h2load (Debian: nghttp2-client).

python -m benchmarks.service.transports --zoo DIR

docs/grpc.md and docs/tracing.md have the throughput. In the front-end (HTTP) process, a gRPC call
costs 0.3 to 0.4 ms more CPU than /classify, and a sampled trace 1.4 to 2.5 ms, depending on the
number of layers.
"""

import os
import re
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple
from unittest.mock import patch

from benchmarks.service import inputs
from convlet.system.cores import usable_cores
from convlet_service.ipc.schema import MESSAGES
from tests.service.collector import collecting
from tests.service.harness import Server

SAMPLED = (0.01, 1.0)


class Turn(NamedTuple):
    rate: float  # requests a second
    front: float  # the HTTP process's CPU seconds for each request
    total: float


def grpc_body(server: Server, photo: bytes) -> bytes:
    """The five best classes of a photo, in gRPC's frame."""
    [id] = server.models()
    output = server.client.get(f"/v2/models/{id}").json()["outputs"][0]["name"]
    classes = {"key": "classification", "value": {"int64_param": 5}}
    message: bytes = MESSAGES["InferRequest"](
        model_name=id,
        inputs=[{"name": "image", "datatype": "BYTES", "shape": [1]}],
        outputs=[{"name": output, "parameters": [classes]}],
        raw_input_contents=[len(photo).to_bytes(4, "little") + photo],
    ).SerializeToString()
    return b"\0" + len(message).to_bytes(4) + message


def turn(server: Server, body: Path, requests: int) -> Turn:
    if body.suffix == ".grpc":
        target = ["-H", "content-type: application/grpc", "-H", "te: trailers"]
        target += [f"http://{server.grpc_address}/inference.GRPCInferenceService/ModelInfer"]
    else:
        target = ["--h1", f"{server.url}/classify"]
    command = ["h2load", f"-n{requests}", f"-c{4 * usable_cores()}", "-d", str(body), *target]
    answered, processes = server.metric("convlet_requests_total", status="200"), server.processes()
    before = [sum(process.cpu_times()[:2]) for process in processes]
    report = subprocess.check_output(command, text=True)
    time.sleep(0.2)  # for the last spans
    spent = [sum(p.cpu_times()[:2]) - was for p, was in zip(processes, before, strict=True)]
    assert server.metric("convlet_requests_total", status="200") == answered + requests, report
    [rate] = re.findall(r"([\d.]+) req/s", report)
    return Turn(float(rate), spent[0] / requests, sum(spent) / requests)


def main() -> None:
    parser = inputs.argument_parser(__doc__)
    parser.add_argument("--models", nargs="+", default=["mobilenet_v2", "resnet18"])
    parser.add_argument("--requests", type=int, default=300, help="in each turn")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    print(
        "| Model | Case | Requests a second | Of /classify | HTTP process's CPU, ms | All CPU, ms |"
    )
    print("|---" * 6 + "|")
    for name in options.models:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            model = inputs.model_folder(folder / name, options.zoo / f"{name}.onnx")
            plain = stack.enter_context(Server("--model", model, precision="fast", grpc_port=0))
            (photo := folder / "photo.jpg").write_bytes(inputs.small_photo(options.data))
            (message := folder / "photo.grpc").write_bytes(grpc_body(plain, photo.read_bytes()))
            cases = {"/classify": (plain, photo), "gRPC": (plain, message)}
            collector = stack.enter_context(collecting(decode=False))
            for share in SAMPLED:
                variables = {"EXPORTER_OTLP_ENDPOINT": collector.url, "TRACES_SAMPLER_ARG": share}
                variables |= {"TRACES_SAMPLER": "traceidratio", "BSP_SCHEDULE_DELAY": 100}
                with patch.dict(os.environ, {f"OTEL_{k}": str(v) for k, v in variables.items()}):
                    traced = Server("--model", model, precision="fast")
                cases[f"{share:.0%} traced"] = stack.enter_context(traced), photo
            rounds = [
                [turn(server, body, options.requests) for server, body in cases.values()]
                for _ in range(options.rounds)
            ]
        for at, case in enumerate(cases):
            rate, front, total = map(median, zip(*(row[at] for row in rounds), strict=True))
            ratio = median(row[at].rate / row[0].rate for row in rounds)
            times = f"{1e3 * front:.2f} | {1e3 * total:.2f}"
            print(f"| {name} | {case} | {rate:.0f} | {ratio:.3f} | {times} |", flush=True)


if __name__ == "__main__":
    main()
