"""What /embed and /explain add to a server's memory, and how long their first requests take.

python -m benchmarks.service.routes [MODEL ...] [--against OTHER_CHECKOUT/.venv/bin/convlet]

With `--against`, /classify is also timed in turns with that other build.

On two Zen 3 cores, with the memory as the PSS of all processes:

              after /classify   after all three   /classify   first /embed   first /explain
    resnet50      306 MB            319 MB          43 ms        44 ms           63 ms
    ViT-B/16      483 MB            492 MB         191 ms       192 ms          210 ms
"""

import argparse
import tempfile
import time
from contextlib import ExitStack
from statistics import median

from benchmarks.service import inputs
from benchmarks.service.load import megabytes
from tests.data import DATA
from tests.service.harness import Server

MODELS = ["resnet50", "hf:google/vit-base-patch16-224"]


def seconds(server: Server, route: str, photo: bytes) -> float:
    start = time.perf_counter()
    server.client.post(route, content=photo).raise_for_status()
    return time.perf_counter() - start


def use_every_route(name: str, server: Server, photo: bytes) -> None:
    warm = median(seconds(server, "/classify", photo) for _ in range(5))
    before, firsts = megabytes(server), []
    for route in ("/embed", "/explain"):
        times = [seconds(server, route, photo) for _ in range(4)]
        firsts.append(f"the first {route} {1e3 * times[0]:.0f} ms")
    after = megabytes(server)
    print(
        f"  {name}: {before:.0f} MB, then {after:.0f} ({after / before - 1:+.1%}); "
        f"/classify {1e3 * warm:.0f} ms, {', '.join(firsts)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--against", help="another build's convlet command")
    parser.add_argument("--turns", type=int, default=60)
    options, photo = parser.parse_args(), inputs.small_photo(DATA)
    for model in options.models:
        print(model, flush=True)
        with ExitStack() as stack:
            cache = stack.enter_context(tempfile.TemporaryDirectory())
            ours = stack.enter_context(Server("--model", model, cache_dir=f"{cache}/ours"))
            use_every_route("this build", ours, photo)
            if options.against:
                other = Server("--model", model, program=[options.against], cache_dir=cache)
                stack.enter_context(other)
                turns = [
                    [seconds(server, "/classify", photo) for server in (ours, other)]
                    for _ in range(options.turns)
                ]
                print(
                    f"  /classify takes {median(a / b for a, b in turns):.3f} of the other's time"
                )
                use_every_route("the other", other, photo)


if __name__ == "__main__":
    main()
