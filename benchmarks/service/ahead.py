"""What the server gains by sending a busy worker its next request early, measured with wrk.

python -m benchmarks.service.ahead MODEL [more arguments for `convlet serve`]

The gain is 10 to 18% more requests a second with the 8-bit MobileNet V1 0.25, and 2.5% with
mobilenet_v2 in `fast`.
"""

import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.service import inputs
from benchmarks.service.compare import wrk
from convlet.system.cores import usable_cores
from tests.data import DATA
from tests.service.harness import Server

ROUNDS, SECONDS = 9, 2
WITHOUT = """
from convlet_cli import main
from convlet_service.core.pool.worker import WorkerHandle
WorkerHandle.send_ahead = lambda *_: False
main()
"""


def main() -> None:
    arguments = "--model", *sys.argv[1:]
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(*arguments) as ahead,
        Server(*arguments, program=[sys.executable, "-c", WITHOUT]) as without,
    ):
        (photo := Path(folder, "photo.jpg")).write_bytes(inputs.small_photo(DATA))
        rounds = [
            [wrk(server.url, photo, 4 * usable_cores(), SECONDS)[0] for server in (ahead, without)]
            for _ in range(ROUNDS)
        ]
    first, second = map(median, zip(*rounds, strict=True))
    gain = median(a / b for a, b in rounds) - 1
    print(f"{first:.0f} requests a second, and {second:.0f} without: {gain:+.1%} in a median round")


if __name__ == "__main__":
    main()
