"""Times two files of one network in turns, such as a Keras model and its TFLite conversion.

python -m benchmarks.pairs model.keras model.tflite [MORE PAIRS]
"""

import sys
from functools import partial

import numpy as np

import convlet
from benchmarks.timing import in_turns, print_header, print_row


def main(paths: list[str]) -> None:
    print_header("File", "ms on one core", "Against", "Ratio")
    for pair in zip(paths[::2], paths[1::2], strict=True):
        models = {path: convlet.load(path, threads=1) for path in pair}
        x = np.random.default_rng(0).uniform(0, 255, models[pair[0]].input_shape).astype("float32")
        first, second = in_turns({path: partial(m.run, x) for path, m in models.items()}).values()
        print_row(pair[0], f"{first * 1e3:.3f}", pair[1], f"{first / second:.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
