"""Times the check for a blank input, beside a request to the 8-bit MobileNet V2.

python -m benchmarks.service.blank
"""

import argparse
import http.client
import time
from pathlib import Path

import numpy as np

from benchmarks.service.inputs import QUANTIZED_MOBILENET
from convlet.backends.interface import TensorInfo
from convlet.image import Preprocess, decode, is_blank, to_tensor
from tests.data import DATA
from tests.service.harness import Server

PREPROCESS, INFO = (
    Preprocess((224, 224), 256, layout="nhwc"),
    TensorInfo("", (224, 224, 3), "uint8"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA, help="the test data")
    data = parser.parse_args().data
    photos = [path.read_bytes() for path in sorted((data / "photos/imagenet").glob("*.jpg"))]
    times = []
    with Server("--model", data / QUANTIZED_MOBILENET, "--labels", "imagenet") as server:
        connection = http.client.HTTPConnection("127.0.0.1", server.port)
        for photo in photos:
            start = time.perf_counter()
            connection.request("POST", "/classify", photo)
            assert b"predictions" in connection.getresponse().read()
            request = time.perf_counter() - start
            x = to_tensor(decode(photo, PREPROCESS), PREPROCESS, INFO)  # as it comes in a worker
            start = time.perf_counter()
            is_blank(x, PREPROCESS, INFO)
            times.append((time.perf_counter() - start, request))
    check, request = np.median(times, 0)
    print(f"{check * 1e6:.0f} microseconds, {check / request:.2%} of a request (medians)")


if __name__ == "__main__":
    main()
