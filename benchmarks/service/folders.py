"""Times `convlet classify` on a folder and on ten copies of it. Run it on an idle machine.

python -m benchmarks.service.folders

With the smallest 8-bit MobileNet V1 on two Zen 4 cores, 750 photos take 0.7 s after start-up and
7,500 take 6.4 s, both in 62 MB.
"""

import argparse
import csv
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.data import DATA

SMALL_MODEL = "models/tflite/mobilenet_v1_0.25_128_quant.tflite"


def run(folder: Path, model: Path, result: Path, stop_after: float | None = None) -> None:
    command = [sys.executable, "-m", "convlet_service", "classify", str(folder), "--csv"]
    start, first, peak = time.perf_counter(), 0.0, 0
    with result.open("w") as file:
        process = psutil.Popen(
            [*command, "--model", str(model), "--labels", "imagenet"],
            stdout=file,
            stderr=subprocess.DEVNULL,
        )
        while process.poll() is None:
            peak, now = max(peak, process.memory_info().rss), time.perf_counter() - start
            first = first or (now if result.stat().st_size else 0)
            if stop_after and first and now > first + stop_after:
                process.send_signal(signal.SIGINT)
                process.wait()
            time.sleep(0.01)
    seconds = time.perf_counter() - start
    with result.open() as file:
        rows = list(csv.DictReader(file))
    assert rows and all(row["label"] and row["error"] == "" for row in rows)
    print(
        f"{len(rows):5} whole rows, status {process.returncode}: {seconds:.2f} s, or "
        f"{seconds - first:.2f} s after the start-up, in {peak / 1e6:.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA, help="the test data")
    data = parser.parse_args().data.resolve()
    photos, model = data / "photos/imagenet", data / SMALL_MODEL
    with tempfile.TemporaryDirectory() as name:
        copies, result = Path(name, "copies"), Path(name, "result.csv")
        copies.mkdir()
        for copy in range(10):
            (copies / str(copy)).symlink_to(photos)
        print("Interrupted, which also fills the caches:")
        run(copies, model, result, stop_after=1)
        print("Whole:")
        run(photos, model, result)
        run(copies, model, result)


if __name__ == "__main__":
    main()
